"""The automatic profile on this machine's GPU. benchmarks/diagnosis.py runs the gallery."""

import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.alone]

LOOP = """
#include <nvtx3/nvToolsExt.h>
__global__ void spin(float* x, int steps) {
  float v = x[threadIdx.x];
  for (int i = 0; i < steps; ++i) v = v * 0.5f + 1;
  x[threadIdx.x] = v;
}
__global__ void ncclDevKernel_AllReduce(float* x) { x[0] = 1; }
__global__ void in_a_graph(float* x) { x[threadIdx.x] += 1; }
int main(int argc, char**) {
  float* x;
  cudaMalloc(&x, 4096);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  in_a_graph<<<1, 64, 0, stream>>>(x);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&replay, graph);
  for (int round = 0; argc > 1 || round < 30; ++round) {
    spin<<<1, 32, 0, stream>>>(x, round % 3 == 2 ? 400000 : 1000);
    nvtxRangePushA("exchange");
    ncclDevKernel_AllReduce<<<1, 1, 0, stream>>>(x);
    cudaGraphLaunch(replay, stream);
    nvtxRangePop();
    cudaStreamSynchronize(stream);
  }
}
"""


def counted(run):
    return {kernel["name"].partition("(")[0]: kernel for kernel in run["kernels"] if kernel["counted_launches"]}


def test_a_typical_launch_and_a_graph_s_kernel_are_counted_and_a_rerun_is_the_same(gpu):
    gpu.write({"loop.cu": LOOP})
    run = gpu.json("profile", "-f", "loop.cu")
    assert counted(run).keys() == {"spin", "in_a_graph"}
    assert counted(run)["spin"]["counters"]["duration_ns"] == pytest.approx(counted(run)["spin"]["max_ns"], rel=0.2)
    assert [warning[:11] for warning in run["warnings"]] == ["Collectives"]
    gpu.json("profile", "-f", "loop.cu")
    difference = gpu.chisel("diff", "--fail-if-slower", "5")
    print(difference.text)
    assert "slower (" not in difference.stdout and "faster (" not in difference.stdout


def test_an_endless_loop_is_profiled_in_a_window_and_a_range(gpu):
    gpu.write({"loop.cu": LOOP})
    run = gpu.json(
        "profile", "-f", "loop.cu", "--delay", "2", "--duration", "1", "--range", "exchange", "loop.cu forever"
    )
    print(run["steps"], run["warnings"])
    assert (run["status"], counted(run).keys()) == ("ok", {"in_a_graph"})
    assert json.loads(Path(run["directory"], "artifacts/counters.json").read_text())["exit_code"] != -9
    assert run["ranges"][0]["name"] == "exchange"


def test_a_typical_launch_that_comes_late_is_found_by_its_number(gpu):
    gpu.write({"loop.cu": LOOP.replace("round % 3 == 2", "round >= 15")})
    spin = counted(gpu.json("profile", "-f", "loop.cu", "--kernel", "spin"))["spin"]
    assert spin["counters"]["duration_ns"] == pytest.approx(spin["max_ns"], rel=0.2)
