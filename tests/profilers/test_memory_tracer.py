"""`profile --memory` and plug-ins, as far as they go without a GPU. On AMD that is all the way, against a mock of HIP."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from chisel.profilers.memory import buffer_names
from support import EXAMPLES, FIXTURES, memory
from support.agent import serving
from support.laptop import AMD_TOOLS, NVIDIA_TOOLS, executable

pytestmark = pytest.mark.slow

HIP = """
#include <cstdlib>
static int device;
extern "C" {
int hipSetDevice(int number) { return device = number, 0; }
int hipGetDevice(int* number) { return *number = device, 0; }
int hipMalloc(void** pointer, size_t size) { return size >> 40 ? 2 : !(*pointer = malloc(size)); }
int hipFree(void* pointer) { return free(pointer), 0; }
}
"""
PROGRAM = """
#include <cstdio>
extern "C" int hipSetDevice(int), hipMalloc(void**, size_t), hipFree(void*);
int main() {
  void *weights, *scratch, *other;
  hipMalloc(&weights, 3000);
  for (int size : {500, 2000, 100}) {
    hipMalloc(&scratch, size);
    hipFree(scratch);
  }
  hipSetDevice(1);
  hipMalloc(&other, 70);
  printf("error %d\\n", hipMalloc(&scratch, 1ul << 50));
}
""".replace("<cstdio>", "<cstdio>\n#include <initializer_list>")
MEMCHECK = """log=$2; shift 2; [ "$1 $2" = "--padding 32" ] || exit 9; shift 2
printf '========= Invalid __global__ write of size 4 bytes\\n=========     at overrun+0x70 in k.cu:2\\n' > "$log"
exec "$@"
"""
BROKEN = """
import chisel
raises = chisel.MemoryTool(lambda recording: 1 / 0)
odd = chisel.MemoryTool(lambda recording: chisel.Analysis({"t": chisel.Table("T", {"a": ""}, [{"a": float("nan")}])}))
shares = chisel.MemoryTool(lambda recording: chisel.Analysis(heatmaps=[chisel.Heatmap("t", "x", "u", ["a"], [["many"]])]))
plain = 7
"""


@pytest.mark.skipif(not (shutil.which("c++") and shutil.which("addr2line")), reason="needs a C++ compiler and binutils")
def test_the_timeline_follows_hip_on_each_gpu(local):
    local.install(*AMD_TOOLS)
    (local.bin / "addr2line").symlink_to(shutil.which("addr2line"))
    (local.folder / "hip.cpp").write_text(HIP)
    subprocess.run(["c++", "-shared", "-fPIC", "hip.cpp", "-o", "libamdhip64.so"], cwd=local.folder, check=True)
    local.write({"app.cpp": PROGRAM})
    build = f"c++ -g app.cpp -o app -L{local.folder} -lamdhip64 -Wl,-rpath,{local.folder}"
    run = local.json("profile", "--memory", "timeline", "-f", ".", "--build", build, "./app")
    assert Path(run["directory"], "stdout.log").read_text() == "error 2\n"
    peaks = memory.pick(memory.rows(run, "timeline", "peaks"), "gpu", "peak_bytes", "left_bytes")
    assert peaks == {"GPU 0": (5000, 3000), "GPU 1": (70, 70)}
    holders = memory.pick(memory.rows(run, "timeline", "holders", gpu="GPU 0"), "buffer", "source", "held_bytes")
    assert holders == {"weights": ("app.cpp:7", 3000), "scratch": ("app.cpp:9", 2000)}
    assert "Memory on GPU 1" in Path(run["directory"], "report.html").read_text()
    assert "weights" in local.chisel("show").stdout and "no times" in local.chisel("diff", expect=2).stderr

    endless = local.json("profile", "--memory=timeline", "--duration", 0.5, "-f", ".", "./app; sleep 99")
    assert memory.rows(endless, "timeline", "peaks")[0]["peak_bytes"] == 5000
    assert "--memory=timeline" in local.chisel("profile", "--memory", "true", expect=2).stderr
    assert "recorded no kernels" in local.chisel("profile", "--memory=timeline", "true", expect=3).stderr


def test_a_target_without_the_api_says_what_to_install(local):
    local.install(*NVIDIA_TOOLS)
    run = local.json("profile", "--memory", "-e", f"CHISEL_SANITIZER={local.folder}", "touch ran", expect=3)
    assert run["status"] == "profiler_failed" and "Compute Sanitizer API" in run["error"]["message"]
    assert "cuda-sanitizer" in run["error"]["hint"] and not list(local.remote.rglob("ran"))
    (local.bin / "nvcc").unlink()
    assert "nvcc" in local.json("profile", "--memory", "true", expect=3)["error"]["message"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--memory=footprnt"], "no memory tool named 'footprnt'"),
        (["--memory", "footprnt"], "no memory tool named 'footprnt'"),
        (["--memory", "--sample", "0"], "--sample 0 is out of range"),
        (["--memory", "--block", "1;2"], "no block's index"),
        (["--launches", "3"], "--launches has no effect without --memory"),
        (["--profiler", "vtune"], "no profiler named 'vtune'"),
    ],
)
def test_a_wrong_option_is_refused_before_any_machine_is_used(local, words, said):
    assert said in local.chisel("profile", *words, "true", expect=2).stderr
    assert not list(local.remote.glob("jobs/*"))


def test_the_example_plugins(local):
    assert len((EXAMPLES / "plugin/chisel_example.py").read_text().splitlines()) < 50
    local.install(*NVIDIA_TOOLS)
    executable(local.bin / "compute-sanitizer", MEMCHECK)
    local.env["PYTHONPATH"] = memory.install_example_plugin(local.folder / "site")
    run = local.json("profile", "--profiler", "memcheck=--padding 32", "echo ran")
    assert memory.rows(run, "memcheck", "errors") == [
        {"error": "Invalid __global__ write of size 4 bytes", "at": "overrun+0x70 in k.cu:2", "count": 1}
    ]
    assert "overrun+0x70" in Path(run["directory"], "report.html").read_text()
    run = local.json("analyze", FIXTURES / "memory/patterns.jsonl.gz", "--memory=never_read")
    assert memory.pick(memory.rows(run, "never_read", "buffers"), "buffer").keys() == {"out"}


def test_a_broken_plugin_costs_only_its_own_result(local):
    names = {name: f"broken:{name}" for name in ("raises", "odd", "shares", "plain", "absent")}
    memory.install_plugin(local.folder / "site", {"chisel.memory_tools": names}, {"broken.py": BROKEN})
    local.env["PYTHONPATH"] = str(local.folder / "site")
    run = local.json("analyze", FIXTURES / "memory/patterns.jsonl.gz", "--memory=raises,odd,shares,footprint")
    assert list(run["analyses"]) == ["footprint"] and "ZeroDivisionError" in run["warnings"][0]
    assert "expected `int | float`, got `str`" in run["warnings"][2] and local.json("show")["run_id"] == run["run_id"]
    assert "not a chisel.MemoryTool" in local.chisel("profile", "--memory=plain", "true", expect=2).stderr
    assert "does not load" in local.chisel("profile", "--memory=absent", "true", expect=2).stderr


def test_an_agent_gets_the_tables_in_short(local):
    local.install(*AMD_TOOLS)
    with serving(local) as agent:
        run = agent.call("analyze", files=[str(FIXTURES / "memory/training.jsonl.gz")], top=3)
        operators = run["analyses"]["tensors"]["tables"]["operators"]
        assert len(operators["rows"]) == 3 < operators["row_count"] and len(json.dumps(run)) < 10_000
        assert "--memory=timeline" in agent.refused("profile", command=["true"], memory=["hotness"], launches=2)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("cudaMalloc(&a, n);", "a"),
        ("x = make(f(n), g(m));", "x"),
        ("cudaMalloc(&a, n); cudaMalloc(&b, n);", None),
        ("a = make(n); b = make(n);", None),
        ("float *a = make(n), *b = make(n);", None),
        ("thrust::device_vector<float> a(n), b(n);", None),
    ],
)
def test_a_line_that_allocates_two_buffers_names_neither(line, name):
    assert buffer_names._variable(line) == name
