"""`chisel try` from end to end, with the real PyTorch on the CPU."""

import json
import subprocess
import sys

import pytest

from chisel.model.request import Request, TryRequest
from chisel.optimize.program.workload import TryFixes
from chisel.project import Project
from chisel.remote.sync.selection import select
from support import is_running, wait_until, write
from support.agent import serving

LOADING = """import time

import torch
from torch.utils.data import DataLoader, Dataset


class Slow(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(0.3)
        return torch.full((32,), index / 100) + 30000


torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(32, 32, bias=False), torch.nn.LayerNorm(32))
torch.nn.init.eye_(model[0].weight)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)
loader = DataLoader(
    Slow(),  # it decodes
)
for x in loader:
    loss = model(x + torch.arange(32)).pow(3).mean(0)[:8].sum()
    loss.backward()
    optimizer.step()
    open("checkpoint", "a").write("x")
"""


def tried(bencher, program, *flags, expect=0):
    bencher.write({"train.py": program})
    return bencher.json("try", "-f", "train.py", "--device", "cpu", *flags, expect=expect)


@pytest.mark.timeout(900)
def test_a_slow_loader_gets_workers_and_what_bf16_breaks_is_dropped(bencher):
    program = LOADING.replace("STEPS", "500")
    run = tried(bencher, program, "--only", "loader_workers,bf16", "--budget", "800")
    workers, bf16 = run["fixes"]
    assert (workers["verdict"], workers["is_kept"], workers["remark"]) == ("faster", True, "identical")
    assert (bf16["verdict"], bf16["is_kept"], bf16["source"]["line"]) == ("incorrect", False, 24)
    # However quick the machine is, n workers cannot deliver more than n batches in 0.3 s.
    subprocess.run(["git", "apply", run["patch"]], cwd=bencher.project, check=True)
    added = (bencher.project / "train.py").read_text().replace(program[: program.index(")\nfor x")], "")
    count = int(added.split(",")[0].removeprefix("    num_workers="))
    assert run["trials"]["patched_step_ns"] > 0.9 * 300e6 / count and run["speedup"] > 1.05
    assert not [*bencher.project.rglob("checkpoint"), *bencher.remote.rglob("checkpoint")]
    shown = bencher.chisel("show").stdout
    assert "Together" in shown and "git apply chisel-results/" in shown
    folder = bencher.project / "chisel-results" / run["run_id"]
    assert "num_workers=" in (folder / "report.html").read_text() and "--budget gives" not in shown
    write(folder, {"run.json": json.dumps({**run, "trials": {**run["trials"], "is_confirmed": False}})})
    assert "before the fresh runs were done. --budget gives" in bencher.chisel("show").stdout


@pytest.mark.timeout(900)
def test_under_torchrun_a_gain_is_found_and_no_rank_is_left(bencher, tmp_path):
    joining = f"""import os
open("{tmp_path}/ranks", "a").write(f"{{os.getpid()}} ")
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(model)
optimizer ="""
    bencher.write({"train.py": LOADING.replace("STEPS", "500").replace("optimizer =", joining)})
    command = f"{sys.executable} -m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d "
    command += "--rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 train.py"
    flags = "--device=cpu", "--only=loader_workers", "--budget=800", "--env=GLOO_SOCKET_IFNAME=lo"
    run = bencher.json("try", "-f", "train.py", *flags, command)
    assert [(one["is_kept"], one["remark"]) for one in run["fixes"]] == [(True, "identical")] and run["patch"]
    ranks = (tmp_path / "ranks").read_text().split()
    assert len(ranks) == 2 * run["trials"]["count"] and not any(is_running(int(pid)) for pid in ranks)


def test_batches_that_were_prefetched_are_not_taken_for_a_gain(bencher):
    run = tried(bencher, LOADING.replace("STEPS", "10"), "--exact")
    assert (run["patch"], run["speedup"]) == (None, None)
    assert [(one["name"], "more steps" in one["remark"]) for one in run["fixes"]] == [("loader_workers", True)]


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("import torch\nprint(torch.ones(3))\n", "no step"),
        ("import torch\nraise KeyError('gone')\n", "KeyError: 'gone'"),
    ],
)
def test_a_program_that_cannot_be_timed_is_told_why(bencher, program, words):
    run = tried(bencher, program, expect=1)
    assert words in run["error"]["message"] and (run["patch"], run["fixes"]) == (None, [])


@pytest.mark.parametrize("start", ["train.py", "-m train"])
def test_a_launcher_that_leaves_the_copy_is_stopped_before_the_program_writes(bencher, start):
    bencher.write({"train.py": LOADING.replace("STEPS", "20"), "run.sh": f"cd '{bencher.project}'\npython {start}\n"})
    run = bencher.json("try", "-f", ".", "--device", "cpu", "bash run.sh", expect=1)
    assert f"starts {bencher.project}/train.py where it is" in run["error"]["message"]
    assert not (bencher.project / "checkpoint").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-f", "train.py", "--only", "bf17"], "no fix named 'bf17'"),
        (["-f", "train.py", "--only", "bf16", "--exact"], "rules out every fix"),
        (["-f", "train.py", "--budget", "0"], "out of range"),
        (["-f", "train.py", "--device", "tpu"], "not a device"),
        (["-f", "train.py", "python /srv/train.py"], "would run where it is"),
        (["ls"], "no Python file"),
    ],
)
def test_what_cannot_work_is_refused_before_any_machine(local, flags, words):
    local.write({"train.py": "import torch\n"})
    assert words in local.chisel("try", *flags, expect=2).stderr


@pytest.mark.parametrize(
    "command",
    [
        "cd src && python train.py",
        "cd src; python train.py",
        "python prepare.py && python src/train.py",
        "bash src/run.sh",
        "cd src && ./run.sh",
        "bash by_variable.sh",
        "bash as_module.sh",
    ],
)
def test_the_script_is_found_wherever_the_command_starts_it(tmp_path, command):
    launcher = '#!/bin/sh\n# It\'s run from anywhere.\ncd "$(dirname "$0")"\npython "train.py" \\\n  --lr 1\n'
    write(tmp_path, {"prepare.py": "", "src/train.py": LOADING, "src/run.sh": launcher, "src/old.py": LOADING})
    write(tmp_path, {"by_variable.sh": "# python src/old.py\npython ${ROOT}/src/train.py\n"})
    write(tmp_path, {"as_module.sh": "python -m src.train  # not src/old.py\n"})
    request = Request(cwd=str(tmp_path), command=command, try_request=TryRequest(only=("loader_workers",)))
    (fix,) = TryFixes().program(request, select((".",), (), tmp_path, Project(tmp_path))).fixes
    assert {change["file"] for change in fix["changes"]} == {"src/train.py"}


def test_a_plug_in_adds_a_fix(tmp_path, monkeypatch):
    from chisel.optimize import fixes

    entry = {
        "own-1.dist-info/METADATA": "Name: own\nVersion: 1\n",
        "own-1.dist-info/entry_points.txt": "[chisel.fixes]\nmine = own_fix:FIX\n",
    }
    write(
        tmp_path,
        {
            **entry,
            "own_fix.py": "import chisel\nFIX = chisel.Fix('mine', 'Mine', 'eager_model', lambda file, device: [])\n",
        },
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert [fix.name for fix in fixes.chosen(())][-3:] == ["mine", "compile", "cuda_graphs"]


def test_a_detached_search_is_cancelled_with_what_it_has_measured(bencher):
    bencher.write(
        {
            "train.py": LOADING.replace("STEPS", "500").replace(
                "0.3)", "0.3 if torch.utils.data.get_worker_info() is None else 999)"
            )
        }
    )
    assert bencher.json("try", "-f", "train.py", "--device", "cpu", "--exact", "--detach")["status"] == "running"
    wait_until(lambda: list(bencher.remote.rglob("try.json")), 200)
    run = bencher.json("cancel", expect=130)
    assert (run["trials"]["is_complete"], run["patch"]) == (False, None) and run["trials"]["step_ns"] > 300e6
    assert not list(bencher.remote.glob("jobs/*/trials/workspace"))


def test_an_agent_gets_the_same_search(bencher):
    bencher.write({"train.py": LOADING.replace("STEPS", "10").replace("0.3)", "0)")})
    with serving(bencher) as agent:
        found = agent.call("try_fixes", files=["train.py"], only=["no_empty_cache"], device="cpu")
    assert (found["status"], found.get("fixes"), found.get("patch")) == ("ok", None, None)
    assert "that --only allows" in bencher.chisel("show").stdout
