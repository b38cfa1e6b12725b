"""Random edits on both sides, with the real selection, hashing and workspace."""

import contextlib
import itertools
import os
import random
import shutil
import stat
import sys

import pytest

from chisel.project import Project
from chisel.remote.sync import manifest
from chisel.remote.sync.selection import select
from chisel_agent import protocol
from support import write

if sys.platform == "win32":
    pytest.skip("the workspace is the target's side", allow_module_level=True)

from chisel_agent.files.blobs import Blobs
from chisel_agent.files.workspace import Slot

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
    assert meddling or not (tmp_path / "workspace/displaced").exists()


def stored(folder):
    return {value[1] for value in contents(folder).values() if isinstance(value, tuple)}


@pytest.mark.parametrize("seed", range(15))
def test_no_sync_destroys_what_a_program_wrote_even_if_it_is_interrupted(tmp_path, monkeypatch, seed):
    generator, source, workspace = random.Random(seed), tmp_path / "source", tmp_path / "workspace"
    source.mkdir()
    tree, _ = sync(source, workspace)
    for number in range(15):
        wait_for_clock_tick(tmp_path)
        for _ in range(3):
            mutate(tree, generator, tmp_path / "outside")
        for path, value in contents(tree).items():
            if isinstance(value, tuple) and generator.random() < 0.5:
                (tree / path).write_text(f"output {number} {path}")
        outputs = {content for content in stored(workspace) if content.startswith(b"output")}
        for _ in range(3):
            mutate(source, generator, tmp_path / "outside")
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            kill_at_a_rename(patch, generator.randrange(8))
            sync(source, workspace)
        sync(source, workspace)
        assert outputs <= stored(tree) | stored(workspace / "displaced")


class Killed(BaseException):
    pass


def kill_at_a_rename(patch, number):
    calls, claim = itertools.count(), Slot.claim
    slots = []

    def dying(rename):
        def call(source, destination):
            if slots and next(calls) == number:
                os.close(slots[0]._lock)
                raise Killed
            rename(source, destination)

        return call

    def remembered(workspace):
        slots.append(claim(workspace))
        return slots[0]

    patch.setattr(Slot, "claim", remembered)
    patch.setattr(os, "rename", dying(os.rename))
    patch.setattr(os, "replace", dying(os.replace))


def test_nothing_is_set_aside_for_a_date_a_mode_or_the_content_that_is_coming(tmp_path):
    source, workspace = tmp_path / "source", tmp_path / "workspace"
    write(source, dict.fromkeys(["touched", "locked", "retired", "edited", "same"], "sent"))
    tree, _ = sync(source, workspace)
    wait_for_clock_tick(tmp_path)
    for name in ("touched", "retired", "edited"):
        (tree / name).touch()
    (tree / "locked").chmod(0)
    for folder in (tree, source):
        write(folder, {"same": "result", "new": "result"})
    write(source, {"edited": "edited"})
    (source / "retired").unlink()
    assert contents(sync(source, workspace)[0]) == contents(source)
    assert not (workspace / "displaced").exists()


def test_a_reclaimed_slot_keeps_outputs_in_place_and_its_sources_return_with_their_dates(tmp_path):
    source, workspace = tmp_path / "source", tmp_path / "workspace"
    write(source, {"src/a.cu": "a", "src/deep/b.cu": "b", "log.csv": "head"})
    first = Slot.claim(str(workspace))
    sync(source, workspace)
    spare, date = workspace / "1", (workspace / "1/src/a.cu").stat().st_mtime_ns
    wait_for_clock_tick(tmp_path)
    write(spare, {"log.csv": "head, row", "src/a.o": "built"})
    busy = Slot.claim(str(workspace))
    Slot.reclaim_free(str(workspace))
    assert (spare / "src/a.cu").exists()
    busy.release()
    Slot.reclaim_free(str(workspace))
    assert (sorted(contents(spare)), stored(spare)) == (["log.csv", "src", "src/a.o"], {b"head, row", b"built"})
    sync(source, workspace)
    first.release()
    assert (spare / "src/a.cu").stat().st_mtime_ns == date
    assert stored(workspace / "displaced") == {b"head, row"}


def test_a_link_that_is_pointed_elsewhere_looks_like_an_edit_in_a_reclaimed_slot(tmp_path):
    source, workspace = tmp_path / "source", tmp_path / "workspace"
    write(source, {"a.h": "a", "b.h": "b"})
    (source / "config.h").symlink_to("a.h")
    first = Slot.claim(str(workspace))
    sync(source, workspace)
    date = (workspace / "1/b.h").stat().st_mtime_ns
    Slot.reclaim_free(str(workspace))
    wait_for_clock_tick(tmp_path)
    (source / "config.h").unlink()
    (source / "config.h").symlink_to("b.h")
    sync(source, workspace)
    first.release()
    assert (workspace / "1/config.h").stat().st_mtime_ns > date


@pytest.mark.parametrize("seed", range(10))
def test_a_sync_repairs_a_workspace_that_lost_any_of_its_files(tmp_path, seed):
    generator, source, workspace = random.Random(seed), tmp_path / "source", tmp_path / "workspace"
    write(source, {f"{folder}/{name}": folder + name for folder in NAMES for name in NAMES})
    sync(source, workspace)
    for _ in range(4):
        for path in sorted(workspace.rglob("*")):
            if path.is_file() and generator.random() < 0.5:
                path.unlink()
        assert contents(sync(source, workspace)[0]) == contents(source)
    assert not (workspace / "displaced").exists()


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
