"""Each stage of a job ends when it is told to, and a fault in one does not lose what the others made."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("a target needs Linux or macOS", allow_module_level=True)

from chisel.pipeline import failures, plan
from chisel_agent import server_log

# A supervisor takes over its process's signals and children, so each has a process of its own.
_SCRIPT = """
import errno, json, os, sys, threading, time
from chisel_agent import disk, runner, supervisor
from chisel_agent.files import caches, pull, pull_patterns
from chisel_agent.launchers import relay
from chisel_agent.jobs import Job

def hang(*_):
    threading.Event().wait()

def cancel_and_hang(*_):
    job.cancel()
    hang()

def crash(*_):
    raise RecursionError("too deep")

spec = json.loads(sys.argv[1])
job, tree = Job(os.path.abspath("root"), "job"), os.path.abspath("tree")
job.claim()
work = lambda: job.finish(supervisor.Supervisor(job, spec, tree, {"gpus": [], "tool_folders": []}).run())
exec(sys.argv[2])
job.supervise(work, with_locks=True)
while (result := job.result()) is None:
    time.sleep(0.01)
print(json.dumps(result))
"""


def step(kind, script, **more):
    return {"name": kind, "kind": kind, "argv": ["sh", "-c", script], **more}


def supervised(steps, preparation, **more):
    spec = {"id": "job", "cwd": "", "steps": steps, "gpus": 1, "is_scheduled": False, "env": {}, "path": [], "pull": []}
    command = [
        sys.executable,
        "-c",
        _SCRIPT,
        json.dumps({**spec, "python": None, "nodes": [], **more}),
        textwrap.dedent(preparation),
    ]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_a_bug_in_a_step_is_reported_and_the_files_still_come_home():
    steps = [step("build", "echo 1 > r"), step("program", "true")]
    result = supervised(steps, "supervisor.Standby = crash", pull=["r"])
    assert "(RecursionError: too deep)" in result["failure"]
    assert (result["pulled"], [one["name"] for one in result["steps"]]) == (["r"], ["build"])


def test_a_full_disk_leaves_the_files_where_they_are_and_says_so():
    preparation = """
        def fill(*_):
            raise OSError(errno.ENOSPC, "No space left on device")
        job.log = fill
    """
    result = supervised([step("program", "echo half > r; echo output")], preparation, pull=["r"])
    assert (result["artifacts"], "No space left" in result["failure"]) == ([], True)
    assert result["warnings"][0].endswith(f"still in {os.path.abspath('tree')}.")


def test_a_bug_outside_the_steps_is_reported_too():
    assert "(RecursionError: too deep)" in supervised([], "work = crash")["failure"]


def test_a_pull_that_finds_nothing_in_time_times_the_run_out():
    result = supervised(
        [step("program", "true")],
        "pull_patterns.Search.run, pull._SHORTEST_LIMIT_S, pull.wait_limits.STALL_S = hang, 0, 0.01",
        pull=["**"],
    )
    status, failure = failures.of_preparation(result["steps"][-1], "", None)
    assert (status, failure.message.startswith("--pull was stopped at its limit")) == ("timed_out", True)


def test_a_cancel_that_cuts_the_pull_short_cancels_the_run():
    preparation = "pull_patterns.Search.run, pull._SEARCH_GRACE_S = cancel_and_hang, 0"
    assert supervised([step("program", "true")], preparation, pull=["**"])["cancelled"]


def test_a_cancel_ends_the_check_of_the_build_cache():
    result = supervised([step("build", "true", cache={"output": "a"})], "caches.Build = cancel_and_hang")
    assert (result["cancelled"], result["steps"][0]["stopped"]) == (True, "cancelled")


@pytest.mark.parametrize("preparation", ["caches.Build = crash", "caches.Build, supervisor._CACHE_CHECK_S = hang, 0"])
def test_a_build_goes_on_without_a_cache_that_cannot_be_checked(preparation):
    result = supervised([step("build", "echo 1 > bin/a", cache={"output": "bin/a"})], preparation)
    assert (result["steps"][0]["exit_code"], Path("tree/bin/a").read_text()) == (0, "1\n")


@pytest.mark.parametrize(("reason", "grace"), [("deadline", "_EXPORT_GRACE_S"), ("cost", "_CAPPED_EXPORT_GRACE_S")])
def test_an_export_that_hangs_after_a_stop_is_ended(reason, grace):
    export = step("export", "exec sleep 600", needs_file=os.getcwd())
    result = supervised([export], f"runner.{grace}, job.stop_reason = 0.01, {reason!r}")
    assert (result["cancelled"], result["steps"][0]["stopped"]) == (True, "cancelled")


def test_a_step_that_never_reads_its_input_keeps_its_limit():
    steps = [step("build", "wc -c > count"), step("program", "exec sleep 600", timeout_s=0.01)]
    result = supervised(steps, "for step in spec['steps']: step['stdin'] = 'x' * 3_000_000")
    assert (int(Path("tree/count").read_text()), result["steps"][1]["stopped"]) == (3_000_000, "timed_out")


def test_the_wait_for_another_runs_setup_has_the_steps_limit():
    setup = step("setup", "true", once="marker", timeout_s=0.01)
    result = supervised([setup, step("program", "true")], "disk.try_lock(f'{job.locks}/' + disk.key_of('marker'))")
    (outcome,) = result["steps"]
    assert "while it waited for another run's set-up" in failures.timed_out(outcome).message


def test_a_launcher_that_ignores_every_request_to_stop_is_killed():
    preparation = """
        relay._STOPPING_S = relay._TERMINATING_S = 0
        spec["launcher"] = ["sh", "-c", f"trap '' TERM; touch {job.path('cancel')}; exec sleep 600"]
        work = lambda: job.finish(relay.Relay(job, spec, tree).run())
    """
    assert supervised([], preparation, parts=[])["cancelled"]


@pytest.mark.parametrize(
    ("kind", "own_s", "limits_s"),
    [
        ("setup", None, [None, 5, 5, 5000]),
        ("init", None, [None, 5, 5, 5000]),
        ("environment", None, [None, 600, 3600, 5000]),
        ("build", None, [None, 600, 3600, 5000]),
        ("export", 1800, [1800, 600, 600, 5000]),
    ],
)
def test_each_kind_of_step_gets_a_limit_from_timeout(kind, own_s, limits_s):
    cases = [(None, None), (5, None), (5, 3600), (5000, 3600)]
    assert [plan._limit_s({"kind": kind, "timeout_s": own_s}, *case) for case in cases] == limits_s


@pytest.mark.parametrize("folder", [".", "absent"])
def test_a_servers_output_is_always_read_and_only_its_end_is_kept(tmp_path, folder):
    (tmp_path / "output").write_bytes(b"x" * 5 * server_log.MOST_BYTES + b"last")
    with (tmp_path / "output").open("rb", buffering=0) as output:
        server_log.keep(output.fileno(), f"{folder}/log")
        assert output.read() == b""
    sizes = [path.stat().st_size for path in sorted(tmp_path.glob("log*"))]
    assert sizes == ([4, server_log.MOST_BYTES] if folder == "." else [])
