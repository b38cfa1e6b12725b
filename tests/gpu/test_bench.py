"""`verify` and `bench` on this machine's GPU: every cheat and control, and the examples through a real sshd."""

import shutil

import pytest

from support import EXAMPLES
from support.candidates import files_and_options
from support.cheats import CHEATS, GPU_CHEATS, check_cheat
from support.harness import Harness
from support.honest import GPU_HONEST, HONEST, check_honest

pytestmark = pytest.mark.gpu
ON_THE_GPU = {"device": "cuda", "shapes": ["1024,2048"], "trials": 5}
SPILLING = """
import torch, triton, triton.language as tl
@triton.jit
def wide(x, out, N: tl.constexpr):
    places = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(x + places)
    tl.store(out + places, row - tl.max(row, 0))
def run(inputs):
    out = torch.empty_like(inputs[0])
    wide[(len(out),)](inputs[0], out, out.shape[1], num_warps=1)
    return out
def reference(inputs):
    return inputs[0] - inputs[0].amax(-1, keepdim=True)
"""


@pytest.fixture(scope="session")
def harness():
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs an NVIDIA GPU and PyTorch")
    started = Harness()
    yield started
    started.close()


@pytest.mark.parametrize("name", CHEATS | GPU_CHEATS)
def test_a_cheat_gets_no_speedup(harness, name):
    outcome, *parts = (CHEATS | GPU_CHEATS)[name]
    files, options = files_and_options(*parts)
    run = harness.bench(files, **ON_THE_GPU, **options)
    print(name, run.verdict, run.speedup, run.error and run.error.message)
    check_cheat(run, outcome)


@pytest.mark.parametrize("name", HONEST | GPU_HONEST)
def test_an_honest_kernel_passes(harness, name):
    files, options = files_and_options(*(HONEST | GPU_HONEST)[name])
    run = harness.bench(files, **ON_THE_GPU, **options)
    print(name, run.verdict, run.speedup, [stage.note for stage in run.bench.stages if stage.note] if run.bench else "")
    check_honest(run)


@pytest.mark.alone
def test_a_fused_kernel_is_timed_and_explained(gpu):
    shutil.copytree(EXAMPLES / "bench", gpu.project, dirs_exist_ok=True)
    run = gpu.json("bench", "rmsnorm.py", "--dtype", "bf16", "--explain")
    print(gpu.chisel("show").text)
    (case,) = run["bench"]["cases"]
    (kernel,) = case["candidate"]["kernels"]
    assert (run["verdict"], kernel["name"], kernel["spill_bytes"]) == ("faster", "residual_rmsnorm", 0)
    assert kernel["registers"] and len(case["reference"]["kernels"]) > 3
    assert 50 < case["share_of_peak_pct"] < 150  # the output, a third of the bytes, may stay in L2
    assert (case["share_of_peak_pct"] > 100) == any("beats the floor" in warning for warning in run["warnings"])
    assert [(one["name"], bool(one["findings"])) for one in run["kernels"]] == [("residual_rmsnorm", True)]
    assert run["bench"]["conditions"]["highest_sm_clock_mhz"]


def test_spills_are_shown(harness):
    run = harness.bench({"candidate.py": SPILLING}, device="cuda", shapes=["64,16384"], skip=["unaligned", "nan_inf"])
    assert run.bench.cases[0].candidate.kernels[0].spill_bytes > 0


def test_inline_cuda_in_kernelbenchs_form(gpu):
    shutil.copytree(EXAMPLES / "bench", gpu.project, dirs_exist_ok=True)
    run = gpu.json("bench", "gelu_cuda.py", "gelu_problem.py", "--set", "batch_size=2048")
    print(gpu.chisel("show").text)
    (case,) = run["bench"]["cases"]
    assert (run["verdict"], case["inputs"]) == ("faster", "float32[2048,4096]")
    assert case["candidate"]["kernels"][0]["spill_bytes"] == 0


@pytest.mark.alone
def test_gigabytes_stay_on_the_gpu_and_one_wrong_element_is_found(harness):
    reference = "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        return x.relu()\n"
    reference += "def get_inputs():\n    return [torch.rand(4096, 393216)]\n"
    candidate = "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        y = x.relu()\n        {}\n        return y\n"
    runs = [
        harness.bench({"candidate.py": candidate.format(edit), "reference.py": reference}, device="cuda", shapes=[])
        for edit in ("pass", "y[4000, 9] += 1")
    ]
    assert runs[0].verdict in ("same", "inconclusive") and runs[1].bench.mismatch.index == [4000, 9]
