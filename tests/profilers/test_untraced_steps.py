"""The second start of a model's program, with no profiler. A stand-in replays a trace, and the program is real."""

import json
import lzma
from pathlib import Path

import pytest

from support import ROOT, is_running
from support import lines as probe
from support.laptop import NVIDIA_TOOLS

TRAINING = """
import os, sys, time, torch
open(sys.argv[1], "a").write(f"{os.getpid()} {os.environ.get('WANDB_MODE')} {os.environ['MLFLOW_TRACKING_URI']}\\n")
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
time.sleep(1)  # outlasts the pause that the imports give the probe of lines
for step in range(10**9 if "CHISEL_UNTRACED" in os.environ else 5):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    time.sleep(0.01)
    open("checkpoint", "w").write(str(step))
"""
LOOPS = """
class Net:
    def forward(self):
        for layer in range(3):
            pass

for step in range(5):  # the step
    Net().forward()
    squares = [n * n for n in range(4)]
    for n in [n for n in range(4)]:
        pass
    while squares:
        squares.pop()
"""


def order(folder):
    places = {"copy": str(folder / "workspaces/project/0"), "workspace": "/traced", "stop": str(folder / "stop")}
    return json.dumps({"log": str(folder / "untraced"), "delay_s": 0, **places})


def marks(folder):
    found = {}
    for path in Path(folder).glob("*.pysteps"):
        for line in path.read_text().splitlines():
            for name, times in json.loads(line)["marks"].items():
                found.setdefault(name, []).extend(times)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("recording", "starts"), [("resnet", 2), ("gpt2", 1)])
def test_only_a_program_that_leaves_the_gpu_idle_starts_again(local, needs_torch, tmp_path, recording, starts):
    trace = tmp_path / "trace.sqlite"
    trace.write_bytes(lzma.decompress((ROOT / f"tests/fixtures/pytorch/{recording}.sqlite.xz").read_bytes()))
    local.install(*NVIDIA_TOOLS, recording=trace)
    local.write({"train.py": TRAINING})
    command = f"{probe.python_with_torch()} train.py {tmp_path}/starts"
    run = local.json("profile", "-f", "train.py", "--env", "MLFLOW_TRACKING_URI=http://127.0.0.1:1", command)
    seen = [line.split() for line in (tmp_path / "starts").read_text().splitlines()]
    assert [(mode, uri.split(":")[0]) for _, mode, uri in seen] == [("None", "http"), ("disabled", "file")][:starts]
    assert not any(is_running(int(pid)) for pid, *_ in seen)
    assert Path(run["workspace"], "checkpoint").read_text() == "4"
    assert ("ran only once" in " ".join(run["warnings"])) == (starts == 1)
    assert (len(marks(Path(run["directory"], "artifacts")).get("optimizer", ())) > 100) == (starts == 2)
    assert run["loop"]["untraced_step_ns"] is None  # the marks are not of this trace


def test_only_the_heads_of_loops_outside_a_model_are_marked(tmp_path):
    done = probe.run(tmp_path, {"main.py": LOOPS}, probe.python_of("3.12"), CHISEL_UNTRACED=order(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")
    assert {name: len(times) for name, times in marks(tmp_path).items()} == {
        "/traced/main.py:7": 6,
        "/traced/main.py:12": 25,
    }


def test_an_optimizer_within_another_marks_one_step(needs_torch, tmp_path):
    program = """
import torch
model = torch.nn.Linear(2, 2)
inner = torch.optim.SGD(model.parameters(), lr=0)
class Outer(torch.optim.Optimizer):
    def step(self):
        inner.step()
outer = Outer(model.parameters(), {})
for step in range(4):
    outer.step()
"""
    variables = {"CHISEL_UNTRACED": order(tmp_path)}
    probe.run(tmp_path, {"main.py": program}, probe.python_with_torch(), **variables).check_returncode()
    assert len(marks(tmp_path)["optimizer"]) == 4
