"""A project's working directory on the target, kept equal to the client's manifest.

Only paths that a manifest named are ever changed, so build outputs and downloads survive.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import itertools
import os
from typing import BinaryIO

from chisel_agent import disk
from chisel_agent.protocol import DIRECTORY, Manifest, ProtocolError, digest_of, mode_of


class Blobs:
    """Content by hash: what the client uploaded, and files that left a workspace."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._draft = os.path.join(directory, f"upload.{os.getpid()}")
        self._file: BinaryIO | None = None
        self._hash = hashlib.sha256()

    def path(self, digest: str) -> str:
        return os.path.join(self.directory, digest)

    def receive(self, chunk: bytes, last: bool) -> None:
        """Store an upload under the hash of what arrived, so a damaged one is never used."""
        if self._file is None:
            os.makedirs(self.directory, exist_ok=True)
            self._file, self._hash = open(self._draft, "wb"), hashlib.sha256()  # noqa: SIM115
        self._file.write(chunk)
        self._hash.update(chunk)
        if last:
            self._file.close()
            self._file = None
            os.replace(self._draft, self.path(self._hash.hexdigest()))

    def salvage(self, path: str, digest: str) -> bool:
        """Copy a file that should have this content, unless it turns out to differ."""
        os.makedirs(self.directory, exist_ok=True)
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if os.path.isfile(path) and disk.sha256(path, self._draft) == digest:
                os.replace(self._draft, self.path(digest))
                return True
        return False


class Slot:
    """One copy of the workspace. Whoever holds its lock may change it or run in it."""

    def __init__(self, workspace: str, number: int, lock: int) -> None:
        self._lock, self._unsaved = lock, False
        self.tree = os.path.join(workspace, str(number))
        self._workspace = workspace
        self._state_path = self.tree + ".json"
        state = disk.read_json(self._state_path) or {}
        self._id: str | None = state.get("id")
        self._manifest: Manifest = state.get("manifest", {})
        self._stamps: dict[str, int] = state.get("stamps", {})
        self._real_folders = {""}

    @classmethod
    def claim(cls, workspace: str) -> Slot:
        """The first slot that no queued or running job is using."""
        for number in itertools.count():
            lock = disk.try_lock(os.path.join(workspace, f"{number}.lock"))
            if lock is not None:
                return cls(workspace, number, lock)
        raise AssertionError

    def known_manifest(self, manifest_id: str) -> Manifest | None:
        if manifest_id == self._id:
            return self._manifest
        return next((manifest for _, found, manifest in self._all_slots() if found == manifest_id), None)

    def update(self, manifest_id: str, wanted: Manifest, blobs: Blobs) -> list[str]:
        """Make the tree match, or change nothing and return the hashes of the content it lacks."""
        stale = self._differing(wanted)
        gone = [path for path in self._manifest if path not in wanted]
        for path in stale:
            if {"", ".", ".."} & set(path.split("/")):
                raise ProtocolError(f"{path!r} is not a path inside the workspace")
        missing = self._gather({digest_of(wanted[path]) or "" for path in stale} - {""}, blobs)
        if missing:
            return missing
        os.makedirs(self.tree, exist_ok=True)
        if stale or gone or manifest_id != self._id:
            self._apply(wanted, stale, gone, blobs)
            self._id, self._manifest, self._unsaved = manifest_id, wanted, True
        return []

    def release(self) -> None:
        """Save last, while the job already runs. If we die first, the next sync merely does more."""
        try:
            if self._unsaved:
                self._save()
        finally:
            os.close(self._lock)  # a launched supervisor has its own copy

    def _apply(self, wanted: Manifest, stale: list[str], gone: list[str], blobs: Blobs) -> None:
        added = {path: wanted[path] for path in stale if path not in self._manifest}
        if added:
            # Owned before they exist, so that an interrupted sync leaves no stray file behind.
            self._id, self._manifest = None, {**self._manifest, **added}
            self._save()
        for path in gone:
            self._retire(path, blobs)
        self._real_folders = {""}
        last_use = {digest_of(wanted[path]): path for path in stale}
        for path in stale:
            self._place(path, wanted[path], blobs, keep_blob=last_use[digest_of(wanted[path])] != path)
        for path in gone:
            self._prune_folders(path, wanted)

    def _save(self) -> None:
        disk.write_json(self._state_path, {"id": self._id, "manifest": self._manifest, "stamps": self._stamps})

    def _all_slots(self) -> list[tuple[str, str | None, Manifest]]:
        paths = sorted(glob.glob(os.path.join(glob.escape(self._workspace), "*.json")))
        states = [(path[: -len(".json")], disk.read_json(path)) for path in paths]
        return [(tree, state["id"], state["manifest"]) for tree, state in states if state]

    def _gather(self, digests: set[str], blobs: Blobs) -> list[str]:
        """Find content that is already on this machine under another name or in another slot."""
        missing = {digest for digest in digests if not os.path.exists(blobs.path(digest))}
        for tree, _, manifest in self._all_slots() if missing else []:
            for path, entry in manifest.items():
                digest = digest_of(entry)
                if digest and digest in missing and blobs.salvage(f"{tree}/{path}", digest):
                    missing.remove(digest)
        return sorted(missing)

    def _differing(self, wanted: Manifest) -> list[str]:
        """Paths that are not as wanted: the manifest changed, or a program did since the last sync."""
        differing, known, stamps, real, tree = [], self._manifest, self._stamps, self._real_folders, self.tree + "/"
        for path, entry in wanted.items():
            folder = path if entry == DIRECTORY else path.rpartition("/")[0]
            in_place = known.get(path) == entry and (folder in real or self._is_real_folder(folder))
            if not in_place or (entry != DIRECTORY and stamps.get(path) != _stamp(tree + path)):
                differing.append(path)
        return differing

    def _is_real_folder(self, folder: str) -> bool:
        """False if a link stands anywhere on the way, since it could lead out of the workspace."""
        if folder not in self._real_folders:
            full = f"{self.tree}/{folder}"
            if not self._is_real_folder(folder.rpartition("/")[0]) or os.path.islink(full) or not os.path.isdir(full):
                return False
            self._real_folders.add(folder)
        return True

    def _make_folder(self, folder: str) -> None:
        if not self._is_real_folder(folder):
            self._make_folder(folder.rpartition("/")[0])
            disk.remove(f"{self.tree}/{folder}")
            os.mkdir(f"{self.tree}/{folder}")

    def _retire(self, path: str, blobs: Blobs) -> None:
        entry, full = self._manifest[path], f"{self.tree}/{path}"
        digest = digest_of(entry)
        if entry != DIRECTORY and self._is_real_folder(path.rpartition("/")[0]):
            if digest and not self._differing({path: entry}) and os.lstat(full).st_nlink == 1:
                # The next run may name it again, and then it need not travel twice.
                os.makedirs(blobs.directory, exist_ok=True)
                os.replace(full, blobs.path(digest))
            else:
                disk.remove(full)
            _forget_bytecode(full)
        self._stamps.pop(path, None)

    def _prune_folders(self, path: str, wanted: Manifest) -> None:
        folder = path if self._manifest[path] == DIRECTORY else path.rpartition("/")[0]
        with contextlib.suppress(OSError):
            while folder and folder not in wanted and self._is_real_folder(folder):
                os.rmdir(f"{self.tree}/{folder}")
                folder = folder.rpartition("/")[0]

    def _place(self, path: str, entry: str, blobs: Blobs, keep_blob: bool) -> None:
        full, digest = f"{self.tree}/{path}", digest_of(entry)
        if entry == DIRECTORY:
            self._make_folder(path)
            return
        self._make_folder(path.rpartition("/")[0])
        disk.remove(full)
        if digest is None:
            os.symlink(entry[1:], full)
        else:
            if keep_blob:
                disk.sha256(blobs.path(digest), copy_to=full)
            else:
                os.replace(blobs.path(digest), full)
            os.chmod(full, mode_of(entry))
            os.utime(full)  # newer than every build output, whatever the laptop's clock says
            _forget_bytecode(full)
        self._stamps[path] = _stamp(full)


def _stamp(path: str) -> int:
    """Changes whenever the file does: no program can set a ctime."""
    try:
        info = os.lstat(path)
    except OSError:
        return 0
    return hash((info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_ino, info.st_mode)) or 1


def _forget_bytecode(path: str) -> None:
    # Python checks bytecode by size and whole seconds, which a quick edit can leave the same.
    folder, name = os.path.split(path)
    cache = os.path.join(folder, "__pycache__")
    if name.endswith(".py") and os.path.isdir(cache) and not os.path.islink(cache):
        for compiled in glob.glob(os.path.join(glob.escape(cache), glob.escape(name[:-3]) + ".*.pyc")):
            disk.remove(compiled)
        with contextlib.suppress(OSError):
            os.rmdir(cache)
