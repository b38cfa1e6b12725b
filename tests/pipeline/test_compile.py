"""Sources compile on the target."""

import shutil
from pathlib import Path

import pytest

from support import EXAMPLES
from support.laptop import executable

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="the compiler's stand-in needs a C++ compiler")

MAIN = '#include <cstdio>\n#include "{header}"\nint main(int n, char** v) {{ printf("%d %s", VALUE, v[n - 1] + 0 * n); }}\n'


@pytest.fixture
def cuda(local):
    local.install("nvidia-smi", "nvcc")
    return local


def value(laptop, *arguments):
    return int(laptop.out(*arguments).split()[0])


def test_hopper_gets_sm_90a_and_line_information(cuda):
    cuda.write({"k.cu": "int main() {}"})
    cuda.chisel("run", "-f", "k.cu")
    assert {"-O3", "-lineinfo", "arch=compute_90a,code=sm_90a"} <= set(cuda.calls("nvcc")[0])
    cuda.install("nvidia-smi", capability="8.9")
    cuda.chisel("run", "-f", "k.cu")
    assert "arch=compute_89,code=sm_89" in cuda.calls("nvcc")[1]
    cuda.chisel("run", "-f", "k.cu", "--cflags", "-O1 -arch=sm_80 -G -lm")
    assert cuda.calls("nvcc")[2] == ["-std=c++17", "k.cu", "-o", ".chisel/bin/k", "-O1", "-arch=sm_80", "-G", "-lm"]


def test_hip_is_compiled_for_the_targets_gpu(local):
    local.install("rocminfo", "hipcc")
    local.write({"k.hip": "int main() {}", "k.cu": ""})
    assert local.json("run", "-f", "k.hip")["gpu"]["name"] == "AMD Instinct MI300X"
    assert {"--offload-arch=gfx942", "-gline-tables-only"} <= set(local.calls("hipcc")[0])
    assert "for NVIDIA GPUs" in local.json("run", "-f", "k.cu", expect=2)["error"]["message"]


def test_the_cache_is_used_until_a_header_or_a_flag_changes(cuda):
    cuda.write({"k.cu": MAIN.format(header="a/one.h"), "a/one.h": '#include "two.txt"', "a/two.txt": "#define VALUE 1"})
    assert [value(cuda, "-f", "k.cu"), value(cuda, "k.cu"), len(cuda.calls("nvcc"))] == [1, 1, 1]
    cuda.write({"a/two.txt": "#ifndef VALUE\n#define VALUE 2\n#endif"})
    assert [value(cuda, "-f", "k.cu"), value(cuda, "-f", "k.cu", "--cflags=-DVALUE=3")] == [2, 3]
    assert [value(cuda, "-f", "k.cu"), len(cuda.calls("nvcc"))] == [2, 3]


def test_a_header_that_only_the_target_has_is_watched(cuda):
    cuda.write({"k.cu": MAIN.format(header="theirs.h")})
    for number in (1, 2):
        cuda.chisel("run", f"mkdir -p fetched; echo '#define VALUE {number}' > fetched/theirs.h")
        assert value(cuda, "-f", "k.cu", "--cflags", "-I fetched") == number


def test_headers_go_along_from_above_and_from_include_folders(cuda):
    cuda.write({"a b/src/k.cu": MAIN.format(header="../common/c.h"), "a b/common/c.h": "#include <lib/v.h>"})
    cuda.write({"include/lib/v.h": "#define VALUE 7", "include/unused.h": ""})
    assert value(cuda, "-f", "a b/src/k.cu", "--cflags", "-Iinclude") == 7
    assert not list(cuda.remote.rglob("unused.h"))
    cuda.write({"a b/common/c.h": "\n#error wrong"})
    result = cuda.chisel("run", "--json", "-f", "a b/src/k.cu", expect=1)
    assert result.json["status"] == "build_failed"
    assert result.json["error"]["message"].startswith("The build failed: a b/common/c.h:2:")
    assert ".chisel/src" not in result.stderr


def test_several_sources_link_and_take_arguments(cuda):
    cuda.write({"m/k.cu": MAIN.format(header="u.h"), "m/u.h": "__device__ int f();\n#define VALUE f()"})
    cuda.write({"l/f.cu": '#include "u.h"\nint f() { return OTHER; }', "l/u.h": "#define OTHER 5"})
    assert cuda.out("-f", "m/k.cu", "-f", "l/f.cu", "m/k.cu 'an argument'") == "5 an argument"
    assert "-rdc=true" in cuda.calls("nvcc")[0]
    assert "missing source" in cuda.json("run", "-f", "m/k.cu", expect=1)["error"]["hint"]


def test_a_build_of_ones_own_gets_line_information(cuda):
    result = cuda.chisel("run", "--build", 'echo "$NVCC_APPEND_FLAGS, $CUDAARCHS"', "--cflags", "-DX", "true")
    assert "-lineinfo -DX, 90a" in result.stderr


def test_a_missing_compiler_is_named_and_found_once_installed(local):
    local.write({"k.cu": "int main() {}"})
    run = local.json("run", "-f", "k.cu", expect=3)
    assert run["error"]["message"] == "nvcc was not found on local."
    local.install("nvcc")
    assert Path(local.json("run", "-f", "k.cu")["directory"], "sources", "k.cu").read_text() == "int main() {}"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the real nvcc")
def test_the_real_nvcc_takes_our_flags_and_its_errors_show_local_paths(cuda):
    executable(cuda.bin / "nvcc", f'PATH=/usr/bin:/bin exec {shutil.which("nvcc")} "$@"')
    shutil.copytree(EXAMPLES, cuda.project / "examples")
    for name in ("matmul", "kernel"):
        assert cuda.json("run", "-f", f"examples/{name}.cu", f"{name}.cu --x 2>&1 | true")["status"] == "ok"
    cuda.write({"examples/cuda_check.cuh": "\n\nnonsense here;"})
    assert (
        "examples/cuda_check.cuh(3): error"
        in cuda.json("run", "-f", "examples/kernel.cu", expect=1)["error"]["message"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("way", ["macro", "generated", "library", "object", "CPATH"])
def test_no_input_of_the_compiler_can_change_unnoticed(cuda, way):
    outside = cuda.folder / "outside"
    outside.mkdir()
    compile_f = f"echo 'int f() {{ return N; }}' | c++ -x c++ -c - -o {outside}/f.o"
    head, make, options = {
        "macro": ('#define T "table.txt"\n#include T', None, ["-f", "table.txt"]),
        "generated": ('#include "gen/v.h"', "mkdir -p gen; echo '#define VALUE N' > gen/v.h", []),
        "library": ("int f();\n#define VALUE f()", f"{compile_f}; ar rcs libf.a {outside}/f.o", ["--cflags=-L. -lf"]),
        "object": ("int f();\n#define VALUE f()", compile_f, [f"--cflags={outside}/f.o"]),
        "CPATH": ("#include <v.h>", f"echo '#define VALUE N' > {outside}/v.h", ["-e", f"CPATH={outside}"]),
    }[way]
    cuda.write({"k.cu": f"{head}\n{MAIN.format(header='stdlib.h')}"})
    for number in (1, 2, 2):
        cuda.write({"table.txt": f"#define VALUE {number}"})
        build = ["--build", make.replace(" N", f" {number}")] if make else []
        assert value(cuda, "-f", "k.cu", *options, *build, "k.cu") == number


def test_a_source_that_another_includes_links_once(cuda):
    cuda.write({"k.cu": MAIN.format(header="impl.cu"), "impl.cu": "int VALUE = 4;"})
    assert value(cuda, "-f", "k.cu", "-f", "impl.cu") == 4


def test_include_folders_go_along_for_a_build_of_ones_own(cuda):
    cuda.write({"k.cu": MAIN.format(header="v.h"), "inc/v.h": "#define VALUE 6"})
    assert value(cuda, "-f", "k.cu", "--cflags=-I inc", "--build", "nvcc -I inc k.cu -o k", "./k") == 6
