"""The lean build of `load_inline`. PyTorch's builder is a stand-in here; tests/gpu compiles for real."""

import os
import subprocess
import sys

SCRIPT = """
import types
from chisel_probes.bench import inline_cuda

built = []
def real(name, cpp_sources, cuda_sources=None, functions=None, build_directory=None, no_implicit_headers=False):
    built.append((no_implicit_headers, cpp_sources, cuda_sources))
    if no_implicit_headers and "torch::nn" in cuda_sources:
        raise RuntimeError("Error building extension")
    return name

versions = types.SimpleNamespace(entries={"k": 1})
module = types.SimpleNamespace(_get_build_directory=lambda *_: ".", JIT_EXTENSION_VERSIONER=versions)
kernel = '#include <torch/extension.h>\\n#include <cuda_fp16.h>\\nauto f(torch::Tensor x) { return torch::empty_like(x); }'
assert inline_cuda._load(module, real, "k", "void f();", kernel, functions=["f"]) == "k"
((is_lean, binding, source),) = built
assert is_lean and binding == "#include <torch/extension.h>\\nvoid f();"
assert "torch/extension.h" not in source and "<ATen/ops/empty_like.h>" in source and "<cuda_fp16.h>" in source

assert "ATen" not in inline_cuda.lean("#include <torch/extension.h>\\n__global__ void k() {}")

for more, attempts in (("torch::nn::Linear l;", [True, False]), ("PYBIND11_MODULE(k, m) {}", [False])):
    built.clear()
    inline_cuda._load(module, real, name="k", cpp_sources="", cuda_sources=[kernel, more])
    assert [one[0] for one in built] == attempts and built[-1][2] == [kernel, more]
assert versions.entries == {}
"""


def test_nvcc_gets_few_headers_and_the_plain_source_if_that_fails(needs_torch):
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_lock_of_a_killed_build_is_removed(needs_torch, tmp_path):
    locks = [tmp_path / "candidate/k/lock", tmp_path / "candidate/k/lean/lock"]
    locks[1].parent.mkdir(parents=True)
    for lock in locks:
        lock.touch()
    script = "from chisel_probes.bench import resources; resources.use_own_build_folder('candidate')"
    subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "TORCH_EXTENSIONS_DIR": str(tmp_path)}, check=True
    )
    assert [lock.exists() for lock in locks] == [False, False]
