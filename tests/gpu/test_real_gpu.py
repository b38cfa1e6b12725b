import csv
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support import EXAMPLES, wait_until
from support.laptop import finish

pytestmark = pytest.mark.gpu

ENDLESS = """
#include <cstdio>
#include <unistd.h>
__global__ void tick() {}
int main() { for (int i = 0;; ++i) { tick<<<1, 1>>>(); cudaDeviceSynchronize(); printf("tick %d\\n", i); usleep(100000); } }
"""
KERNELS = """
#include <cuda_profiler_api.h>
#include <unistd.h>
template <int N> __global__ void work() {}
__global__ void ncclDevKernel_AllReduce() {}
int main() {
  cudaProfilerStart();
  for (int i = 0; i < 12; ++i) { work<1><<<1, 32>>>(); ncclDevKernel_AllReduce<<<1, 32>>>(); }
  work<2><<<1, 32>>>();
  cudaDeviceSynchronize();
  cudaProfilerStop();
  sleep(1);
}
"""


def vendor_csv(*command):
    text = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    return list(csv.DictReader(line for line in text.splitlines() if "," in line))


def launches(run, word):
    return sum(kernel["launches"] for kernel in run["kernels"] if word in kernel["name"])


@pytest.mark.parametrize("example", ["matmul.cu", "triton_softmax.py", "torch_train.py", "jax_mlp.py"])
@pytest.mark.alone
def test_totals_equal_the_vendors(gpu, example, tmp_path):
    ncu = "--ncu" if example in ("matmul.cu", "triton_softmax.py") else "--ncu=--section SpeedOfLight -c 30"
    run = gpu.json("profile", "-f", EXAMPLES / example, "--nsys", ncu, "--host", "lab")
    artifacts = Path(run["directory"], "artifacts")

    shutil.copy(artifacts / "nsys.nsys-rep", tmp_path)
    stats = vendor_csv("nsys", "stats", "-q", "-r", "cuda_gpu_kern_sum", "-f", "csv", tmp_path / "nsys.nsys-rep")
    theirs = {row["Name"]: (int(row["Instances"]), int(row["Total Time (ns)"])) for row in stats}
    assert theirs
    assert {kernel["name"]: (kernel["launches"], kernel["total_ns"]) for kernel in run["kernels"]} == theirs

    counted = Counter()
    page = ("--csv", "--print-units", "base", "--rename-kernels", "0")
    for row in vendor_csv("ncu", "--import", artifacts / "ncu.ncu-rep", *page):
        if row["Metric Name"] == "Duration":
            counted[row["Kernel Name"]] += int(row["Metric Value"].replace(",", ""))
    alone = gpu.json("analyze", artifacts / "ncu.csv", "-o", tmp_path / "alone")
    assert counted
    assert {kernel["name"]: kernel["total_ns"] for kernel in alone["kernels"]} == counted
    merged = {kernel["name"]: kernel["counted_total_ns"] for kernel in run["kernels"] if kernel["counted_launches"]}
    assert merged == {name: total for name, total in counted.items() if name in theirs}
    print(
        example, run["gpu"]["name"], sum(total for _, total in theirs.values()), sum(counted.values()), run["warnings"]
    )


@pytest.mark.alone
def test_the_main_job_and_its_cache(gpu):
    first = gpu.chisel("profile", "-f", EXAMPLES / "matmul.cu", "--host", "lab")
    print(first.stderr, first.stdout)
    assert "naive ok, tiled ok" in first.stdout
    assert "matmul_naive" in first.stdout
    assert gpu.json("rerun")["steps"][0]["reused"]


@pytest.mark.alone
def test_doctor_reads_a_real_counter(gpu):
    report = gpu.chisel("doctor").stdout
    print(report)
    assert "ncu read sm__cycles_elapsed" in report
    assert "torch" in report


def test_the_documented_nsys_calls(gpu):
    shutil.copytree(EXAMPLES, gpu.project / "examples")
    subprocess.run(
        ["nvcc", "-arch=native", "-o", "examples/kernel.out", "examples/kernel.cu"], cwd=gpu.project, check=True
    )
    flags = "--nsys=--trace=cuda --cuda-memory-usage=true"
    assert launches(gpu.json("profile", flags, "-f", "examples/kernel.out", "./kernel.out"), "saxpy") == 10
    assert launches(gpu.json("profile", flags, "-f", "examples", "python examples/simple_gpu_test.py"), "gemm") == 3


@pytest.mark.alone
def test_make_and_ctypes_get_line_information(gpu):
    build = ("-f", EXAMPLES / "ctypes_cuda", "--build", "make -C ctypes_cuda")
    run = gpu.json(
        "profile",
        *build,
        "--ncu=--set source --import-source yes --section SourceCounters",
        "python ctypes_cuda/main.py",
    )
    report = Path(run["directory"], "artifacts", "ncu.ncu-rep")
    source = subprocess.run(
        ["ncu", "--import", report, "--page", "source", "--print-source", "cuda,sass"], capture_output=True, text=True
    )
    assert "values[i] *= factor" in source.stdout


@pytest.mark.alone
def test_a_forked_worker_and_a_graph_are_traced(gpu):
    script = """
import multiprocessing
import cupy

def work():
    x, stream = cupy.ones(1000), cupy.cuda.Stream(non_blocking=True)
    cupy.sin(x, out=x)
    with stream:
        stream.begin_capture()
        cupy.sin(x, out=x)
        graph = stream.end_capture()
        for _ in range(7):
            graph.launch(stream)
    stream.synchronize()

worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
raise SystemExit(worker.exitcode)
"""
    gpu.write({"forked.py": script})
    run = gpu.json("profile", "-f", "forked.py")
    assert (launches(run, "cupy_sin"), run["counted_pct"]) == (8, 100)


@pytest.mark.alone
def test_a_program_without_kernels_is_no_success(gpu):
    run = gpu.json("profile", "--nsys", "--ncu", "true", expect=3)
    assert "nsys recorded no kernels" in run["error"]["message"]
    assert any("ncu recorded no kernels" in warning for warning in run["warnings"])


@pytest.mark.alone
def test_a_stopped_program_keeps_its_kernels(gpu):
    gpu.write({"endless.cu": ENDLESS})
    run = gpu.json("profile", "-f", "endless.cu", "--timeout", "4", expect=1)
    assert run["status"] == "timed_out"
    assert launches(run, "tick") > 5
    assert launches(gpu.json("profile", "-f", "endless.cu", "--nsys=--duration=2"), "tick") > 5
    assert launches(gpu.json("profile", "-f", "endless.cu", "--ncu=-c 2 --kill yes"), "tick") == 2
    for profiler in ("--nsys", "--ncu"):
        process = gpu.start("profile", "--json", "-f", "endless.cu", profiler)
        wait_until(lambda process=process: "tick 3" in process.stderr.readline())
        process.send_signal(signal.SIGINT)
        assert launches(finish(process, expect=130).json, "tick") >= 3
    assert "bin/endless" not in subprocess.run(["ps", "-eo", "args"], capture_output=True, text=True).stdout


@pytest.mark.alone
def test_ncu_is_bounded_and_skips_collectives(gpu):
    gpu.write({"kernels.cu": KERNELS})
    run = gpu.json(
        "profile",
        "-f",
        "kernels.cu",
        "--nsys=--capture-range=cudaProfilerApi",
        "--ncu=--metrics gpu__time_duration.sum",
    )
    counted = {kernel["name"]: (kernel["launches"], kernel["counted_launches"]) for kernel in run["kernels"]}
    assert counted == {
        "void work<(int)1>()": (12, 10),
        "void work<(int)2>()": (1, 1),
        "ncclDevKernel_AllReduce()": (12, None),
    }
    assert launches(gpu.json("profile", "-f", "kernels.cu", "--ncu=-c 4 --metrics gpu__time_duration.sum"), "work") == 4


@pytest.mark.alone
def test_a_canary_is_kept_out_or_warned_of(gpu):
    run = gpu.json(
        "profile",
        "-f",
        EXAMPLES / "kernel.cu",
        "--nsys",
        "--ncu=-c 1",
        "-e",
        "CANARY=tweet-8c1f07",
        "kernel.cu ; exit 7",
        expect=1,
    )
    holders = {
        path.name
        for path in Path(run["directory"]).rglob("*")
        if path.is_file() and b"tweet-8c1f07" in path.read_bytes()
    }
    assert holders <= {"nsys.nsys-rep"}
    assert any("nsys.nsys-rep" in warning and "CANARY" in warning for warning in run["warnings"])
    assert (run["status"], run["exit_code"], launches(run, "saxpy")) == ("program_failed", 7, 10)
    counters = gpu.json("profile", "-f", EXAMPLES / "kernel.cu", "--ncu=-c 1", "-e", "CANARY=tweet-8c1f07")
    assert not any(
        b"tweet-8c1f07" in path.read_bytes() for path in Path(counters["directory"]).rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("flag", ["--nsys=--bogus", "--nsys=--trace=bogus", "--ncu=--bogus", "--ncu=-c 1 -c 2"])
def test_the_real_tools_refuse_what_the_standins_refuse(gpu, flag):
    assert gpu.json("profile", flag, "true", expect=3)["status"] == "profiler_failed"


@pytest.mark.alone
def test_hopper_instructions_linking_and_compiler_errors(gpu):
    capability = subprocess.run(
        ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"], capture_output=True, text=True
    )
    fence = 'asm volatile("wgmma.fence.sync.aligned;");' if capability.stdout.startswith("9.0") else ""
    main = f"""#include <cublas_v2.h>
#include "../lib/twice.cuh"
__global__ void apply(int* x) {{ {fence} *x = twice(*x); }}
int main() {{ cublasGetStatusName(CUBLAS_STATUS_SUCCESS); int* x; cudaMalloc(&x, 4); apply<<<1, 128>>>(x); return cudaDeviceSynchronize(); }}
"""
    library = '#include "twice.cuh"\n__device__ int twice(int x) { return 2 * x; }\n'
    gpu.write({"src/main.cu": main, "lib/twice.cuh": "__device__ int twice(int x);\n", "lib/twice.cu": library})
    command = ("-f", "src/main.cu", "-f", "lib/twice.cu", "--cflags", "-lcublas")
    assert launches(gpu.json("profile", *command), "apply") == 1
    gpu.write({"lib/twice.cuh": "__device__ int twice(int x);\nnonsense here;\n"})
    assert "lib/twice.cuh(2): error" in gpu.json("profile", *command, expect=1)["error"]["message"]
