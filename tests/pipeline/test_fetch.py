"""What programs wrote on a host outlives syncs and spare copies of the workspace, and `fetch` downloads it."""

import fcntl
import json
import os
import signal
from pathlib import Path

from support import wait_for, wait_until
from support.laptop import finish
from support.pasting import paste_fetch

AWKWARD = "-it's [a] $x*.pt"


def contents(document):
    return {name.partition("/artifacts/")[2]: Path(name).read_text() for name in document["files"]}


def test_a_sync_sets_outputs_aside_with_one_warning_whose_command_fetches_them(local):
    builds, results = local.folder / "builds", ("-o", local.folder / "my $results")
    local.write({"chisel.yaml": f"build: echo built >> {builds}", "results.csv": "head\n", "old.csv": "head\n"})
    local.chisel("run", "--", "sh", "-c", 'echo row >> results.csv; echo row >> old.csv; echo trained > "$0"', AWKWARD)
    local.write({AWKWARD: "mine\n"})
    (local.project / "old.csv").unlink()
    run = local.json("run", *results, "true")
    (warning,) = run["warnings"]
    assert (run["set_aside"]["folder"] in warning, run["set_aside"]["count"]) == (True, 3)
    before = {path: path.stat().st_ctime_ns for path in Path(run["workspace"]).parent.rglob("*")}
    assert contents(paste_fetch(local, warning)) == {
        "set-aside/-it's [a] $x_.pt": "trained\n",
        "set-aside/old.csv": "head\nrow\n",
        "set-aside/results.csv": "head\nrow\n",
    }
    assert {path: path.stat().st_ctime_ns for path in Path(run["workspace"]).parent.rglob("*")} == before
    assert builds.read_text() == "built\n" * 2
    assert local.json("run", "true")["warnings"] == []


def test_a_fetch_takes_a_glob_while_another_job_has_the_gpu_and_refuses_what_it_cannot_do(local):
    local.install("nvidia-smi")
    first = local.json("run", "mkdir out; echo 1 > out/a.npy; echo 2 > out/b.txt")["run_id"]
    other = local.start("run", f"echo up; {wait_for(local.folder / 'go')}")
    assert other.stdout.readline() == "up\n"
    assert contents(local.json("fetch", first, "out/*.npy")) == {"fetched/out/a.npy": "1\n"}
    for arguments, words in (
        ([], "is not collected yet"),
        ([first], "named no files"),
        ([first, "absent"], "No file matches 'absent'"),
        ([first, "../0.json"], "is not inside"),
    ):
        assert words in local.json("fetch", *arguments, expect=2)["error"]["message"]
    (local.folder / "go").touch()
    finish(other)


def test_spare_copies_of_the_project_go_and_their_outputs_stay(local):
    local.install("nvidia-smi")
    local.write({"source.txt": "the project"})
    workspace = Path(local.json("run", "-f", ".", "true")["workspace"]).parent
    with (workspace / "0.lock").open() as first_slot:
        fcntl.flock(first_slot, fcntl.LOCK_EX)
        command = f"{wait_for(local.folder / 'go')}; echo $N > result.txt"
        jobs = [local.json("run", "--detach", "-f", ".", "-e", f"N={n}", command)["run_id"] for n in range(3)]
    assert len(list(workspace.glob("*/source.txt"))) == 4
    (local.folder / "go").touch()
    for number, job in enumerate(jobs):
        assert contents(paste_fetch(local, local.chisel("attach", job).stderr)) == {"fetched/result.txt": f"{number}\n"}
    assert list(workspace.glob("*/source.txt")) == [workspace / "0/source.txt"]


def test_a_spare_copy_in_which_setup_ran_stays_whole(local):
    local.write({"source.txt": "the project"})
    workspace = Path(local.json("run", "-f", ".", "true")["workspace"]).parent
    local.write({"chisel.yaml": f"setup: ln -s $PWD {local.folder / 'installed'}"})
    with (workspace / "0.lock").open() as first_slot:
        fcntl.flock(first_slot, fcntl.LOCK_EX)
        local.chisel("run", "true")
        local.chisel("run", "true")
    assert (local.folder / "installed/source.txt").read_text() == "the project"


def test_what_a_lost_run_wrote_can_be_fetched(local):
    up = local.folder / "up"
    local.chisel("run", "--detach", f"echo 1 > model.pt; touch {up}; {wait_for(local.folder / 'go')}")
    wait_until(up.exists)
    (supervisor,) = local.remote.glob("jobs/*/supervisor.json")
    os.kill(json.loads(supervisor.read_text())["pid"], signal.SIGKILL)
    run = local.json("attach", expect=3)
    assert run["status"] == "lost"
    assert contents(local.json("fetch", run["run_id"], "*.pt")) == {"fetched/model.pt": "1\n"}


def test_a_second_fetch_keeps_the_copy_of_the_first(local):
    run = local.json("run", "echo first > model.pt")
    local.chisel("fetch", "*.pt")
    local.chisel("run", "echo second > model.pt")
    assert "model.pt.1" in local.json("fetch", run["run_id"], "model.pt")["warnings"][-1]
    fetched = {path.name: path.read_text() for path in Path(run["directory"], "artifacts/fetched").iterdir()}
    assert fetched == {"model.pt": "second\n", "model.pt.1": "first\n"}
