"""The memory tracer on this machine's GPU, through a real sshd."""

import os
import shutil
from pathlib import Path

import pytest

from support import EXAMPLES, memory

pytestmark = pytest.mark.gpu
PATTERNS = ("-f", "memory/patterns.cu")
TRITON = """
import torch, triton, triton.language as tl
@triton.jit
def column(x, out):
    rows = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + rows, tl.load(x + rows * 8))
x, out = torch.ones(1 << 21, device="cuda"), torch.empty(1 << 18, device="cuda")
column[(1024,)](x, out)
a = torch.ones(1024, 1024, device="cuda", dtype=torch.bfloat16)
print(out.sum().item(), (a @ a)[0, 0].item())
"""
OVERRUN = """
__global__ void overrun(float* data) { data[threadIdx.x + (1l << 36)] = 1; }
__global__ void fine(float* data) { data[threadIdx.x] = 1; }
int main() {
  float* data;
  cudaMalloc(&data, 128);
  fine<<<1, 32>>>(data);
  overrun<<<1, 2>>>(data);
  return cudaDeviceSynchronize() != cudaSuccess;
}
"""


@pytest.fixture
def gpu(gpu):
    shutil.copytree(EXAMPLES / "memory", gpu.project / "memory")
    shutil.copy(EXAMPLES / "cuda_check.cuh", gpu.project)
    return gpu


def output(run):
    return Path(run["directory"], "stdout.log").read_text()


def test_known_patterns_are_counted_exactly_and_their_output_is_unchanged(gpu):
    run = gpu.json("profile", *PATTERNS, f"--memory={memory.EVERY_TOOL}", "--accesses", 100)
    memory.check_patterns(run)
    assert not run["warnings"] and output(run) == gpu.out(*PATTERNS)


def test_other_ways_to_allocate_and_launch(gpu):
    shutil.copy(memory.CORNERS, gpu.project)
    run = gpu.json("profile", "-f", memory.CORNERS.name, f"--memory={memory.EVERY_TOOL}", "--accesses", 100)
    memory.check_corners(run)
    assert output(run) == "55 cudaSuccess\n"
    run = gpu.json("profile", "-f", memory.CORNERS.name, "--memory", "--range", "wanted")
    assert memory.pick(memory.rows(run, "footprint", "kernels"), "kernel", "launches") == {"in_range": (1,)}


def test_filters_and_limits(gpu):
    limits = ("--kernel", r"stream|hist\w+", "--sample", 3, "--launches", 1, "--block", 5)
    run = gpu.json("profile", *PATTERNS, "--memory=footprint,heatmap", *limits)
    counts = memory.pick(memory.rows(run, "footprint", "kernels"), "kernel", "launches", "loads")
    assert counts == {"streaming": (1, 2 * memory.N), "histogram": (1, memory.N)}
    assert "cover 2 of 8 launches" in run["warnings"][0]
    assert min(row["offset"] for row in memory.rows(run, "heatmap", "sectors", buffer="x")) == 5 * 1024


@pytest.mark.alone
def test_the_counters_finding_names_its_buffer(gpu):
    run = gpu.json("profile", *PATTERNS, "--memory", "--nsys", "--ncu=--set full -k strided")
    (kernel,) = (kernel for kernel in run["kernels"] if kernel["name"].startswith("strided"))
    assert kernel["total_ns"] and "of the excess is on `x` (memory/patterns.cu:" in kernel["findings"][0]["evidence"]


def test_a_training_step_is_attributed_to_tensors(gpu):
    run = gpu.json("profile", "-f", "memory/train_step.py", "--memory=footprint,tensors,timeline")
    memory.check_training(run)
    assert not run["warnings"] and output(run) == gpu.out("-f", "memory/train_step.py")


def test_the_timeline_alone_patches_nothing(gpu):
    run = gpu.json("profile", "-f", "memory/train_step.py", "--memory=timeline")
    memory.check_training_timeline(run)
    assert not run["warnings"]


def test_triton_has_lines_and_tma_is_labelled(gpu):
    gpu.write({"k.py": TRITON})
    run = gpu.json("profile", "-f", "k.py", "--memory=footprint,tensors")
    (kernel,) = (kernel for kernel in run["kernels"] if kernel["name"] == "column")
    assert kernel["findings"][0]["source"]["line"] == 6 and "float32[2097152]" in kernel["findings"][0]["evidence"]
    assert output(run) == "262144.0 1024.0\n"
    assert "TMA" in " ".join(run["warnings"]) and all(
        row["incomplete"] for row in memory.rows(run, "tensors", "operators", operator="aten::mm")
    )


def test_a_crash_keeps_what_came_before_and_the_example_plugin_explains_it(gpu):
    gpu.write({"k.cu": OVERRUN})
    gpu.env["PYTHONPATH"] = os.pathsep.join(
        [memory.install_example_plugin(gpu.folder / "site"), os.environ.get("PYTHONPATH", "")]
    )
    run = gpu.json("profile", "-f", "k.cu", "--memory=never_read", expect=1)
    assert memory.rows(run, "never_read", "buffers") == [{"buffer": "data", "written_bytes": 128}]
    assert "1 crashed" in run["warnings"][0]
    run = gpu.json("profile", "-f", "k.cu", "--profiler", "memcheck", expect=1)
    (error,) = memory.rows(run, "memcheck", "errors")
    assert (error["count"], "k.cu:2" in error["at"]) == (2, True)
