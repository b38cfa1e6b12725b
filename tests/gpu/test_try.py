"""`chisel try` on the GPU: the patched program's own timing has to confirm the gain."""

import importlib.util
import re
import shutil
import subprocess

import pytest

from support import EXAMPLES

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.alone,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch"),
]


@pytest.mark.timeout(900)
def test_gpt2_gains_what_is_claimed(gpu):
    def step_ms():
        return float(re.search(r"STEP_MS (\S+)", gpu.chisel("run", "-f", "gpt2_train.py", command).stdout)[1])

    shutil.copy(EXAMPLES / "pytorch/gpt2_train.py", gpu.project)
    command = "python gpt2_train.py --steps 40"
    before_ms, run = step_ms(), gpu.json("try", "-f", "gpt2_train.py", command)
    subprocess.run(["git", "apply", run["patch"]], cwd=gpu.project, check=True)
    assert run["speedup"] >= 5 and run["speedup"] == pytest.approx(before_ms / step_ms(), rel=0.1)
