"""A job's life on the target: arguments, output, limits, queues, detaching and results."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from support import is_running, wait_for, wait_until
from support.laptop import finish

ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the agent find a job's daemons")


def test_words_arrive_byte_for_byte(local):
    words = [
        "-opt",
        "('advanced', {'par-tile': (32, 4, 4)})",
        "a path/with spaces",
        "$HOME `id` ; *",
        "",
        "--json",
        "é\n",
    ]
    assert json.loads(local.out("--", "python3", "-c", ECHO, *words)) == words


def test_a_string_is_read_by_one_shell_once(local):
    assert local.out("-e", "X=$(echo twice)", "printf '%s|' \"$X\" '$X' $((1 + 1))") == "$(echo twice)|$X|2|"


def test_a_failed_program_keeps_its_logs_exit_code_and_files(local):
    run = local.json(
        "run", "--pull", "*.txt", "echo partial > a.txt; echo out; echo why > /dev/stderr; exit 42", expect=1
    )
    assert (run["status"], run["exit_code"]) == ("program_failed", 42)
    assert run["error"]["message"] == "The program exited with code 42. why"
    folder = Path(run["directory"])
    assert [(folder / name).read_text() for name in ("stdout.log", "stderr.log", "artifacts/a.txt")] == [
        "out\n",
        "why\n",
        "partial\n",
    ]


def test_a_crash_and_a_missing_program_are_named(local):
    assert "SIGSEGV" in local.json("run", "kill -SEGV $$", expect=1)["error"]["message"]
    run = local.json("run", "--", "./absent", expect=1)
    assert (run["exit_code"], "./absent" in run["error"]["message"]) == (127, True)


def test_output_streams_before_the_program_ends(local):
    local.write(
        {
            "slow.py": f"import os, time\nprint('early')\nwhile not os.path.exists({str(local.folder / 'go')!r}): time.sleep(0.02)"
        }
    )
    process = local.start("run", "slow.py")
    assert process.stdout.readline() == "early\n"
    (local.folder / "go").touch()
    finish(process)


@needs_proc
def test_a_time_limit_ends_even_a_deaf_program(local):
    run = local.json("run", "--timeout", "0.5", "trap '' INT TERM; sleep 600 & echo $! $$; wait", expect=1)
    assert (run["status"], run["exit_code"]) == ("timed_out", None)
    assert not any(is_running(pid) for pid in Path(run["directory"], "stdout.log").read_text().split())


def test_what_a_program_leaves_running_is_stopped(local):
    pid = int(local.out("sleep 600 & echo $!"))
    assert wait_until(lambda: not is_running(pid))


def test_a_detached_run_is_collected_later_and_once(local):
    started = local.json(
        "run", "--detach", "--pull", "r", f"{wait_for(local.folder / 'go')}; echo late | tail -1 > r; cat r"
    )
    assert started["status"] == local.json("show")["status"] == "running"
    (local.folder / "go").touch()
    assert local.chisel("attach", started["run_id"]).stdout == "late\n"
    assert local.chisel("attach").stdout == ""
    assert local.json("cancel")["artifacts"] == ["artifacts/r"]


def test_cancel_from_another_terminal_ends_the_attached_one(local):
    process = local.start("run", "echo up; sleep 600")
    assert process.stdout.readline() == "up\n"
    assert local.json("cancel", expect=130)["status"] == "cancelled"
    finish(process, expect=130)
    assert next(local.project.glob("chisel-results/*/stdout.log")).read_text() == "up\n"


def test_a_cancel_that_comes_too_late_keeps_the_result(local):
    local.json("run", "--detach", "echo done")
    wait_until(lambda: list(local.remote.glob("jobs/*/result.json")))
    assert local.json("cancel")["status"] == "ok"


def test_a_killed_supervisor_makes_a_lost_run_with_its_output(local):
    process = local.start("run", "echo $$ $PPID; exec sleep 600")
    program, supervisor = map(int, process.stdout.readline().split())
    wait_until(lambda: list(local.remote.glob("jobs/*/step.json")))
    os.kill(supervisor, signal.SIGKILL)
    assert "lost" in finish(process, expect=3).stderr
    assert wait_until(lambda: not is_running(program))


def test_doctor_says_that_its_test_kernel_waits_for_another_run(local):
    local.install("nvidia-smi", "nsys")
    busy = local.start("run", f"echo up; {wait_for(local.folder / 'go')}")
    assert busy.stdout.readline() == "up\n"
    doctor = local.start("doctor")
    assert any("Queued" in line for line in doctor.stderr)
    (local.folder / "go").touch()
    finish(busy), finish(doctor, expect=3)


def test_jobs_queue_for_a_gpu_and_each_keeps_its_own_files(local):
    local.install("nvidia-smi", gpus=2)
    local.write({"v.txt": "first"})
    gpu0, gpu1 = ("-f", "v.txt", "-e", "CUDA_VISIBLE_DEVICES=0"), ("-f", "v.txt", "-e", "CUDA_VISIBLE_DEVICES=1")
    first = local.start("run", *gpu0, f"echo up; {wait_for(local.folder / 'go')}; cat v.txt")
    assert first.stdout.readline() == "up\n"
    local.write({"v.txt": "second"})
    second = local.start("run", *gpu0, "cat v.txt")
    assert "Queued" in second.stderr.readline()
    local.write({"v.txt": "third"})
    third = local.chisel("run", *gpu1, "cat v.txt")
    assert (third.stdout, "a spare copy" in third.stderr) == ("third", True)
    local.json("run", "--detach", *gpu0, "echo never")
    cancelled = local.chisel("cancel", expect=130)
    assert cancelled.stdout == "" and "stopped: The run was cancelled." in cancelled.stderr
    (local.folder / "go").touch()
    assert (finish(first).stdout, finish(second).stdout) == ("first", "second")


def test_pull_takes_only_what_this_run_wrote(local):
    local.chisel("run", "mkdir out; echo old > out/old.npy")
    run = local.json("run", "--pull", "out/*.npy", "--pull", "nothing*", "echo new > out/new.npy")
    assert run["artifacts"] == ["artifacts/out/new.npy"]
    assert ["old.npy" in run["warnings"][0], "matched no file" in run["warnings"][1]] == [True, True]


@needs_proc
def test_pulled_names_are_safe_on_windows_and_none_is_lost(local):
    names = ["a:b.txt", "a_b.txt", "NUL.txt", "Read.txt", "read.txt", "..\\up.txt", "dot."]
    script = "import sys\nfor name in sys.argv[1:]: open('d/' + name, 'w').write(name)"
    run = local.json("run", "--pull", "d", "--build", "mkdir d", "--", "python3", "-c", script, *names)
    assert sorted(Path(run["directory"], path).read_text() for path in run["artifacts"]) == sorted(names)
    assert len({path.lower() for path in run["artifacts"]}) == len(names)
    assert not any(set(path) & set(":\\") or "/NUL" in path or path.endswith(".") for path in run["artifacts"])


def test_results_in_the_working_directory_touch_nothing(local):
    mine = {"stdout.log": "mine", "run.json": "mine", ".gitignore": "mine", "artifacts/x": "mine"}
    local.write(mine)
    for _ in range(2):
        listing = local.out("-o", ".", "-f", ".", "--pull", "stdout.log", "echo theirs > stdout.log; ls")
    assert listing.split() == ["artifacts", "run.json", "stdout.log"]
    assert {name: (local.project / name).read_text() for name in mine} == mine


def test_variables_reach_the_program_and_no_disk(local):
    local.env.update(FROM_HERE="canary-1f0e", CHISEL_DO_TOKEN="dop_v1_canary")
    assert (
        local.out("-e", "GIVEN=canary-9b2c", "-e", "FROM_HERE", 'echo ${#GIVEN} ${#FROM_HERE} "[$CHISEL_DO_TOKEN]"')
        == "11 11 []\n"
    )
    local.json("run", "--detach", "-e", "GIVEN=canary-9b2c", "true")
    wait_until(lambda: list(local.remote.glob("jobs/*/result.json")))
    assert not [path for path in local.folder.rglob("*") if path.is_file() and b"canary-" in path.read_bytes()]
    assert "GIVEN is not set" in local.json("rerun", expect=2)["error"]["message"]
    assert local.json("rerun", "-e", "GIVEN=again")["status"] == "ok"


def test_the_job_has_a_temporary_folder_of_its_own(local, tmp_path_factory):
    local.host["remote_dir"] = remote = str(tmp_path_factory.mktemp("r"))
    if len(remote) > 58:
        pytest.skip("this machine's temporary folder is too deep for a socket's path")
    folder = Path(local.out("touch $TMPDIR/x; echo $TMPDIR").strip())
    assert folder.is_relative_to(remote)
    assert not folder.exists()


def test_a_project_file_gives_defaults_setup_init_and_the_subdirectory(local):
    settings = f"""
setup: echo ran >> {local.folder}/setups
init: source env.sh
build:
  - echo "built with $FLAVOUR" > made
  - test -s made
env: {{LEVEL: 010}}
command: cat made top.txt
"""
    local.write(
        {"chisel.yaml": settings, "env.sh": "export FLAVOUR=mint", "top.txt": "top\n", "sub/here.txt": "here\n"}
    )
    assert local.out(cwd=local.project / "sub") == "built with mint\ntop\n"
    assert (
        local.out("cat here.txt ../top.txt; echo $FLAVOUR $LEVEL", cwd=local.project / "sub") == "here\ntop\nmint 010\n"
    )
    assert (local.folder / "setups").read_text() == "ran\n"
    assert len(local.json("history", cwd=local.project / "sub")["runs"]) == 2
    local.write({"env.sh": "echo no such module >&2; false"})
    run = local.json("run", "true", expect=1)
    assert (run["status"], run["error"]["message"]) == (
        "build_failed",
        "init in chisel.yaml exited with code 1. no such module",
    )


def test_a_failed_setup_is_tried_again(local):
    local.write({"chisel.yaml": f"setup: test -e {local.folder}/ready\n"})
    assert local.json("run", "true", expect=1)["status"] == "build_failed"
    (local.folder / "ready").touch()
    assert local.json("run", "true")["status"] == "ok"


@pytest.mark.parametrize("key", ["setup", "init", "build"])
def test_a_failing_line_stops_a_script_of_several(local, key):
    local.write({"chisel.yaml": f"{key}: |\n  false\n  true\n"})
    assert local.json("run", "true", expect=1)["status"] == "build_failed"


def test_a_sourced_file_may_have_failing_lines(local):
    local.write({"chisel.yaml": "init: . ./env.sh\n", "env.sh": "grep -q x /dev/null\nexport A=1\n"})
    assert local.out("echo $A") == "1\n"


@needs_proc
def test_what_init_starts_ends_with_the_job_and_what_setup_starts_stays(local):
    local.write(
        {
            "chisel.yaml": "".join(
                f"{key}: sleep 30 >/dev/null 2>&1 & echo $! > {key}.pid\n" for key in ("setup", "init")
            )
        }
    )
    server, helper = map(int, local.out("kill -0 $(cat init.pid) && cat setup.pid init.pid").split())
    assert wait_until(lambda: not is_running(helper))
    assert is_running(server)
    os.kill(server, signal.SIGKILL)


def test_a_job_of_a_host_that_no_longer_exists_is_lost(local):
    run = local.json("run", "--detach", "true")
    result = wait_until(lambda: next(local.remote.glob("jobs/*/result.json"), None))
    owner = result.with_name("supervisor.json")
    owner.write_text(json.dumps({**json.loads(owner.read_text()), "host": "an earlier container"}))
    os.utime(owner, (1e9, 1e9))
    result.unlink()
    assert local.json("cancel", run["run_id"], expect=3)["status"] == "lost"


def test_cancel_names_the_runs_that_are_still_going(local):
    going = local.json("run", "--detach", "sleep 600")
    local.chisel("run", "true")
    assert going["run_id"] in local.chisel("cancel").stderr


def test_many_first_runs_at_once_all_get_their_files(local):
    local.write({"data": os.urandom(3_000_000)})
    local.chisel("run", "true")
    processes = [local.start("run", "-f", "data", f"wc -c < data; echo {number}") for number in range(8)]
    assert [finish(process).stdout.split() for process in processes] == [["3000000", str(n)] for n in range(8)]
