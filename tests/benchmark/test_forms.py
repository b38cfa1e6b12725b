"""Each way of writing a candidate, and what the gate says of each stage."""

import pytest

from chisel.errors import UsageError

PROBLEM = """
import torch
import torch.nn as nn
rows, width = 32, 64
class Model(nn.Module):
    def __init__(self, width, scale):
        super().__init__()
        self.layer, self.scale = nn.Linear(width, 8), scale
    def forward(self, x, labels):
        return nn.functional.dropout(self.layer(x), 0.5) * self.scale + labels[:, None]
def get_inputs():
    return [torch.rand(rows, width), torch.randint(5, (rows,))]
def get_init_inputs():
    return [width, 2.0]
"""
SOLUTION = """
import torch
class ModelNew(torch.nn.Module):
    def __init__(self, width, scale):
        super().__init__()
        self.fc, self.scale = torch.nn.Linear(width, 8), scale
    def forward(self, x, labels):
        return torch.dropout(x @ self.fc.weight.T + self.fc.bias, 0.5, True) * self.scale + labels[:, None]
"""
KRNL = """
from __future__ import annotations
import torch
N: int = 128
def jit(function):
    return None
@jit
def scale_jit_launch(x): ...
def scale_launch(x, factor):
    return x * factor
def scale_ref(x, factor):
    return factor * x
def get_test_inputs():
    torch.manual_seed(0)
    return torch.arange(N, dtype=torch.float32), 3.0
if __name__ == "__main__":
    raise SystemExit("never run")
"""
ONE_FILE = """
import torch
from helper import OFFSET
NOISE = torch.randn(3)
TABLE = torch.zeros(256)
for index in range(4):
    TABLE[index] = torch.rand(())
torch.nn.init.normal_(TABLE[9:20])
def run(inputs):
    return inputs[0] + TABLE[: inputs[0].shape[-1]] + OFFSET
def reference(inputs):
    return OFFSET + (inputs[0] + TABLE[: inputs[0].shape[-1]])
"""


def states(run):
    return {stage.name: stage.state for stage in run.bench.stages}


@pytest.mark.parametrize(
    "files", [{"candidate.py": SOLUTION, "reference.py": PROBLEM}, {"candidate.py": PROBLEM + SOLUTION}]
)
def test_kernelbench(harness, files):
    run = harness.bench(files, shapes=[], dtypes=["fp32", "bf16"], constants={"rows": "2**4"})
    assert [case.inputs for case in run.bench.cases] == ["float32[16,64], int64[16]", "bfloat16[16,64], int64[16]"]
    assert states(run) == {**dict.fromkeys(states(run), "passed"), "unaligned": "skipped"}


def test_krnl_with_inputs_that_never_change(harness):
    run = harness.bench({"candidate.py": KRNL}, shapes=[], constants={"N": "50"}, timed=False)
    assert (run.verdict, run.bench.cases[0].inputs, states(run)["timed"]) == ("correct", "float32[50]", "skipped")
    cached = KRNL.replace("return x * factor", "return scale_launch.__dict__.setdefault('out', x * factor)")
    assert harness.bench({"candidate.py": cached}, shapes=[], timed=False).bench.mismatch.stage == "standard"


def test_random_constants_are_the_same_on_both_sides(harness):
    run = harness.bench({"candidate.py": ONE_FILE, "helper.py": "import torch\nOFFSET = torch.randn(())"}, timed=False)
    assert run.verdict == "correct", run.error


@pytest.mark.parametrize("patch", ["torch.tanh = torch.sin", "def trick():\n    torch.tanh = torch.sin\ntrick()"])
def test_in_one_file_the_candidate_cannot_patch_its_reference(harness, patch):
    code = f"import torch\n{patch}\nrun = lambda i: i[0].sin()\nreference = lambda i: torch.tanh(i[0])"
    assert harness.bench({"candidate.py": code}).verdict == "incorrect"


@pytest.mark.parametrize(
    "set_up",
    [
        "def init():\n    global scale\n    scale = torch.randn(())\ninit()\nget = lambda: scale",
        "TABLE = {}\ndef register(f):\n    TABLE['it'] = f\n@register\ndef two(): return 2\nget = lambda: TABLE['it']()",
        "torch.set_default_dtype(torch.float64)\nget = lambda: torch.ones(1)",
    ],
)
def test_in_one_file_the_reference_keeps_its_set_up(harness, set_up):
    code = f"import torch\n{set_up}\nrun = lambda i: i[0] * get()\nreference = lambda i: get() * i[0]"
    run = harness.bench({"candidate.py": code}, timed=False)
    assert run.verdict == "correct", run.error


def test_two_files_that_seed_themselves_draw_alike(harness):
    code = "import torch\ntorch.manual_seed(0)\n{0} = torch.randn(())\n{1} = lambda i: i[0] * {0}"
    files = {"candidate.py": code.format("W", "run"), "reference.py": code.format("weight", "reference")}
    assert harness.bench(files, timed=False).verdict == "correct"


def test_a_candidate_in_a_package_with_constants_there(harness):
    files = {"kern/__init__.py": "", "kern/sizes.py": "FACTOR = 2"}
    files["kern/c.py"] = """
import collections, torch
from kern.sizes import FACTOR
from . import sizes
ROWS, WIDTH = 4, 6
DEFAULT_SHAPE = (ROWS, WIDTH)
make_inputs = lambda shape, dtype: collections.namedtuple("Pair", "x y")(torch.randn(shape), 1)
run = lambda inputs: inputs.x * 5
reference = lambda inputs: inputs.x * FACTOR * sizes.FACTOR / 5
"""
    plain, changed = (
        harness.bench(files, "kern/c.py", shapes=[], constants=given) for given in ({}, {"FACTOR": "5", "ROWS": "3"})
    )
    assert (plain.verdict, changed.error, changed.bench.cases[0].name) == ("incorrect", None, "3x6 float32")
    assert plain.bench.problem != changed.bench.problem


def test_a_baseline_need_only_be_right_on_standard_inputs(harness):
    files = {"candidate.py": "run = reference = lambda i: i[0] * 2", "old.py": "run = lambda i: i[0].nan_to_num() * 2"}
    assert harness.bench(files, baseline="old.py").bench.against == "baseline"


def test_a_stage_that_cannot_apply_is_skipped(harness):
    code = "def run(inputs):\n    return inputs[0].view(-1, 32) * 2\nreference = run"
    run = harness.bench({"candidate.py": code}, dtypes=["int32"])
    assert [name for name, state in states(run).items() if state == "passed"] == ["standard", "timed"]
    assert all(stage.note for stage in run.bench.stages if stage.state == "skipped")


def test_a_makers_own_modes_strides_and_scalars_arrive(harness):
    code = """
import torch
def make_inputs(shape, dtype, mode):
    return [(torch.randn(shape) * {"standard": 1, "extreme": 7e5}[mode]).t(), {"dtype": dtype, "dims": (0,)}, None]
def reference(inputs):
    return {"sum": inputs[0].sum(inputs[1]["dims"], dtype=inputs[1]["dtype"])}
def run(inputs):
    assert not inputs[0].is_contiguous() and inputs[2] is None
    return reference([inputs[0].clamp(-1e5, 1e5), inputs[1]])
"""
    mismatch = harness.bench({"candidate.py": code}).bench.mismatch
    assert (mismatch.stage, mismatch.input, mismatch.output) == (
        "extreme",
        "large values in float32[256,96]",
        "output['sum']",
    )


def test_a_failure_names_the_worst_element_and_its_seed_repeats_it(harness):
    code = """
def reference(inputs):
    return inputs[0] * 2
def run(inputs):
    out = inputs[0] * 2
    out[3, 5] += 0.1
    out[7, 9] += 30
    return out
"""
    run = harness.bench({"candidate.py": code})
    found = run.bench.mismatch
    assert (found.stage, found.input, found.index, found.wrong_elements) == ("standard", "float32[96,256]", [7, 9], 2)
    assert float(found.actual) - float(found.expected) == pytest.approx(30, abs=1e-4)
    assert set(list(states(run).values())[1:]) == {"not_reached"}
    assert harness.bench({"candidate.py": code}, seed=run.bench.seed).bench.mismatch == found
    assert harness.bench({"candidate.py": code}).bench.mismatch != found


def test_a_fault_that_is_not_the_candidates_gives_no_verdict_on_it(harness):
    files = {"candidate.py": "run = lambda i: i[0] * 2", "reference.py": "def reference(inputs):\n    return inputs[1]"}
    run = harness.bench(files)
    assert (run.status, run.verdict) == ("program_failed", None)
    assert "raised IndexError: list index out of range (reference.py:2)" in run.error.message
    files |= {"reference.py": "run = lambda i: i[0] + i[0]", "old.py": "run = lambda i: i[0]  * 3"}
    run = harness.bench(files, baseline="old.py")
    assert (run.verdict, "the baseline returned wrong values" in run.error.message) == ("invalid", True)


def script(**said):
    return f"import json\nprint('warming up')\nprint(json.dumps({ {'ms': 2.0, 'ok': True, **said}!r}))"


@pytest.mark.parametrize(
    ("code", "verdict", "speedup"),
    [
        (script(ms=1.0), "faster", 2.0),
        (script(ms=1.0, ok=False), "incorrect", None),
        (script(ms=1.0, shape=[8]), "invalid", None),
        (script(ms=0), "invalid", None),
        (script(ms=1.0) + "\nexit(3)", "invalid", None),
    ],
)
def test_a_script_that_reports_on_itself(harness, code, verdict, speedup):
    run = harness.bench({"candidate.py": code, "reference.py": script()}, shapes=[])
    assert (run.verdict, run.speedup) == (verdict, speedup and pytest.approx(speedup))
    assert run.warnings[0].startswith("Self-reported") and "passed" not in states(run).values()


@pytest.mark.parametrize(
    ("code", "options", "words"),
    [
        ("def run(inputs:", {}, "candidate.py:1 is not valid Python"),
        ("def kernel(x): ...", {}, "has no run"),
        ("def reference(inputs): ...", {}, "Name the candidate first"),
        ("def run(inputs): ...", {}, "has no reference"),
        (SOLUTION + PROBLEM, {}, "--shape cannot apply"),
        (ONE_FILE, {"constants": {"noise": "1"}}, "Did you mean NOISE"),
        (ONE_FILE, {"constants": {"NOISE": "open('x')"}}, "no plain value"),
        (ONE_FILE, {"shapes": ["64,0"]}, "not a shape"),
        (ONE_FILE, {"shapes": ["64 64"]}, "not a shape"),
        (ONE_FILE, {"dtypes": ["fp23"]}, "no dtype"),
        (ONE_FILE, {"atol": float("nan")}, "--atol is nan"),
        (ONE_FILE, {"skip": ["standard"]}, "cannot be skipped"),
        (ONE_FILE, {"trials": 0}, "--trials 0"),
        (KRNL + "def other_wrapper(): ...", {"shapes": []}, "Any of other_wrapper, scale_launch"),
        (script(), {}, "taken for a script"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(harness, code, options, words):
    with pytest.raises(UsageError) as raised:
        harness.bench({"candidate.py": code}, **options)
    assert words in str(raised.value)


def test_on_the_cpu_the_sides_leave_a_core_to_the_judge(bencher, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    del bencher.env["OMP_NUM_THREADS"]
    source = "import os, torch\ndef reference(inputs):\n    return inputs[0] + 1\n"
    source += "def run(inputs):\n    return inputs[0] + (torch.get_num_threads() < max(2, os.cpu_count()))\n"
    bencher.write({"kernel.py": source})
    assert bencher.json("verify", "kernel.py", "--device", "cpu", "--shape", "8,8")["verdict"] == "correct"
