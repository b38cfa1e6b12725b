"""What lands on the target, and what has to move."""

import contextlib
import fcntl
import mmap
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from chisel.remote.link import bootstrap
from chisel.remote.sync import manifest
from chisel_agent import disk, protocol
from support import wait_until

TREE = "import os; print(*sorted(os.path.join(d, n)[2:] for d, _, names in os.walk('.') for n in names))"


def tree(laptop, *paths):
    return laptop.out(*(word for path in paths for word in ("-f", path)), "--", "python3", "-c", TREE).split()


def test_files_and_folders_land_under_their_own_names(local):
    local.write({"src/deep/a.txt": "", "src/b.txt": "", "top.txt": ""})
    assert tree(local, "src/deep/a.txt") == ["a.txt"]
    assert tree(local, "src/deep") == tree(local, "src/deep/") == ["deep/a.txt"]
    assert tree(local, ".") == tree(local, "./") == ["src/b.txt", "src/deep/a.txt", "top.txt"]
    assert tree(local, local.project / "src", "top.txt") == ["src/b.txt", "src/deep/a.txt", "top.txt"]


def test_only_changed_content_moves(local):
    local.write({f"src/{number}.txt": f"file {number}" for number in range(20)} | {"big.bin": os.urandom(2 << 20)})

    def sent(*files):
        return local.json("run", *(word for name in files for word in ("-f", name)), "true")["sync"]["sent_files"]

    assert (sent("src", "big.bin"), sent("src", "big.bin")) == (21, 0)
    local.write({"src/3.txt": "edited", "src/4.txt": "file 4"})
    (local.project / "src/5.txt").rename(local.project / "src/renamed.txt")
    (local.project / "src/6.txt").chmod(0o700)
    assert (sent("src"), sent("src", "big.bin")) == (1, 0)
    for cached in (local.folder / "cache").glob("*.json"):
        cached.write_text("damaged")
    assert sent("src", "big.bin") == 0


def test_a_file_that_the_program_changed_is_put_back_and_its_outputs_stay(local):
    local.write({"a.txt": "mine", "b.txt": "also"})
    local.chisel("run", "-f", ".", "printf ours > a.txt; rm b.txt; echo kept > output")
    assert local.out("-f", ".", "cat a.txt b.txt output") == "minealsokept\n"


@pytest.mark.parametrize("prefix", ["", "bytecode"])
def test_a_quick_edit_of_the_same_size_beats_pythons_bytecode(local, prefix):
    local.env.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=prefix and str(local.folder / prefix))
    for value in range(4):
        local.write({"main.py": "import helper; print(helper.VALUE)", "helper.py": f"VALUE = {value}"})
        os.utime(local.project / "helper.py", (1e9, 1e9))
        assert local.out("-f", "main.py") == f"{value}\n"


def test_scripts_become_executable_and_crlf_is_warned_of(local):
    local.write({"go.sh": "#!/bin/sh\necho went\n", "dos.sh": "#!/bin/sh\r\necho went\r\n"})
    assert local.out("-f", "go.sh", "./go.sh") == "went\n"
    assert any(
        "CRLF" in warning and "dos.sh" in warning for warning in local.json("run", "-f", "dos.sh", expect=1)["warnings"]
    )


def test_a_failed_run_mentions_what_was_left_out(local):
    local.write({".gitignore": "*.npy\n", ".env": "KEY=1", "weights.npy": "", **{f"{n}.npy": "" for n in range(9)}})
    assert local.json("run", "-f", ".", "true")["warnings"] == []
    (warning,) = local.json("run", "-f", ".", "cat weights.npy", expect=1)["warnings"]
    assert warning.startswith("Left out of the sync: weights.npy, .env")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_does_not_see_results(local):
    subprocess.run(["git", "init", "-q"], cwd=local.project, check=True)
    local.chisel("run", "true")
    assert subprocess.run(["git", "status", "--porcelain"], cwd=local.project, capture_output=True).stdout == b""


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("make")), reason="needs CMake and make")
def test_a_second_cmake_build_compiles_nothing_and_an_edit_always_rebuilds(local):
    project = "cmake_minimum_required(VERSION 3.16)\nproject(p C)\nadd_executable(app main.c other.c)\n"
    local.write({"CMakeLists.txt": project, "main.c": "int other(); int main() { return other(); }"})
    local.write({"other.c": "int other() { return 0; }"})
    command = ("run", "-f", ".", "--build", "cmake -B build && cmake --build build", "build/app")
    assert local.chisel(*command).stderr.count("Building C object") == 2
    assert local.chisel(*command).stderr.count("Building C object") == 0
    local.write({"other.c": "int other() { return 3; }"})
    os.utime(local.project / "other.c", (1e9, 1e9))  # as after `git stash pop` of an old copy, or a slow clock
    result = local.chisel(*command, expect=1)
    assert (result.stderr.count("Building C object"), "code 3" in result.stderr) == (1, True)
    local.write({"other.c": "\nint other() { return nonsense; }"})
    assert local.json(*command, expect=1)["error"]["message"].startswith("The build failed: other.c:2:")


needs_make = pytest.mark.skipif(not shutil.which("make"), reason="needs make")
COPYING = "made: k.cu\n\t@echo making >&2; cat k.cu > made\n"


def make(laptop, *more):
    result = laptop.chisel("run", "-f", ".", "--build", "make -s", *more, "cat made")
    return result.stdout, "making" in result.stderr


@needs_make
def test_a_link_that_points_elsewhere_rebuilds(local):
    local.write({"Makefile": COPYING, "one": "1", "two": "2"})
    for name, content in (("one", "1"), ("two", "2")):
        (local.project / "k.cu").unlink(missing_ok=True)
        (local.project / "k.cu").symlink_to(name)
        assert make(local) == (content, True)


@needs_make
def test_a_run_without_files_costs_no_rebuild_and_new_cflags_do(local):
    local.write({"Makefile": COPYING, "k.cu": "1"})
    assert make(local) == ("1", True)
    assert local.out("ls") == "made\n"
    assert make(local) == ("1", False)
    local.chisel("run", "true")
    local.write({"k.cu": "2"})
    assert make(local) == ("2", True)
    assert [make(local, "--cflags=-DTILE=8")[1] for _ in range(2)] == [True, False]


def test_outputs_in_the_way_of_a_new_file_are_set_aside(local):
    local.chisel("run", "mkdir data; echo precious > data/checkpoint")
    local.write({"data": "now a file"})
    (warning,) = local.json("run", "-f", ".", "test -f data")["warnings"]
    (kept,) = local.remote.rglob("checkpoint")
    assert (kept.read_text(), f"{kept.parent.parent}: data/checkpoint" in warning) == ("precious\n", True)


def test_a_large_file_that_changed_without_a_new_date_goes_as_it_is(local):
    local.write({"weights": bytes(protocol.WIDE_BYTES)})
    with (local.project / "weights").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:3] = b"old"  # only a page's first write moves the date
        time.sleep(manifest.SETTLED_NS / 1e9)
        assert local.out("-f", "weights", "head -c 3 weights") == "old"
        mapped[:3] = b"new"
        shutil.rmtree(local.remote / "workspaces")
        assert local.out("-f", "weights", "head -c 3 weights") == "new"


def test_a_file_that_never_stops_growing_goes_as_it_is(local):
    local.write({"train.log": ""})
    script = "import time\nwhile True: print(time.time(), flush=True); time.sleep(0.001)"
    with (
        (local.project / "train.log").open("w") as log,
        subprocess.Popen([sys.executable, "-c", script], stdout=log) as writer,
    ):
        try:
            assert local.json("run", "-f", ".", "test -f train.log")["status"] == "ok"
        finally:
            writer.kill()


def test_a_results_root_with_the_users_files_in_it_is_still_sent(local):
    local.write({"bench/b.txt": "b"})
    assert [local.out("-f", ".", "-o", "bench", "ls bench") for _ in range(2)] == ["b.txt\n"] * 2


@contextlib.contextmanager
def silent_agent(laptop, workspace):
    command = bootstrap.Hello(str(laptop.remote), workspace.name).local_command()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        try:
            agent.stdin.write(protocol.encode({"type": "ping"}, b""))
            agent.stdin.flush()
            assert [agent.stdout.readline() for _ in range(2)][1].endswith(b" ready\n")
            assert protocol.decode(agent.stdout.read)[0] == {"type": "pong"}
            yield agent
        finally:
            agent.kill()


@pytest.fixture
def workspace(local):
    first = Path(local.out("pwd").strip())
    wait_until(lambda: not list(local.remote.glob("jobs/*/*.json")))
    return first.parent


@pytest.mark.parametrize(("is_suspended", "slot"), [(False, "0"), (True, "1")])
def test_an_agent_whose_request_never_comes_holds_no_run_up(local, workspace, is_suspended, slot):
    with silent_agent(local, workspace) as agent:
        agent.send_signal(signal.SIGSTOP if is_suspended else 0)
        assert Path(local.out("pwd").strip()) == workspace / slot


def test_an_agent_that_finds_the_first_slot_busy_keeps_no_turn(local, workspace):
    with (workspace / "0.lock").open() as slot:
        fcntl.flock(slot, fcntl.LOCK_EX)
        with silent_agent(local, workspace):
            turn = disk.try_lock(str(workspace / "claim.lock"))
    assert turn is not None
    os.close(turn)
