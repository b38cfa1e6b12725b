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


# bf16 cannot tell these inputs apart.
FAR_FROM_ZERO = """import torch
model = torch.nn.Sequential(torch.nn.Linear(2048, 2048, bias=False), torch.nn.LayerNorm(2048)).to("cuda")
torch.nn.init.eye_(model[0].weight)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-12)
while True:
    optimizer.zero_grad()
    loss = model(30000 + torch.randn(2048, 2048, device="cuda")).pow(4).mean()
    loss.backward()
    optimizer.step()
"""
# One small kernel takes less time than the compiler's guards.
ONE_KERNEL = """import torch
model = torch.nn.Linear(8, 8, bias=False).to("cuda")
x = torch.randn(4, 8, device="cuda")
with torch.no_grad():
    while True:
        y = model(x)
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("program", "name", "reason"),
    [(FAR_FROM_ZERO, "bf16", "outputs differ"), (ONE_KERNEL, "compile", "no gain")],
    ids=["bf16", "compile"],
)
def test_a_fix_that_breaks_or_slows_a_program_is_dropped(gpu, program, name, reason):
    gpu.write({"train.py": program})
    run = gpu.json("try", "-f", "train.py", "--only", name)
    (fix,) = run["fixes"]
    assert (fix["is_kept"], run["patch"]) == (False, None) and reason in fix["remark"]
