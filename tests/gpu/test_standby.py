"""The standby under real nsys. benchmarks/standby.py times it."""

import subprocess
import time
from pathlib import Path

import pytest

from support import ROOT

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


def programs_on_the_gpu():
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader"]
    return set(subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines())


@pytest.mark.parametrize(("command", "script"), [(["run"], "small_torch"), (["profile", "--nsys"], "small_training")])
def test_the_same_kernels_and_output_and_no_memory_meanwhile(gpu, command, script):
    gpu.write({"main.py": (ROOT / f"benchmarks/programs/{script}.py").read_text()})
    gpu.env["CHISEL_STANDBY_S"] = "120"
    before, arguments = programs_on_the_gpu(), [*command, "-f", "main.py"]
    cold = gpu.json(*arguments)
    time.sleep(15)  # for its imports
    assert programs_on_the_gpu() <= before  # another test's may have been on its way out
    warm = gpu.json(*arguments)
    assert (cold["standby"], warm["standby"]) == (False, True)
    assert len({Path(run["directory"], "stdout.log").read_text() for run in (cold, warm)}) == 1
    launches = [{kernel["name"]: kernel["launches"] for kernel in run["kernels"]} for run in (cold, warm)]
    assert launches[0] == launches[1] and bool(launches[0]) == ("--nsys" in command)
