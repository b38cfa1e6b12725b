"""`chisel new --from RUN --module CLASS`, with the real PyTorch on the CPU."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from chisel.model.request import Request
from chisel.pipeline.analyze import analyze
from chisel.store import runs
from support import NVIDIA, ROOT, lines

PROGRAM = """
import time, torch
from torch import nn
from torch.nn import functional as F


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.drop = nn.Linear(width, 3 * width), nn.Dropout(0.5)
        self.register_buffer("mask", torch.ones(12, 12).tril())

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = (q @ k.mT).masked_fill(self.mask[: x.size(1), : x.size(1)] == 0, float("-inf"))
        return x + self.drop(F.softmax(scores, -1)) @ v


class Gate(nn.Module):
    def forward(self, x):
        return x.sin() if x.sum() > 0 else x.sin() * 2


model = nn.Sequential(Attention(16), Attention(16), Gate())
optimizer = torch.optim.Adam(model.parameters())
for step in range(STEPS):
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(torch.randn(4, 16, 10 if step else 3).mT).sum()
    loss.backward()
    optimizer.step()
    open("checkpoint", "a").write("x")
    time.sleep(0.1)  # outlasts a pause of the probe of lines
"""

# Its lazy layer and its checkpoint must survive the recording, and the failure after them must not cost the result.
ONCE = """
import torch, torch.utils.checkpoint
class Attention(torch.nn.Sequential):
    def forward(self, x):
        return super().forward(x)
class Other(Attention):
    def forward(self, x):
        return x.sin()
model, x = Attention(torch.nn.LazyLinear(4), torch.nn.Dropout(0.5), torch.nn.Tanh()), torch.randn(2, 4, requires_grad=True)
for step in range(2):
    torch.nn.Sequential(Other(), Other(), Other())(x)
    torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).sum().backward()
raise SystemExit("it got through")
"""


@pytest.fixture
def profile(bencher, tmp_path):
    """A real trace in which some operators pass for kernels, as the result of `chisel profile -f train.py`."""
    lines.profiled(tmp_path / "traced", {"train.py": PROGRAM.replace("STEPS", "12")})
    run = analyze([tmp_path / "traced/artifacts"], bencher.project / "chisel-results")
    run.kind, run.request = "profile", Request(str(bencher.project), ("train.py",), profile=True).to_json()
    run.loop = replace(run.loop, step_ns=400_000, untraced_step_ns=400_000)  # whatever this machine took
    runs.write(run)
    bencher.write({"train.py": PROGRAM.replace("STEPS", "10**9")})
    return run


def test_a_module_becomes_a_candidate_with_its_real_inputs_or_is_refused_with_the_reason(bencher, profile):
    made = bencher.json("new", "--from", "latest", "--module", "Attention")
    forward_ns = sum(one.gpu_ns for one in profile.modules if one.path[-1] == "Attention")
    assert made["share_pct"] == round(100 * forward_ns / 400_000, 1) > 0
    assert made["next"] == "chisel bench attention_kernel.py --rtol 0.02"
    assert "Dropout is left out." in made["remarks"] and "Only 10 of the 12 calls" in made["remarks"][1]
    text = Path(made["path"]).read_text()
    assert "torch.empty_strided((4, 10, 16), (160, 1, 10)" in text and "torch.ones((12, 12)).tril()" in text
    assert not [*bencher.project.rglob("checkpoint"), *bencher.remote.rglob("checkpoint")]

    reference, candidate = text.split("def attention_launch")
    for edited, verdict in ((candidate, "correct"), (candidate.replace('float("-inf")', "0.0"), "incorrect")):
        bencher.write({"edited.py": f"{reference}def attention_launch{edited}"})
        flags = ("--rtol", "0.02", "--device", "cpu")
        assert bencher.json("verify", "edited.py", *flags, expect=4 * (verdict != "correct"))["verdict"] == verdict

    def error(*arguments, expect=2):
        return " ".join(bencher.json("new", "--from", "latest", *arguments, expect=expect)["error"].values())

    assert "exists already" in error("--module", "Attention")
    assert "Attention (" in error("--module", "Atention")
    assert "depends on its tensors' values" in error("--module", "Gate")
    bencher.write({"train.py": ONCE})
    said = bencher.chisel("new", "--from", "latest", "--module", "Attention", "once.py").stderr
    assert "it got through" in said and "F.linear(" in (bencher.project / "once.py").read_text()
    bencher.write({"train.py": "import torch"})
    assert "ended without a call of Gate" in error("--module", "Gate")
    bencher.write({"train.py": "import torch\nraise KeyError('width')"})
    assert "KeyError" in error("--module", "Gate", expect=1)
    assert [run.request for run in runs.history(profile.directory.parent) if run.kind == "new"] == [None] * 5


def test_a_trace_without_modules_and_options_that_do_not_apply_are_refused(laptop):
    laptop.chisel("analyze", NVIDIA / "matmul.sqlite")
    for arguments, words in {
        ("--from", "latest", "--module", "Block"): "whose modules",
        ("--from", "latest", "--module", "Block", "--pick", "2"): "--pick chooses",
        ("--from", "latest", "--host", "lab"): "Only --module",
        ("torch.softmax", "--module", "Block"): "nothing to start from",
    }.items():
        assert words in laptop.json("new", *arguments, expect=2)["error"]["message"]


FORWARDS = {
    "x[:, 1::2, None][..., 0] ** 2 - (1 - x.T[0, 0])": None,
    "torch.cat([x, self.held.expand(6, -1)], 1).max(1)": None,
    "F.cross_entropy(x, self.labels)": None,
    "{'out': torch.ops.aten.relu(x), 'size': x.shape[0]}": None,
    "F.scaled_dot_product_attention(x[None], x[None], x[None], None, 0.5)": None,
    "self.lstm(x)": None,
    "self.norm(x).add_(torch.arange(8, device=x.device))": None,
    "x * torch.rand_like(x)": "random numbers",
    "x[x > 0]": "through a mask",
    "x / x.abs().max().item()": "through item",
    "x + torch.from_numpy(numpy.ones(8))": "NumPy",
    "ctypes.memset((y := x + 1).data_ptr(), 0, 64) and y": "kernels of its own",
    "x @ self.sparse": "sparse",
    "F.binary_cross_entropy(self.chances, self.chances)": None,
    "torch.empty_like(x).copy_(x)": None,
    "unseen(lambda y: y.copy_(x), torch.empty_like(x)) @ x.T": "kernels of its own",
    "x.repeat_interleave(self.labels.abs() * 50, 0)": "shape of its result",
    "setattr(self.norm.weight, 'data', self.norm.weight.clamp(max=9)) or self.norm(x)": ".data",
    "torch.vmap(lambda row: self.norm.bias + row)(x)": "NumPy",
    "x": "computes no tensor",
}
RECORDER = """
import ctypes, json, sys, numpy, torch
from torch.nn import functional as F
from chisel_probes.capture.recording import record

def unseen(kernel, out):
    with torch._C.DisableTorchFunction():
        return kernel(out)

torch.manual_seed(0)
for expression in json.load(sys.stdin):
    module = type("Layer", (torch.nn.Module,), {"forward": eval(f"lambda self, x: {expression}")})()
    module.held, module.labels = torch.randn(1, 3).double(), torch.tensor([7, -100, 3, 2, 0, 5])
    module.sparse, module.norm = torch.eye(8).to_sparse(), torch.nn.BatchNorm1d(8)
    module.lstm = torch.nn.LSTM(8, 4, 2, dropout=0.5)
    x, module.chances = torch.randn(6, 8), torch.rand(500)
    result, found = record(module, (x,), {}, lambda: module(x))
    if "body" in found:
        assert found["takes_random_inputs"], expression
    print(json.dumps(found.get("problem")))
"""


def python(program, data=None):
    env = {**os.environ, "PYTHONPATH": str(ROOT / "remote_agent")}
    done = subprocess.run(
        [sys.executable, "-c", program], input=json.dumps(data), env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_what_can_be_written_down_runs_on_fresh_inputs_and_the_rest_names_its_reason(needs_torch):
    for (expression, reason), problem in zip(FORWARDS.items(), python(RECORDER, [*FORWARDS]), strict=True):
        assert reason in problem if reason and problem else reason == problem, (expression, problem)


# Each real tensor, and what has to hold for the random one, `t`.
INPUTS = {
    "torch.randint(-127, 128, (999,), dtype=torch.int8)": "t.min() < -100",
    "torch.tensor([7, -100, 3] * 99)": "t.min() >= 3",
    "torch.randn(9, 9).masked_fill(~causal, -math.inf)": "torch.equal(t.isfinite(), causal) and t[causal].std() > 0.3",
    "causal & (torch.arange(9) > 2)": "not t.triu(1).any() and t.any(1).all() and not torch.equal(t, causal)",
    "~causal": "torch.equal(t, ~causal)",
    "torch.zeros(2, 9)": "not t.any()",
    "torch.nn.Parameter(torch.ones(99))": "0 < t.std() < 0.1",
    "torch.randn(4, 6).half()[:, None, ::2].expand(4, 5, 3)": "t.stride()[:2] == (6, 0) and t.stride(2) == 2",
}
MAKER = """
import json, math, sys, torch
from chisel_probes.capture.inputs import maker

torch.manual_seed(0)
causal = torch.ones(9, 9).tril().bool()
for expression, condition in json.load(sys.stdin).items():
    real = eval(expression)
    t = eval(maker(real, "mask"))
    print(json.dumps([expression, (t.shape, t.dtype) == (real.shape, real.dtype) and bool(eval(condition))]))
"""


def test_a_random_input_keeps_what_a_kernel_could_depend_on(needs_torch):
    assert dict(python(MAKER, INPUTS)) == dict.fromkeys(INPUTS, True)
