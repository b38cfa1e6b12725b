"""Which files a job is said to have left on its target, the words for them, and which a fetch takes."""

import os
import sys
from dataclasses import replace

import pytest

from chisel.model import units
from chisel.model.codec import epoch
from chisel.model.run import Rented, Run, TargetFile, TargetFiles
from chisel.pipeline import target_files
from support import wait_until, write

if sys.platform == "win32":
    pytest.skip("the workspace is the target's side", allow_module_level=True)

from chisel_agent import disk
from chisel_agent.files import caches, fetch, left_on_target
from chisel_agent.jobs import Job


@pytest.fixture
def tree(tmp_path):
    """With links that loop, and a FIFO."""
    made = tmp_path / "workspace/0"
    write(made, {"a/built.bin": "by the build", "sent.csv": "sent", "locked.csv": "sent"})
    (made / "a/root").symlink_to("..")
    (made / "a/self.h").symlink_to("self.h")
    os.mkfifo(made / "pipe.h")
    (made / "to-pipe.h").symlink_to("pipe.h")
    return made


@pytest.fixture
def job(tmp_path, tree):
    """Its program has just begun."""
    made = Job(str(tmp_path / "root"), "job")
    made.claim()

    def tick():
        disk.touch(made.path("program-began"))
        return os.stat(made.path("program-began")).st_ctime_ns

    first = tick()
    wait_until(lambda: tick() > first, pause_s=0.001)
    return made


def test_only_the_programs_results_that_were_not_pulled_are_named(tree, job):
    tools = ["__pycache__/m.pyc", "k.o", "own.nsys-rep", ".chisel/bin/k", ".pytest_cache/v", "b/CMakeFiles/log"]
    write(tree, dict.fromkeys([*tools, "sub/home.npy", "sub/nsys.sqlite"], "x" * 500))
    write(tree, {"sub/model.pt": "x" * 100, "sent.csv": "sent, and more", "app": b"\x7fELF", "empty": ""})
    for name in ("app", "locked.csv"):
        (tree / name).chmod(0o555)
    result = {"pulled": ["home.npy", "pulled/nsys.sqlite"]}
    left_on_target.report_not_pulled(job, str(tree), "sub", dict.fromkeys(["sent.csv", "locked.csv"], ""), result)
    found = TargetFiles.from_json(result["not_pulled"])
    assert found.largest == [TargetFile("sub/model.pt", 100), TargetFile("sent.csv", 14)]
    assert (found.count, found.size_bytes, found.is_whole) == (2, 114, True)


def test_the_search_for_them_is_bounded(tree, job, monkeypatch):
    monkeypatch.setattr(left_on_target, "MOST_VISITED", 20)
    write(tree, {f"{number}.pt": "x" for number in range(50)})
    result = {}
    left_on_target.report_not_pulled(job, str(tree), ".", {}, result)
    assert (result["not_pulled"]["count"] <= 20, result["not_pulled"]["is_whole"]) == (True, False)


def test_the_build_cache_passes_over_loops_and_fifos(tmp_path, tree):
    step = {"argv": ["nvcc"], "cache": {"key": "k", "output": ".chisel/bin/k", "watch": [".", "pipe.h", "a/root"]}}

    def build():
        return caches.Build(str(tmp_path / "root"), step, str(tree), str(tree), {})

    first = build()
    assert not first.restore()
    write(tree, {".chisel/bin/k": "program"})
    first.keep()
    (tree / ".chisel/bin/k").unlink()
    assert build().restore()


@pytest.mark.parametrize(
    ("pattern", "taken"),
    [
        ("**/*.pt", ["out/deep/b.pt", "top.pt", "we[i]rd *.pt"]),
        ("./out/", ["out/deep/b.pt"]),
        ("we[i]rd *.pt", ["we[i]rd *.pt"]),
        ("*.h", []),
    ],
)
def test_a_fetch_takes_globs_folders_and_exact_names(tmp_path, tree, pattern, taken):
    write(tree, dict.fromkeys(["out/deep/b.pt", "top.pt", "we[i]rd *.pt"], "x"))
    order = {"tree": str(tree), "set_aside": None, "listing": None, "patterns": [pattern]}
    result = fetch.gather(order, str(tmp_path / "copies"))
    top = tmp_path / "copies/fetched"
    assert sorted(os.path.relpath(path, top) for path in disk.files_under(str(top))) == taken
    assert result == {"warnings": [] if taken else [f"No file matches {pattern!r}."]}


def test_a_fetch_says_what_has_changed_or_gone_since_the_run(tmp_path, tree, job):
    write(tree, dict.fromkeys(["changed.pt", "gone.pt", "kept.pt"], "x"))
    result = {}
    left_on_target.report_not_pulled(job, str(tree), ".", {}, result)
    os.utime(tree / "changed.pt", (4e9, 4e9))
    (tree / "gone.pt").unlink()
    order = {"tree": str(tree), "set_aside": None, "listing": result["not_pulled"]["listing"], "patterns": []}
    fetched = fetch.gather(order, str(tmp_path / "copies"))
    assert sorted(os.listdir(tmp_path / "copies/fetched")) == ["changed.pt", "kept.pt"]
    assert fetched["warnings"] == ["Some files were written after that run (1 in all), such as changed.pt."]
    assert fetched["failure"].startswith(f"1 of 3 files could not be copied, such as {tree}/gone.pt")


def test_a_droplet_that_others_still_use_keeps_them_until_its_deadline_at_most(tmp_path):
    deadline = "2030-01-01T12:00:00+00:00"
    files = TargetFiles("/w/0", 5, 5000, [TargetFile(name, 1000) for name in "abcde"])
    run = Run(run_id="id", directory=tmp_path / "chisel-results/id", kind="run", started_at="", not_pulled=files)
    run.droplet = Rented("chisel-h100-1", 1, "size", None, 1.0, deadline, deadline)
    line = target_files.droplet_line(run)
    assert f"and 2 more, {units.size(5000)} in all." in line
    assert line.endswith(f"by {units.moment(epoch(deadline))} at the latest. `chisel fetch id` downloads them.")
    assert target_files.droplet_line(replace(run, not_pulled=None)) is None
