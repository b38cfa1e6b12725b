"""Folders of candidates and references, through the whole product on the CPU."""

import signal
import sys

import pytest

from chisel.benchmark import shards
from support.laptop import finish

REFERENCE = """
import time, torch
class Model(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.01)
        return x * 2
def get_inputs():
    return [torch.randn(300)]
"""
CANDIDATE = "import os, time, torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        {}\n"
OPTIONS = ("--device", "cpu", "--trials", "3", "--python", sys.executable)


def problems(*bodies):
    files = {f"problems/{number}_Double.py": REFERENCE for number in range(1, len(bodies) + 2)}
    names = (f"mine/level_1_problem_{number}_sample_0_kernel.py" for number in range(1, len(bodies) + 1))
    return files | {name: CANDIDATE.format(body) for name, body in zip(names, bodies, strict=True)}


def test_a_crash_a_hang_and_a_typo_each_cost_one_problem(local, needs_torch):
    local.write(problems("return x + x", "os.abort()", "time.sleep(99)", "return (", "return x * 3", "return x * 2"))
    run = local.json("bench", "mine", "problems", *OPTIONS, "--timeout", "4", expect=4)
    suite = run["suite"]
    verdicts = ["faster", "invalid", "invalid", "invalid", "incorrect", "faster"]
    assert [(one["name"], one["verdict"]) for one in suite["problems"]] == [
        (f"{number}_Double", verdict) for number, verdict in enumerate(verdicts, 1)
    ]
    assert (suite["fast_p"], suite["unpaired"]) == (pytest.approx({"0": 1 / 3, "1": 1 / 3, "2": 1 / 3}), 1)
    shown = local.chisel("show", "--markdown").stdout
    assert "6 of 6 problems decided" in shown and "SIGABRT" in shown and "is not valid Python" in shown


def test_an_interrupted_suite_goes_on_where_it_stopped(local, needs_torch, tmp_path):
    log = f"open('{tmp_path}/calls', 'a').write('%s'); "
    waiting = f"print('waiting', flush=True); time.sleep(0 if os.path.exists('{tmp_path}/go') else 99); "
    local.write(problems(log % "a" + "return x + x", log % "b" + "return x + x", waiting + "return x + x"))
    process = local.start("verify", "mine", "problems", "--json", *OPTIONS[:2], *OPTIONS[4:])
    assert any("waiting" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    stopped = finish(process, 130)
    assert "suite.py" not in stopped.stderr  # as in a traceback
    first = stopped.json
    assert [one["verdict"] for one in first["suite"]["problems"]] == ["correct", "correct", None]
    (tmp_path / "go").touch()
    (tmp_path / "calls").write_text("")
    local.write({"mine/level_1_problem_2_sample_0_kernel.py": CANDIDATE.format(log % "c" + "return 2 * x")})
    second = local.json("verify", "mine", "problems", *OPTIONS[:2], *OPTIONS[4:])
    assert [one["run_id"] for one in second["suite"]["problems"]] == [first["run_id"], None, None]
    assert (set((tmp_path / "calls").read_text()), second["suite"]["fast_p"]) == ({"c"}, {"0": 1})


@pytest.mark.parametrize(
    ("files", "said"),
    [({"mine/kernel.py": ""}, "has a reference"), ({"mine/1.py": "", "mine/9.py": ""}, "9.py has no one reference")],
)
def test_a_candidate_without_a_reference_is_refused(local, files, said):
    local.write({**problems(), **files})
    assert said in local.json("verify", "mine", "problems", "--device", "cpu", expect=2)["error"]["message"]


def test_shards_share_out_the_problems_that_are_left():
    spec = {"problems": [{"spec": own} for own in ("a", None, "b", "c")]}
    own = [[one["spec"] for one in shard["problems"]] for shard in shards.split(spec, 2)]
    assert own == [["a", None, None, "c"], [None, None, "b", None]]
