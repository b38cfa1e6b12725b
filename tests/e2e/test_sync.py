"""What lands on the target, and what has to move."""

import os
import shutil
import subprocess

import pytest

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


def test_a_quick_edit_of_the_same_size_beats_pythons_bytecode(local):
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
