"""`chisel new --from`, on a real trace of PyTorch's in which some operators pass for kernels."""

from pathlib import Path

import pytest

from chisel.benchmark import from_profile
from chisel.errors import UsageError
from chisel.pipeline.analyze import analyze
from support import NVIDIA, lines

PROGRAM = """
import torch
layer = torch.nn.Linear(24, 40).bfloat16()
for step in range(4):
    x = torch.randn(24, 6).bfloat16().T
    y = torch.nn.functional.gelu(layer(x)).masked_fill(torch.rand(6, 40) > 0.5, float("-inf"))
    torch.nn.functional.layer_norm(y.softmax(-1).float(), [40]).sin()
"""


def test_each_operator_becomes_a_candidate_that_verifies(harness, tmp_path):
    lines.profiled(tmp_path, {"train.py": PROGRAM})
    run, texts = analyze([tmp_path / "artifacts"], tmp_path / "results"), {}
    for pick in range(1, len(run.operators) + 1):
        written = from_profile.write(run, pick, None, Path.cwd())
        operator = written.operator
        texts[operator.name] = written.path.read_text()
        assert written.stake in texts[operator.name] and 0 < written.share < 1
        checked = harness.bench({}, written.path.name, shapes=[], timed=False)
        assert checked.verdict == "correct", (checked.error, texts[operator.name])
    assert {"aten::addmm", "aten::gelu", "aten::_softmax", "aten::native_layer_norm", "aten::sin"} <= texts.keys()
    assert "tensor([6, 24], [1, 6], torch.bfloat16)" in texts["aten::addmm"]
    with pytest.raises(UsageError, match="exists already"):
        from_profile.write(run, 1, None, Path.cwd())


def test_the_command_says_what_is_at_stake_or_what_is_missing(laptop):
    laptop.chisel("analyze", NVIDIA / "torch_train.pt.trace.json.gz")
    made = laptop.json("new", "--from", "latest", "fast.py")
    assert (made["next"], made["operator"][-2:]) == ("chisel bench fast.py", "mm") and 0 < made["share_pct"] < 100
    laptop.chisel("analyze", NVIDIA / "matmul.sqlite")
    assert "--torch" in laptop.json("new", "--from", "latest", expect=2)["error"]["hint"]
