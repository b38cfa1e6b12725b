import re
import shutil

import pytest

from chisel.analysis import peaks
from support import FIXTURES

pytestmark = pytest.mark.gpu


@pytest.fixture
def sources(gpu):
    for name in ("kernels.cu", "twice.h", "tuned.py"):
        shutil.copy(FIXTURES / "disasm" / name, gpu.project)
    return gpu


def opcodes_at(kernel, file, line):
    blocks = [block for block in kernel["blocks"] if (block["file"], block["line"]) == (file, line)]
    return " ".join(instruction["text"] for block in blocks for instruction in block["instructions"])


@pytest.mark.alone
def test_measured_ceilings_lie_just_under_the_vendors(gpu):
    measured = gpu.json("roofline", "--measure")["gpu"]
    print(measured)
    assert measured["measured"]
    vendor = peaks.find(measured["name"])
    if vendor.measured:
        pytest.skip(f"{measured['name']} is not in the table")
    assert 0.75 < measured["bytes_per_s"] / vendor.bytes_per_s < 1.02
    for precision, rate in measured["flops_per_s"].items():
        # A card may clock higher than its vendor reckons with.
        assert 0.75 < rate / vendor.flops_per_s[precision] < 1.2, precision


def test_a_source_without_main_is_compiled_for_this_gpu(sources):
    result = sources.json("disasm", "kernels.cu")
    kernels = {kernel["name"]: kernel for kernel in result["kernels"]}
    assert kernels["crowded"]["architecture"].rstrip("a") == result["gpu"]["architecture"]
    assert "FFMA" in opcodes_at(kernels["scale(float*)"], "twice.h", 2)
    assert kernels["void reverse<256>(float*)"]["shared_bytes"] == 1024


def test_of_a_library_only_this_gpus_code_is_shown(sources):
    build = "nvcc -shared -Xcompiler -fPIC -arch=all-major kernels.cu -o libkernels.so"
    files = ("-f", "kernels.cu", "--build", build)
    [kernel] = sources.json("disasm", "libkernels.so", *files, "--kernel", "^scale")["kernels"]
    assert "LDG" in opcodes_at(kernel, "kernels.cu", 5)


def test_triton_kernels_come_with_their_constants_and_the_autotuners_choice(sources):
    result = sources.chisel("disasm", "tuned.py", "--json", "--", 1 << 24)
    first, second, total = result.json["kernels"]
    best = re.search(r"best (\d+)", result.stderr)[1]
    assert [kernel["variant"].split(",")[0] for kernel in (first, second) if kernel["chosen"]] == [f"BLOCK={best}"]
    assert "LDG" in opcodes_at(first, "tuned.py", 12)
    assert (total["chosen"], total["variant"].split(",")[0]) == (None, "WIDTH=512")
    assert total["shared_bytes"] > 0 < total["registers"]
    assert "STG" in opcodes_at(total, "tuned.py", 18)


def test_what_torch_compile_generates_is_shown_as_ptx(gpu):
    gpu.write({"fused.py": "import torch\ntorch.compile(lambda x: x.sin() + 1)(torch.ones(4096, device='cuda'))\n"})
    result = gpu.chisel("disasm", "fused.py", "--ptx")
    print(result.stdout[-1500:])
    assert "triton_poi_fused" in result.stdout
    assert "st.global" in result.stdout
