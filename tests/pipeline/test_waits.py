"""Stages that could hang a run, and the queue for a GPU, as a user meets them."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from support import is_running, wait_for, wait_until
from support.laptop import NVIDIA_TOOLS, finish

pytestmark = pytest.mark.slow


def test_pull_goes_round_no_loop_of_links(local):
    for name in "ab":
        (local.project / name).mkdir()
        (local.project / name / "root").symlink_to("..")
    run = local.json("run", "-f", ".", "--pull", "**/*.npy", "test -L a/root && echo 1 > r.npy")
    assert (run["artifacts"], run["warnings"]) == (["artifacts/r.npy"], [])


def test_a_cancelled_run_brings_home_what_it_wrote(local):
    process = local.start("run", "--pull", "r", "echo 1 > r; echo up; sleep 600")
    assert process.stdout.readline() == "up\n"
    assert local.json("cancel", expect=130)["artifacts"] == ["artifacts/r"]
    finish(process, expect=130)


@pytest.mark.parametrize("key", ["setup", "init"])
def test_setup_and_init_obey_the_time_limit(local, key):
    local.write({"chisel.yaml": f"{key}: sleep 600\n"})
    run = local.json("run", "--timeout", "0.2", "true", expect=1)
    assert (run["status"], run["error"]["message"]) == (
        "timed_out",
        f"{key} in chisel.yaml was stopped at its limit of 0.2 s.",
    )


def test_a_silent_init_says_that_it_is_still_running(local):
    local.write({"chisel.yaml": f"init: {wait_for(local.folder / 'go')}\n"})
    process = local.start("run", "true")
    assert any("Still running init from chisel.yaml" in line for line in process.stderr)
    (local.folder / "go").touch()
    finish(process)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the agent find a job's daemons")
def test_a_server_from_setup_can_write_during_and_after_later_jobs(local):
    turns = "; ".join(
        f"{wait_for(local.folder / f'go{turn}')}; seq 500000; echo turn {turn} >&2; touch {local.folder}/done{turn}"
        for turn in (1, 2)
    )
    local.write({"chisel.yaml": "setup: sh -e server.sh & echo $! > pid\n", "server.sh": f"{turns}; exec sleep 600"})
    first = local.chisel("run", "cat pid")
    server, log = int(first.stdout), Path(first.stderr.partition("now writes to ")[2].splitlines()[0])
    try:
        (local.folder / "go1").touch()
        wait_until((local.folder / "done1").exists)
        assert local.out(f"touch {local.folder}/go2; {wait_for(local.folder / 'done2')}") == ""
        assert is_running(server)
    finally:
        os.kill(server, signal.SIGKILL)
    kept = [log, log.with_name(log.name + ".1")]
    wait_until(lambda: any(path.exists() and path.read_text().endswith("turn 2\n") for path in kept))
    assert sum(path.stat().st_size for path in kept if path.exists()) < 2_500_000


def test_jobs_get_the_gpu_in_order_past_waiters_that_are_killed_or_cancelled(local):
    local.install("nvidia-smi")
    order = local.folder / "order"
    first = local.start("run", f"echo up; {wait_for(local.folder / 'go')}")
    assert first.stdout.readline() == "up\n"
    runs = [local.json("run", "--detach", f"echo {number} >> {order}") for number in range(6)]
    wait_until(lambda: len(list(local.remote.glob("locks/queue/[0-9]*"))) == len(runs))
    owner = local.remote / "jobs" / runs[0]["job"]["id"] / "supervisor.json"
    os.kill(json.loads(owner.read_text())["pid"], signal.SIGKILL)
    local.chisel("cancel", runs[2]["run_id"], expect=130)
    (local.folder / "go").touch()
    local.chisel("attach", runs[-1]["run_id"])
    assert order.read_text().split() == ["1", "3", "4", "5"]
    finish(first)


def test_a_missing_sudo_is_named(local):
    local.install(*NVIDIA_TOOLS)
    error = local.json("profile", "--ncu", "--sudo", "true", expect=3)["error"]
    assert error["message"] == "--sudo needs sudo, which was not found on local."
    assert error["hint"].startswith("Leave out --sudo")
    assert "Counters are missing: --sudo needs sudo" in " ".join(local.json("profile", "--sudo", "true")["warnings"])
