"""A large file is named, with a way to leave it out that works, and its hashing shows progress."""

import shutil
import subprocess

import pytest

from chisel.model.progress import Progress
from chisel.project import Project
from chisel.remote.sync import manifest
from chisel.remote.sync.selection import select
from support import write


class Heard(Progress):
    def __init__(self):
        self.events = []

    def note(self, text):
        self.events.append(text)

    def transfer(self, label, done_bytes, total_bytes):
        self.events.append((label, done_bytes, total_bytes))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "LARGE_BYTES", 1_000_000)
    monkeypatch.setattr(manifest, "SETTLED_NS", -(10**12))
    write(tmp_path / "p", {"a.py": "x", "data/big.bin": bytes(2_000_000)})
    return (tmp_path / "p").resolve()


def hashed(folder, *paths):
    heard = Heard()
    manifest.take(select(paths, (), folder, Project(folder)), "w", heard)
    return heard.events


def test_it_is_named_before_it_is_hashed_with_progress_and_only_once(folder):
    note, *steps = hashed(folder, ".")
    assert note.startswith("data/big.bin is 2") and note.endswith("MB. To leave it out, list it in .chiselignore.")
    assert len(steps) > 5 and steps == sorted(set(steps)) and steps[-1] == ("Hashing", 2_000_001, 2_000_001)
    assert hashed(folder, ".") == []


def test_the_advice_works(folder):
    write(folder, {".chiselignore": "data/big.bin"})
    assert hashed(folder, ".") == []
    assert "do not name it" in hashed(folder, ".", "data/big.bin")[0]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_ignore_rule_is_not_advised_for_a_tracked_file(folder):
    for words in (["init", "-q"], ["add", "data"]):
        subprocess.run(["git", *words], cwd=folder, check=True)
    assert "Git tracks it" in hashed(folder, ".")[0]


def test_one_that_needs_no_hashing_is_named_before_its_upload(folder):
    hashed(folder, ".")
    selection, heard = select((".",), (), folder, Project(folder)), Heard()
    snapshot = manifest.take(selection, "w", heard)
    for _ in range(2):
        snapshot.announce_large(selection, selection.entries, heard)
    assert [note.split()[0] for note in heard.events] == ["data/big.bin"]


def test_of_many_only_the_largest_are_named(folder):
    write(folder, {f"{number}.bin": bytes(1_000_000 + number) for number in range(4)})
    assert [note.split()[0] for note in hashed(folder, ".")[:4]] == ["data/big.bin", "3.bin", "2.bin", "Other"]
