"""A project's working directory on the target, kept equal to the client's manifest.

Only paths that a manifest named are ever changed, so build outputs and downloads survive. What a program wrote at
such a path is set aside first.
"""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import time

from chisel_agent import disk
from chisel_agent.files.blobs import Blobs
from chisel_agent.files.set_aside import Displaced, has_other_content
from chisel_agent.protocol import DIRECTORY, ENTRY, MOST_FOLDERS_DEEP, Manifest, ProtocolError, digest_of, mode_of


class Slot:
    """One copy of the workspace. Whoever holds its lock may change it or run in it."""

    def __init__(self, workspace: str, number: int, lock: int) -> None:
        self._lock, self._unsaved = lock, False
        self.tree = os.path.join(workspace, str(number))
        self._workspace = workspace
        self._state_path, self._pin_path = self.tree + ".json", self.tree + ".pinned"
        state = disk.read_json(self._state_path) or {}
        self._id: str | None = state.get("id")
        self._manifest: Manifest = state.get("manifest", {})
        self._stamps: dict[str, int] = state.get("stamps", {})
        self._parked: dict[str, tuple[str, int]] = state.get("parked", {})  # path to entry and mtime
        self._build_flags: str | None = state.get("build_flags")
        self._real_folders = {""}
        self._drifted: set[str] | None = None
        self.displaced = Displaced(workspace, number)
        self.is_spare = number > 0
        self.notices: list[str] = []
        if self.is_spare:
            self.notices.append(
                "Another run is using the workspace, so this one has a spare copy, without its outputs."
            )
        disk.unlock_folder(self.tree)

    @property
    def manifest(self) -> Manifest:
        return self._manifest

    @classmethod
    def claim(cls, workspace: str) -> Slot:
        """The first slot that no queued or running job is using."""
        return next(filter(None, (cls.try_to_claim(workspace, number) for number in itertools.count())))

    @classmethod
    def try_to_claim(cls, workspace: str, number: int) -> Slot | None:
        lock = disk.try_lock(os.path.join(workspace, f"{number}.lock"))
        return None if lock is None else cls(workspace, number, lock)

    @classmethod
    def reclaim_free(cls, workspace: str) -> None:
        """For spare slots whose last job could not reclaim them, because it was killed."""
        for name in os.listdir(workspace):
            if name.isdecimal() and int(name) > 0 and (slot := cls.try_to_claim(workspace, int(name))):
                try:
                    slot.reclaim()
                finally:
                    slot.release()

    def drifted(self) -> set[str]:
        """Paths that a program has changed since the last sync."""
        if self._drifted is None:
            self._drifted = {path for path, entry in self._manifest.items() if not self._is_intact(path, entry)}
        return self._drifted

    def known_manifest(self, manifest_id: str) -> Manifest | None:
        if manifest_id == self._id:
            return self._manifest
        return next((manifest for _, found, manifest in self._all_slots() if found == manifest_id), None)

    def update(self, manifest_id: str, wanted: Manifest, blobs: Blobs) -> list[str]:
        """Make the tree match, or change nothing and return the hashes of the content it lacks."""
        with blobs.turn():
            return self._update(manifest_id, wanted, blobs)

    def _update(self, manifest_id: str, wanted: Manifest, blobs: Blobs) -> list[str]:
        known, drifted = self._manifest, self.drifted()
        stale = [path for path, entry in wanted.items() if known.get(path) != entry or path in drifted]
        gone = [path for path in self._manifest if path not in wanted]
        for path in stale:
            if {"", ".", ".."} & set(path.split("/")) or "\0" in path or path.count("/") > MOST_FOLDERS_DEEP:
                raise ProtocolError(f"{path[:200]!r} is not a path inside the workspace")
            if not ENTRY.fullmatch(wanted[path]):
                raise ProtocolError(f"the entry for {path[:200]!r} is malformed")
        missing = self._gather({digest_of(wanted[path]) or "" for path in stale} - {""}, blobs)
        if missing:
            return missing
        os.makedirs(self.tree, exist_ok=True)
        if stale or gone or manifest_id != self._id:
            self._apply(wanted, stale, gone, blobs)
            self._id, self._unsaved, self._drifted = manifest_id, True, None
        return []

    def release(self) -> None:
        """Saves the state last, while the job already runs. If that fails, the next sync merely does more work."""
        if self._unsaved:
            with contextlib.suppress(OSError):
                self._save()
        os.close(self._lock)  # a launched supervisor has its own copy

    def reclaim(self) -> None:
        """Remove this copy of the project. All that programs wrote or changed stays where it is.

        The files go to the blobs, which hold each content once, and they keep their dates for a later build here.
        """
        if os.path.exists(self._pin_path):
            return
        disk.unlock_folder(self.tree)
        self._real_folders, self._drifted = {""}, None
        changed = {
            path: self._manifest[path]
            for path in self.drifted()
            if self._is_real_folder(path.rpartition("/")[0]) and self._holds_output(path)
        }
        gone = [path for path in self._manifest if path not in changed]
        if gone:
            self._park(gone)
            self._remove(gone, changed, Blobs(os.path.join(self._workspace, "blobs")))
            self._id, self._manifest, self._drifted = None, changed, None
            self._save()

    def pin(self) -> None:
        """Keep this copy from being reclaimed."""
        disk.touch(self._pin_path)

    def unlock(self, folder: str) -> None:
        """Make a folder usable that the manifest may not name, such as the job's working directory."""
        self._is_real_folder(os.path.normpath(folder))

    def use_build_flags(self, key: str) -> None:
        """make cannot see flags that arrive in variables, so new ones must look like an edit."""
        if key != self._build_flags:
            self._build_flags, self._parked, self._unsaved = key, {}, True
            self._touch([path for path in self._manifest if path.endswith((".cu", ".hip"))])

    def _apply(self, wanted: Manifest, stale: list[str], gone: list[str], blobs: Blobs) -> None:
        before, returning = self._manifest, self._swap_parked(wanted, gone)
        added = {path: wanted[path] for path in stale if path not in before}
        if added:
            # The paths are recorded before they exist, so that an interrupted sync leaves no stray file behind.
            self._id, self._manifest = None, {**before, **added}
            self._save()
        self._remove(gone, wanted, blobs)
        last_use = {digest_of(wanted[path]): path for path in stale}
        for path in stale:
            self._place(path, wanted[path], blobs, last_use[digest_of(wanted[path])] != path, returning.get(path))
        self._manifest = wanted
        links = [path for path in stale if wanted[path][0] == "l" and path not in returning]
        if links and (before or returning):
            self._touch_behind(links)

    def _remove(self, gone: list[str], wanted: Manifest, blobs: Blobs) -> None:
        for path in gone:
            self._retire(path, blobs)
        for path in gone:
            self._prune_folders(path, wanted)
        self._real_folders = {""}

    def _touch_behind(self, links: list[str]) -> None:
        """make follows a link, and would find the old date of whatever it points to now."""
        top = os.path.realpath(self.tree)
        behind = tuple(os.path.realpath(f"{top}/{path}") + "/" for path in links)
        self._touch([path for path in self._manifest if f"{top}/{path}/".startswith(behind)])

    def _swap_parked(self, wanted: Manifest, gone: list[str]) -> dict[str, int]:
        """Returns the old dates of files that come back unchanged after runs that sent none of them.

        So `chisel run nvidia-smi` between two builds costs no rebuild. Once any of them is back, a build may run
        without the rest, and their old dates are then no longer safe.
        """
        parked = self._parked
        if not parked.keys().isdisjoint(wanted):
            self._parked = {}
        if len(gone) == len(self._manifest):
            self._park(gone)
        return {path: mtime_ns for path, (entry, mtime_ns) in parked.items() if wanted.get(path) == entry}

    def _park(self, paths: list[str]) -> None:
        intact = set(paths).difference(self.drifted())
        dates = {path: (self._manifest[path], os.lstat(f"{self.tree}/{path}").st_mtime_ns) for path in intact}
        self._parked = {**self._parked, **dates}

    def _touch(self, paths: list[str]) -> None:
        for path in paths:
            if digest_of(self._manifest[path]):
                os.utime(f"{self.tree}/{path}")
                self._stamps[path] = _stamp(f"{self.tree}/{path}")

    def _save(self) -> None:
        files = {"manifest": self._manifest, "stamps": self._stamps, "parked": self._parked}
        disk.write_json(self._state_path, {"id": self._id, "build_flags": self._build_flags, **files})

    def _set_aside(self, path: str) -> None:
        """Make room without destroying what a program or a set-up step put there."""
        full = f"{self.tree}/{path}"
        if disk.unlock_folder(full) and not os.listdir(full):
            os.rmdir(full)
        elif os.path.lexists(full):
            self.displaced.keep(full, path)

    def _holds_output(self, path: str, *coming: str) -> bool:
        """Whether a file or link is there whose content is neither what was sent nor what is about to be."""
        sent = [self._manifest[path]] if path in self._manifest else []
        if sent and self._is_intact(path, sent[0]):
            return False
        return has_other_content(f"{self.tree}/{path}", [*sent, *coming])

    def _clear(self, path: str, *coming: str) -> None:
        if self._holds_output(path, *coming):
            self._set_aside(path)
        else:
            disk.remove(f"{self.tree}/{path}")

    def _all_slots(self) -> list[tuple[str, str | None, Manifest]]:
        paths = sorted(glob.glob(os.path.join(glob.escape(self._workspace), "*.json")))
        states = [(path[: -len(".json")], disk.read_json(path)) for path in paths]
        return [(tree, state["id"], state["manifest"]) for tree, state in states if state]

    def _gather(self, digests: set[str], blobs: Blobs) -> list[str]:
        """Find content that is already on this machine under another name or in another slot."""
        missing = {digest for digest in digests if not os.path.exists(blobs.path(digest))}
        if missing:
            for tree, _, manifest in self._all_slots():
                for path, entry in manifest.items():
                    digest = digest_of(entry)
                    if digest and digest in missing and blobs.salvage(f"{tree}/{path}", digest):
                        missing.remove(digest)
        return sorted(missing)

    def _is_intact(self, path: str, entry: str) -> bool:
        if entry == DIRECTORY:
            return self._is_real_folder(path)
        return self._is_real_folder(path.rpartition("/")[0]) and self._stamps.get(path) == _stamp(f"{self.tree}/{path}")

    def _is_real_folder(self, folder: str) -> bool:
        """False if a link stands anywhere on the way, since it could lead out of the workspace.

        Every change begins with this question, so it also unlocks folders that a program made read-only.
        """
        if folder not in self._real_folders:
            if not (self._is_real_folder(folder.rpartition("/")[0]) and disk.unlock_folder(f"{self.tree}/{folder}")):
                return False
            self._real_folders.add(folder)
        return True

    def _make_folder(self, folder: str) -> None:
        if not self._is_real_folder(folder):
            self._make_folder(folder.rpartition("/")[0])
            self._clear(folder)
            os.mkdir(f"{self.tree}/{folder}")

    def _retire(self, path: str, blobs: Blobs) -> None:
        entry, full = self._manifest[path], f"{self.tree}/{path}"
        digest = digest_of(entry)
        if entry != DIRECTORY and self._is_real_folder(path.rpartition("/")[0]):
            if digest and self._is_intact(path, entry) and os.lstat(full).st_nlink == 1:
                # The next run may name it again, and then it need not travel twice.
                os.replace(full, blobs.path(digest))
            elif os.path.islink(full) or not os.path.isdir(full):
                self._clear(path)
            _forget_bytecode(full)
        self._stamps.pop(path, None)

    def _prune_folders(self, path: str, wanted: Manifest) -> None:
        folder = path if self._manifest[path] == DIRECTORY else path.rpartition("/")[0]
        with contextlib.suppress(OSError):
            while folder and folder not in wanted and self._is_real_folder(folder):
                os.rmdir(f"{self.tree}/{folder}")
                folder = folder.rpartition("/")[0]

    def _place(self, path: str, entry: str, blobs: Blobs, keep_blob: bool, mtime_ns: int | None) -> None:
        full, digest = f"{self.tree}/{path}", digest_of(entry)
        if entry == DIRECTORY:
            self._make_folder(path)
            return
        self._make_folder(path.rpartition("/")[0])
        if os.path.isdir(full) and not os.path.islink(full):
            self._set_aside(path)
        if path.endswith(".py") and os.path.isfile(full):
            # Python checks bytecode by size and whole seconds, which a quick edit would leave the same.
            mtime_ns = max(time.time_ns(), (int(os.stat(full).st_mtime) + 1) * 10**9)
        self._clear(path, entry)
        if digest is None:
            os.symlink(entry[1:], full)
        else:
            if keep_blob:
                blobs.copy_out(digest, full)
            else:
                os.replace(blobs.path(digest), full)
            os.chmod(full, mode_of(entry))
            os.utime(full)  # newer than every build output, whatever the laptop's clock says
            if mtime_ns:
                os.utime(full, ns=(mtime_ns, mtime_ns))
        self._stamps[path] = _stamp(full)


def _stamp(path: str) -> int:
    """Changes whenever the file does: no program can set a ctime."""
    try:
        info = os.lstat(path)
    except OSError:
        return 0
    return hash((info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_ino, info.st_mode)) or 1


def _forget_bytecode(path: str) -> None:
    """Removes a deleted file's bytecode, which would keep an emptied folder that Python imports as a package."""
    folder, name = os.path.split(path)
    cache = os.path.join(folder, "__pycache__")
    if name.endswith(".py") and disk.unlock_folder(cache):
        for compiled in glob.glob(os.path.join(glob.escape(cache), glob.escape(name[:-3]) + ".*.pyc")):
            disk.remove(compiled)
        with contextlib.suppress(OSError):
            os.rmdir(cache)
