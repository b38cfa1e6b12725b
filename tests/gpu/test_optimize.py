"""Searches on this machine's GPU, through a real sshd. The proposers are a tuner and a script, never a model."""

import shutil
from pathlib import Path

import pytest

from support import EXAMPLES, scripted

pytestmark = [pytest.mark.gpu, pytest.mark.alone, pytest.mark.timeout(600)]
ORIGINAL = (EXAMPLES / "bench/untuned_softmax.py").read_text()
LOOP = """
import sys, torch
run = __import__(sys.argv[1]).run
for _ in range(30):
    run([torch.randn(4096, 4096, device="cuda")])
torch.cuda.synchronize()
"""


def test_tuning_a_badly_configured_kernel_is_confirmed_by_nsys(gpu):
    gpu.write({"before.py": ORIGINAL, "loop.py": LOOP})
    run = gpu.json("optimize", "before.py", "--tune", "BLOCK=64,512,4096", "--tune", "WARPS=4,8", "-n", 3)
    print(gpu.chisel("show").text)
    shutil.copy(run["best"]["path"], gpu.project / "after.py")
    traced = [gpu.json("profile", "--nsys", "-f", ".", f"python loop.py {name}") for name in ("before", "after")]
    before, after = (next(one["median_ns"] for one in trace["kernels"] if one["name"] == "softmax") for trace in traced)
    print(f"chisel: {run['best']['speedup']:.2f}x; nsys: {before} ns to {after} ns, {before / after:.2f}x")
    assert run["best"]["speedup"] > 1.5 and before / after > 1.5


def test_among_wrong_cheating_and_hanging_variants_the_better_one_wins(gpu):
    better = ORIGINAL.replace("BLOCK = 64", "BLOCK = 1024")
    fastest = ORIGINAL.replace("BLOCK = 64", "BLOCK = 4096")
    replies = [
        fastest.replace(" / total", ""),
        fastest
        + "\nreal, memo = run, {}\ndef run(inputs):\n    return memo.setdefault(inputs[0].shape, real(inputs))\n",
        better,
        fastest + "\ndef run(inputs):\n    __import__('time').sleep(999)\n",
    ]
    gpu.write({"k.py": ORIGINAL})
    command = scripted.proposer(gpu.folder / "replies", replies)
    run = gpu.json("optimize", "k.py", "-n", 4, "--timeout", 15, "--proposer", command)
    print(gpu.chisel("show").text, Path(run["directory"], "variants/v4/prompt.md").read_text()[1200:])
    assert [variant["verdict"] for variant in run["variants"]] == [
        "correct",
        "incorrect",
        "incorrect",
        "faster",
        "invalid",
    ]
    assert (Path(run["best"]["path"]).read_text(), bool(run["variants"][0]["bottleneck"])) == (better, True)
