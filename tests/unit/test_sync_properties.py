"""Random edits on both sides, with the real selection, hashing and workspace."""

import os
import random
import shutil
import stat
import sys

import pytest

from chisel.project import Project
from chisel.sync import manifest
from chisel.sync.selection import select
from chisel_agent import protocol
from support import write

if sys.platform == "win32":
    pytest.skip("the workspace is the target's side", allow_module_level=True)

from chisel_agent.blobs import Blobs
from chisel_agent.workspace import Slot

NAMES = ["a", "b", "c d", "é"]


def sync(source, workspace):
    """Returns the tree, and the hashes that had to be sent."""
    selection = select((".",), (), source, Project(source))
    snapshot = manifest.take(selection, "w")
    snapshot.save_hashes()
    slot, blobs = Slot.claim(str(workspace)), Blobs(str(workspace / "blobs"))
    needed = slot.update(snapshot.id, snapshot.manifest, blobs)
    for digest in needed:
        path = next(path for path, entry in snapshot.manifest.items() if protocol.digest_of(entry) == digest)
        blobs.store(selection.local(path).read_bytes())
    assert slot.update(snapshot.id, snapshot.manifest, blobs) == []
    slot.release()
    return workspace / "0", needed


def contents(folder):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            info = os.lstat(path)
            if stat.S_ISLNK(info.st_mode):
                value = os.readlink(path)
            else:
                value = (
                    None if stat.S_ISDIR(info.st_mode) else (stat.S_IMODE(info.st_mode), (folder / path).read_bytes())
                )
            found[os.path.relpath(path, folder)] = value
    return found


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def mutate(folder, generator, outside):
    path = folder
    for _ in range(generator.randint(1, 3)):
        if path.is_symlink() or not path.is_dir():
            remove(path)
            path.mkdir()
        path /= generator.choice(NAMES)
    action = generator.choice(["write", "write", "edit", "edit", "delete", "link", "folder", "mode"])
    is_file = path.is_file() and not path.is_symlink()
    if action == "edit" and is_file:
        before = path.stat()
        path.write_bytes(generator.randbytes(before.st_size))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif action == "mode" and is_file:
        path.chmod(generator.choice([0o600, 0o644, 0o755]))
    else:
        remove(path)
        if action == "link":
            path.symlink_to(generator.choice(["a", "missing", "..", str(outside)]))
        elif action == "folder":
            path.mkdir()
        elif action != "delete":
            path.write_bytes(generator.choice([b"", b"same", b"other", b"x" + generator.randbytes(7)]))


@pytest.mark.parametrize("seed", range(25))
def test_the_workspace_always_ends_up_like_the_source(tmp_path, seed):
    generator, source, outside = random.Random(seed), tmp_path / "source", tmp_path / "outside"
    write(outside, dict.fromkeys(NAMES, "not ours"))
    untouched, meddling = contents(outside), seed % 2
    source.mkdir()
    tree, _ = sync(source, tmp_path / "workspace")
    write(tree, {"build/output": "kept"})
    for _ in range(15):
        for _ in range(generator.randint(1, 5)):
            mutate(source, generator, outside)
        tree, _ = sync(source, tmp_path / "workspace")
        wanted, actual = contents(source), contents(tree)
        assert actual.pop("build/output")[1] == b"kept"
        del actual["build"]
        # What a program adds on the target stays; without one, nothing else may be there.
        assert ({path: actual.get(path, "absent") for path in wanted} if meddling else actual) == wanted
        assert sync(source, tmp_path / "workspace")[1] == []
        if meddling:
            wait_for_clock_tick(tmp_path)
            mutate(tree, generator, outside)
    assert contents(outside) == untouched


def wait_for_clock_tick(folder):
    """As a job's supervisor does before the first step."""
    marker = folder / "tick"
    marker.touch()
    began = marker.stat().st_ctime_ns
    while marker.stat().st_ctime_ns == began:
        marker.touch()


def test_a_cached_hash_is_not_trusted_after_an_edit_that_restores_the_date(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "SETTLED_NS", 0)
    write(tmp_path / "source", {"a": "one"})
    before = (tmp_path / "source/a").stat()
    wait_for_clock_tick(tmp_path)
    sync(tmp_path / "source", tmp_path / "workspace")
    assert list((tmp_path / "cache").glob("hashes-*"))
    write(tmp_path / "source", {"a": "two"})
    os.utime(tmp_path / "source/a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (sync(tmp_path / "source", tmp_path / "workspace")[0] / "a").read_text() == "two"


def test_an_interrupted_sync_leaves_no_stray_file(tmp_path, monkeypatch):
    write(tmp_path / "source", {"a": "1", "b": "2"})
    with monkeypatch.context() as patch:
        patch.setattr(Slot, "release", lambda slot: os.close(slot._lock))  # killed before it saves
        sync(tmp_path / "source", tmp_path / "workspace")
    (tmp_path / "source/a").unlink()
    assert list(contents(sync(tmp_path / "source", tmp_path / "workspace")[0])) == ["b"]


@pytest.mark.parametrize("path", ["../up", "/absolute", "a/../../up", ""])
def test_a_manifest_cannot_reach_outside(tmp_path, path):
    with pytest.raises(protocol.ProtocolError):
        Slot.claim(str(tmp_path)).update("id", {path: protocol.DIRECTORY}, Blobs(str(tmp_path / "blobs")))
