import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import EXAMPLES, FIXTURES, write
from support.laptop import executable

pytestmark = pytest.mark.slow

SOURCES = FIXTURES / "disasm"
KERNEL = '#include "../twice.h"\n#include <extra.h>\n__global__ void scale(float* x) { *x = twice(*x) + EXTRA; }\n'


def replay(laptop, tool, recording, before=""):
    executable(laptop.bin / tool, f"{before}\ncat {shlex.quote(str(SOURCES / recording))}")


def link(laptop, tool):
    if not (path := shutil.which(tool)):
        pytest.skip(f"needs {tool}")
    executable(laptop.bin / tool, f'exec {shlex.quote(path)} "$@"')


@pytest.fixture
def sources(local):
    for name in ("kernels.cu", "kernels.hip", "twice.h"):
        shutil.copy(SOURCES / name, local.project)
    return local


def test_a_library_is_shown_beside_its_local_source(sources):
    sources.write({"libkernels.so": b"\x7fELF" + bytes(60), "requirements.txt": "never-installed\n"})
    assert "cuobjdump was not found" in sources.chisel("disasm", "libkernels.so", expect=3).stderr
    extract = '[ "$1" = -xelf ] && exec touch kernels.1.sm_90.cubin'
    replay(sources, "cuobjdump", "cuda-13.0-library/1.sm_90.usage", before=extract)
    replay(sources, "nvdisasm", "cuda-13.0-library/1.sm_90.sass")
    output = sources.chisel("disasm", "-f", "libkernels.so").stdout
    assert "twice.h:2  return x * x + 2.0f;\n    0070  FFMA R7, R4, R4, 2\n" in output
    assert "9 STL, 9 LDL" in output
    error = sources.json("disasm", "libkernels.so", "--kernel", "gemm", expect=2)["error"]
    assert "crowded" in error["hint"]


def test_a_source_is_compiled_for_the_targets_gpu(sources):
    sources.install("nvidia-smi")
    compile_it = f'[ "$1" = --version ] && exit; echo "$@" > {sources.folder}/flags; touch .chisel/disasm/source.cubin'
    replay(sources, "nvcc", "cuda-13.0-source/source.ptxas", before=f"{compile_it}; exec >&2")
    replay(sources, "nvdisasm", "cuda-13.0-source/source.sass")
    result = sources.json("disasm", "kernels.cu", "--kernel", "crowd", "--cflags", "-O1 '-DNAME=a b'")
    [kernel] = result["kernels"]
    assert (kernel["registers"], kernel["spill_store_bytes"], kernel["blocks"][0]["file"]) == (32, 36, "kernels.cu")
    assert (Path(result["directory"]) / "artifacts" / "disassembly.out" / "source.sass").is_file()
    flags = (sources.folder / "flags").read_text()
    assert flags.endswith("-gencode arch=compute_90a,code=sm_90a -std=c++17 ./kernels.cu -O1 -DNAME=a b\n")


def test_real_nvcc_finds_headers_outside_the_working_directory(sources):
    link(sources, "nvcc")
    write(sources.folder, {"include/extra.h": "#define EXTRA 1\n"})
    sources.write({"src/scale.cu": KERNEL, "src/bad.cu": "\n__global__ void bad() { nonsense; }\n"})
    cwd, flags = sources.project / "src", f"-I{sources.folder / 'include'}"
    output = sources.chisel("disasm", "scale.cu", "--ptx", "--cflags", flags, cwd=cwd).stdout
    assert f"{sources.project / 'twice.h'}:2  return x * x + 2.0f;\n    fma.rn.f32" in output
    result = sources.json("disasm", "bad.cu", "--ptx", cwd=cwd, expect=1)
    assert (result["status"], result["warnings"]) == ("build_failed", [])
    assert "failed: bad.cu(2)" in result["error"]["message"]


def test_real_nvcc_lists_each_of_several_architectures(sources):
    link(sources, "nvcc")
    flags = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=[sm_90,compute_90]"
    arguments = ("disasm", "kernels.cu", "--ptx", "--cflags")
    alone = [kernel for number in (80, 90) for kernel in sources.json(*arguments, f"-arch=sm_{number}")["kernels"]]
    together = sources.json(*arguments, flags)["kernels"]
    assert sorted(together, key=str) == sorted(alone, key=str)
    assert "no machine code" in sources.chisel("disasm", "kernels.cu", "--cflags=-arch=compute_90", expect=2).stderr
    replay(sources, "nvdisasm", "cuda-13.0-source/source.sass")
    assert len(sources.json("disasm", "kernels.cu", "--kernel", "crowd", "--cflags", flags)["kernels"]) == 2


def test_real_clang_makes_amd_assembly(sources):
    link(sources, "clang-19")
    executable(sources.bin / "hipcc", 'exec clang-19 -x hip -nogpuinc -nogpulib $HIPCC_COMPILE_FLAGS_APPEND "$@"')
    sources.install("rocminfo")
    output = sources.chisel("disasm", "kernels.hip").stdout
    assert "crowded  [gfx942]" in output
    assert "twice.h:2  return x * x + 2.0f;" in output


def test_a_script_that_fails_still_shows_what_it_compiled(sources):
    recording = SOURCES / "triton-3.6-gfx942"
    script = (
        "import os, shutil, sys\nimport helper\n"
        f"shutil.copytree({str(recording)!r}, os.environ['TRITON_CACHE_DIR'] + '/hash')\n"
        "sys.exit(int(sys.argv[1]))\n"
    )
    sources.write({"ops/fails.py": script, "ops/helper.py": "", "plain.py": "print(__name__)\n"})
    result = sources.json("disasm", "ops/fails.py", "--", "7", expect=1)
    assert (result["status"], result["exit_code"], result["kernels"][0]["name"]) == ("program_failed", 7, "total")
    nothing = sources.chisel("disasm", "plain.py", expect=2)
    assert (nothing.stdout, "compiled no Triton or CuTe" in nothing.stderr) == ("__main__\n", True)


COMPILE_CUTE = """
import cutlass, cutlass.cute as cute, cute_swish
fakes = [cute.runtime.make_fake_compact_tensor(cutlass.Float32, (4096,), assumed_align=16) for _ in range(2)]
for cute_swish.VECTOR in (1, 4):
    cute.compile(cute_swish.swish, *fakes, options="--gpu-arch sm_90")
"""


def test_what_real_cute_dsl_compiles_is_shown_beside_its_python(local):
    if not all(map(find_spec, ("cutlass", "torch"))):
        pytest.skip("needs nvidia-cutlass-dsl and PyTorch")
    local.write({"main.py": COMPILE_CUTE, "cute_swish.py": (EXAMPLES / "bench/cute_swish.py").read_text()})
    result = local.chisel(
        "disasm", "main.py", "--ptx", "--kernel", "^swish_kernel<", "--json", "--python", sys.executable
    )
    first, second = result.json["kernels"]
    [load] = [block for block in first["blocks"] + second["blocks"] if "ld.global.v" in str(block["instructions"])]
    assert (load["file"], "None, index" in load["source"]) == ("cute_swish.py", True)
    assert "deprecated" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "nothing to disassemble"),
        (("absent.cu",), "There is no file"),
        (("twice.h",), "not a kind of file"),
        (("kernels.cu", "--kernel", "scale("), "not a regular expression"),
        (("kernels.cu", "--", "1"), "takes no arguments"),
    ],
)
def test_bad_input_reaches_no_machine(sources, arguments, words):
    assert words in sources.json("disasm", *arguments, expect=2)["error"]["message"]
    assert not sources.remote.exists()


def test_measured_ceilings_are_set_beside_the_vendors(local):
    assert "shows no GPU" in local.json("roofline", "--measure", expect=3)["error"]["message"]
    local.install("nvidia-smi")
    replay(local, "recorded", "ceilings.txt")
    executable(local.bin / "nvcc", f'while [ $# -gt 1 ]; do [ "$1" = -o ] && cp {local.bin}/recorded "$2"; shift; done')
    local.write({"chisel.yaml": "build: exit 1\ncommand: exit 1\n"})
    output = local.chisel("roofline", "--measure").stdout
    assert output.startswith("NVIDIA H100 80GB HBM3: ceilings measured on local")
    assert "Of vendor's peak" in output
