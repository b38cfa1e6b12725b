"""--pull on the target: what it matches, what it skips, and how it stops."""

import errno
import glob
import hashlib
import os
import random
import sys
import threading
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("a target needs Linux or macOS", allow_module_level=True)

from chisel_agent import disk, jobs, wait_limits
from chisel_agent.files import artifacts, pull, pull_patterns
from chisel_agent.jobs import Job
from chisel_agent.protocol import MOST_FOLDERS_DEEP
from support import write


@pytest.fixture
def job(tmp_path):
    made = Job(str(tmp_path / "root"), "job")
    made.claim()
    return made


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    return tmp_path / "tree"


@pytest.fixture
def release():
    """What a call that never returns waits for. It is set once the test is over."""
    event = threading.Event()
    yield event
    event.set()


def pulled(job, tree, *patterns):
    result = pull.Pull(job, list(patterns), str(tree), None).run(0)
    on_disk = sorted(os.path.relpath(path, job.artifacts) for path in disk.files_under(job.artifacts))
    assert result["pulled"] == on_disk
    return result["pulled"], " ".join(result["warnings"])


def test_without_links_a_pattern_means_what_it_does_to_glob(tree):
    generator, names = random.Random(1), ["a", "b", ".h", "[x]"]
    for _ in range(60):
        folders = generator.choices(names, k=generator.randrange(4))
        write(tree, {"/".join([*folders, generator.choice(["r.npy", ".r.npy", "s.txt"])]): ""})
    parts = ["*", "**", "a", ".h", ".*", "?", "[ab]", "[[]x]", "*.npy", "r.npy", "."]
    for _ in range(300):
        pattern = "/".join(generator.choices(parts, k=generator.randint(1, 3))) + generator.choice(["", "", "/"])
        found = glob.glob(os.path.join(glob.escape(str(tree)), pattern), recursive=True)
        expected = {os.path.relpath(path, tree) for match in found for path in disk.files_under(match)}
        search = pull_patterns.Search(str(tree), [pattern])
        search.run()
        assert {match.name for match in search.matches[pattern]} == expected, pattern


@pytest.mark.parametrize("pattern", ["**/*.npy", "**", "*", "."])
def test_loops_of_links_are_not_followed(job, tree, pattern):
    write(tree, {"r.npy": "1", "../beside.npy": "2"})
    for name, target in {"a/root": "..", "b/root": "..", "a/b": "../b", "b/a": "../a", "up": "..", "me": "me"}.items():
        (tree / name).parent.mkdir(exist_ok=True)
        (tree / name).symlink_to(target)
    assert pulled(job, tree, pattern)[0] == ["r.npy"]


def test_a_link_to_the_root_is_named_and_not_followed(job, tree):
    (tree / "top").symlink_to("/")
    assert pulled(job, tree, "*/absent-*")[1].startswith("--pull skipped top (a link up to /,")


@pytest.mark.parametrize("pattern", ["out/*", "out", "**/*.npy", "o*/r.npy"])
def test_a_link_to_scratch_is_followed(job, tree, tmp_path, pattern):
    write(tmp_path, {"scratch/r.npy": "1"})
    (tree / "out").symlink_to(tmp_path / "scratch")
    assert pulled(job, tree, pattern) == (["out/r.npy"], "")


def test_a_link_upwards_is_followed_where_the_pattern_names_it(job, tree):
    write(tree, {"../r.npy": "1"})
    (tree / "up").symlink_to("..")
    assert pulled(job, tree, "up/*.npy") == (["up/r.npy"], "")


def test_a_file_comes_home_once_by_its_own_name(job, tree):
    write(tree, {"run3/w.pt": "1"})
    (tree / "latest").symlink_to("run3")
    (tree / "best.pt").symlink_to("run3/w.pt")
    names, warnings = pulled(job, tree, "*.pt", "**/*.pt")
    assert names == ["run3/w.pt"]
    assert "best.pt (the same file as run3/w.pt)" in warnings


def test_a_link_that_is_named_in_full_keeps_its_name(job, tree):
    write(tree, {"w.pt": "1"})
    (tree / "best.pt").symlink_to("w.pt")
    assert pulled(job, tree, "*.pt", "./best.pt") == (["best.pt", "w.pt"], "")


def test_what_is_no_file_is_named_and_never_opened(job, tree):
    write(tree, {"out/r": "1"})
    os.mkfifo(tree / "out/pipe")
    (tree / "out/zero").symlink_to("/dev/zero")
    (tree / "out/broken").symlink_to("absent")
    names, warnings = pulled(job, tree, "out")
    assert names == ["out/r"]
    assert all(words in warnings for words in ("broken (a broken link", "pipe (not a regular", "zero (not a regular"))
    with pytest.raises(OSError, match="not a regular file"):  # as if it had replaced a file since the search
        artifacts.describe(str(tree / "out/pipe"), "pipe", lambda: None)


def test_folders_that_are_too_deep_or_unreadable_are_named(job, tree, monkeypatch):
    write(tree, {"r": "1", "d/" * (MOST_FOLDERS_DEEP + 1) + "r": "2", "private/r": "3"})
    scandir = os.scandir

    def refusing(path):  # root can read any folder
        if str(path).endswith("private"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing)
        names, warnings = pulled(job, tree, ".")
    assert names == ["r"]
    assert "(more than 100 folders deep), private (Permission denied)" in warnings


def test_a_file_that_keeps_growing_is_read_and_sent_up_to_the_size_that_it_had(tree):
    write(tree, {"log": "first"})

    def grow():
        with (tree / "log").open("a") as file:
            file.write("more")

    listed, left = artifacts.listing(str(tree), {}, grow)
    assert (listed, left) == ([{"name": "log", "size": 5, "sha256": hashlib.sha256(b"first").hexdigest()}], [])
    assert [chunk for _, chunk in artifacts.chunks(str(tree), listed, {}, 0, 1)] == [b"first"]


def test_a_file_too_large_for_the_disk_fails_the_pull_without_filling_it(job, tree, monkeypatch):
    write(tree, {"small": "1", "large": ""})
    os.truncate(tree / "large", 100 << 20)
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result((4096, 4096, 100, 10, 10, 0, 0, 0, 0, 255)))
    result = pull.Pull(job, ["*"], str(tree), None).run(0)
    assert result["pulled"] == ["small"]
    assert result["failure"].endswith(f"It is still at {tree}/large")


def test_a_droplets_stop_ends_a_stuck_copy_and_keeps_the_rest(job, tree, monkeypatch, release):
    write(tree, {"small": "1", "stuck": "22", "waiting": "333"})
    describe = artifacts.describe

    def stuck(path, name, *others, **options):
        if name == "stuck":
            job.stop_reason = "cost"
            release.wait()
        return describe(path, name, *others, **options)

    monkeypatch.setattr(artifacts, "describe", stuck)
    monkeypatch.setattr(pull, "_COPY_GRACE_S", 0)
    assert pulled(job, tree, "*") == (
        ["small"],
        f"--pull was stopped before it had copied waiting, stuck. Look in {tree} on the target.",
    )


def test_a_stuck_search_is_stopped_and_what_it_found_comes_home(job, tree, monkeypatch, release):
    write(tree, {"a/r": "1", "mount/r": "2"})
    scandir = os.scandir

    def stuck(path):
        if str(path).endswith("mount"):
            job.cancel()
            release.wait()
        return scandir(path)

    monkeypatch.setattr(os, "scandir", stuck)
    monkeypatch.setattr(pull, "_SEARCH_GRACE_S", 0)
    names, warnings = pulled(job, tree, ".")
    assert (names, f"stopped while it searched {tree}/mount." in warnings) == (["a/r"], True)


def test_a_limit_counts_from_the_last_progress_and_a_grace_does_not(monkeypatch):
    clock, is_cancelled = [0.0], [False]
    monkeypatch.setattr(wait_limits, "time", type("Clock", (), {"monotonic": staticmethod(lambda: clock[0])}))
    limit = wait_limits.Limit(lambda: is_cancelled[0], 30, grace_s=20)

    def reason_at(seconds):
        clock[0] = seconds
        reason = limit.reason()
        limit.note_progress()
        return reason

    assert [reason_at(seconds) for seconds in (29, 58, 88)] == [None, None, "timed_out"]
    is_cancelled[0] = True
    assert [reason_at(seconds) for seconds in (90, 109, 110)] == [None, None, "cancelled"]


def test_artifacts_that_a_stopped_job_has_no_time_to_hash_are_kept_on_the_target(job, tree, monkeypatch):
    write(tree, {"r": "1"})
    pulled(job, tree, "r")
    write(job.artifacts, {"report": "long"})
    monkeypatch.setattr(jobs, "_HASHING_GRACE_S", 0)
    job.cancel()
    job.finish({})
    result, kept = job.result(), Path(job.root, "left", job.id)
    job.forget()
    assert [artifact["name"] for artifact in result["artifacts"]] == ["r"]
    assert (str(kept) in result["warnings"][0], (kept / "report").read_text()) == (True, "long")
