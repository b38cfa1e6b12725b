"""Hashes a selection, reading only the files that may have changed since the last time."""

import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from chisel import disk
from chisel.errors import UsageError
from chisel.model.progress import Progress
from chisel.remote.sync.selection import Selection
from chisel_agent import protocol
from chisel_agent.protocol import Manifest

WINDOWS = sys.platform == "win32"
LARGE_BYTES = 100_000_000
# A file this new can change again without its times moving: FAT counts in steps of two seconds.
SETTLED_NS = 2_500_000_000
# Windows keeps no change time, so there an edit that restores the date shows only in the content.
_WINDOWS_ALWAYS_READ_BYTES = 16 << 20


@dataclass
class Snapshot:
    manifest: Manifest = field(default_factory=dict)
    id: str = ""
    crlf_scripts: list[str] = field(default_factory=list)
    _announced: set[str] = field(default_factory=set)
    _cache_name: str = ""
    _cache: dict[str, list[Any]] | None = None

    def correct(self, path: str, digest: str) -> None:
        entry = protocol.file_entry(protocol.mode_of(self.manifest[path]), digest)
        if entry != self.manifest[path]:
            self.manifest = {**self.manifest, path: entry}  # a copy: the old one may be some request's base
            self.id = _id_of(self.manifest)

    def announce_large(self, selection: Selection, remotes: Iterable[str], progress: Progress) -> None:
        """Names each large file once, before it is hashed or else before it is uploaded."""
        found = {remote for remote in remotes if selection.entries[remote][1].st_size >= LARGE_BYTES} - self._announced
        if found:
            from chisel.remote.sync import large_files

            self._announced |= found
            large_files.announce(selection, found, progress)

    def save_hashes(self) -> None:
        """This is separate from `take`, so that it can run while the target works."""
        if self._cache is not None:
            disk.remember(self._cache_name, self._cache)
            self._cache = None


class _Meter:
    """Reports how much has been hashed, if there is enough to keep the user waiting."""

    def __init__(self, progress: Progress, total_bytes: int) -> None:
        self.progress, self.is_large = progress, total_bytes >= LARGE_BYTES
        self._done_bytes, self._total_bytes = 0, total_bytes

    def add(self, size_bytes: int) -> None:
        self._done_bytes += size_bytes
        if self.is_large and self._done_bytes < self._total_bytes:
            self.progress.transfer("Hashing", self._done_bytes, self._total_bytes)

    def finish(self) -> None:
        if self.is_large:
            self.progress.transfer("Hashing", self._total_bytes, self._total_bytes)


def take(selection: Selection, workspace: str, progress: Progress | None = None) -> Snapshot:
    snapshot = Snapshot(_cache_name=f"hashes-{workspace}")
    known = disk.recall(snapshot._cache_name) or {}
    fresh, settled = {}, time.time_ns() - SETTLED_NS
    stamps = _fill_in_known(snapshot, selection, known)
    meter = _Meter(progress or Progress(), selection.size_of(stamps))
    if meter.is_large:
        snapshot.announce_large(selection, stamps, meter.progress)
    for remote, stamp in stamps.items():
        local, info = selection.entries[remote]
        try:
            entry, is_crlf_script = _read(local, info, meter)
        except FileNotFoundError:  # an editor's temporary file, gone since the walk
            del selection.entries[remote], snapshot.manifest[remote]
            continue
        if max(info.st_mtime_ns, info.st_ctime_ns) < settled:
            fresh[local] = [stamp, entry, is_crlf_script]
        snapshot.manifest[remote] = entry
        if is_crlf_script:
            snapshot.crlf_scripts.append(remote)
    meter.finish()
    snapshot.crlf_scripts.sort()
    if any(known.get(local) != record for local, record in fresh.items()):
        if len(known) > 2 * len(selection.entries) + 10_000:
            known = {local: known[local] for local, _ in selection.entries.values() if local in known}
        snapshot._cache = {**known, **fresh}
    if meter.is_large:
        snapshot.save_hashes()  # now, so that a dry run or a failed connection does not cost that time again
    snapshot.id = _id_of(snapshot.manifest)
    return snapshot


def _fill_in_known(snapshot: Snapshot, selection: Selection, known: dict[str, list[Any]]) -> dict[str, int]:
    """Returns the files that have to be read, with their stamps. Their entries are empty until then."""
    stamps = {}
    for remote, (local, info) in sorted(selection.entries.items()):
        if not stat.S_ISREG(info.st_mode):
            is_link = stat.S_ISLNK(info.st_mode)
            target = os.readlink(local).replace(os.sep, "/") if is_link else ""
            snapshot.manifest[remote] = protocol.link_entry(target) if is_link else protocol.DIRECTORY
            continue
        stamp = hash((info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino, info.st_mode))
        record = known.get(local)
        if record is None or record[0] != stamp or (WINDOWS and info.st_size < _WINDOWS_ALWAYS_READ_BYTES):
            stamps[remote], snapshot.manifest[remote] = stamp, ""
        else:
            snapshot.manifest[remote] = record[1]
            if record[2]:
                snapshot.crlf_scripts.append(remote)
    return stamps


def changes(old: Manifest, new: Manifest) -> dict[str, str | None]:
    """What turns one manifest into the other. None deletes."""
    changed: dict[str, str | None] = {path: entry for path, entry in new.items() if old.get(path) != entry}
    return changed | dict.fromkeys(old.keys() - new.keys())


def _id_of(manifest: Manifest) -> str:
    return hashlib.sha256("\0".join([*manifest, *manifest.values()]).encode(errors="surrogatepass")).hexdigest()[:32]


def _read(path: str, info: os.stat_result, meter: _Meter) -> tuple[str, bool]:
    """The file's manifest entry, and whether it is a script with Windows line endings."""
    try:
        with open(path, "rb") as file:
            head = file.read(4096)
            digest = hashlib.sha256(head)
            meter.add(len(head))
            while chunk := file.read(protocol.CHUNK_BYTES):
                digest.update(chunk)
                meter.add(len(chunk))
    except FileNotFoundError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Make it readable, or leave it out.") from error
    mode = 0o644 if WINDOWS else info.st_mode & 0o777 | 0o400
    if head.startswith((b"#!", b"\x7fELF")) and not mode & 0o100:
        mode |= (mode & 0o444) >> 2  # Windows, zip files and downloads all lose the bit
    is_script = head.startswith(b"#!") or path.endswith((".sh", ".bash"))
    return protocol.file_entry(mode, digest.hexdigest()), is_script and head.partition(b"\n")[0].endswith(b"\r")
