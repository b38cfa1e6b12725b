"""Content by hash: what the client uploaded, and files that left a workspace.

Content is stored under the hash of what arrived, so a damaged upload is never used. A large file comes in numbered
pieces, which outlast their connection and may arrive over several.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import itertools
import os
from typing import Iterator

from chisel_agent import disk

_UNFINISHED = "upload."  # caches.prune removes these once they are abandoned


class Blobs:
    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._draft = self.path(_UNFINISHED + os.urandom(8).hex())
        os.makedirs(directory, exist_ok=True)

    def path(self, digest: str) -> str:
        return f"{self.directory}/{digest}"

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Locks the blobs, which all slots share. Placing one or joining its pieces removes them."""
        with open(self.directory + ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def store(self, content: bytes) -> None:
        self._write(self.path(hashlib.sha256(content).hexdigest()), content)

    def store_piece(self, digest: str, number: int, content: bytes) -> None:
        folder = self._pieces(digest)
        try:
            os.makedirs(folder, exist_ok=True)
            self._write(f"{folder}/{number}", content)
        except (FileNotFoundError, FileExistsError):
            pass  # another run of the project has just finished the same file
        except OSError:
            disk.remove(folder)  # or half an upload would keep a full disk full
            raise

    def pieces_held(self, digests: list[str]) -> dict[str, int]:
        """For each upload that has begun, the number of the first piece that is missing."""
        begun = set(os.listdir(self.directory))
        return {digest: self._first_gap(digest) for digest in digests if _UNFINISHED + digest in begun}

    def join(self, digest: str, count: int) -> None:
        """Joins the pieces. Each is deleted once it is copied, so a file needs room only once."""
        folder, found = self._pieces(digest), hashlib.sha256()
        with self.turn(), self._drafting():
            try:
                if self._first_gap(digest) < count:
                    return  # another run joined them first
                with open(self._draft, "wb") as whole:
                    for number in range(count):
                        with open(f"{folder}/{number}", "rb") as piece:
                            content = piece.read()
                        os.unlink(piece.name)
                        found.update(content)
                        whole.write(content)
                os.replace(self._draft, self.path(found.hexdigest()))
            finally:
                with contextlib.suppress(OSError):  # another run may be adding to it
                    disk.remove(folder)

    def salvage(self, path: str, digest: str) -> bool:
        """Copy a file that should have this content, unless it turns out to differ."""
        with self._drafting(), contextlib.suppress(FileNotFoundError, PermissionError):
            if os.path.isfile(path) and disk.sha256(path, self._draft) == digest:
                os.replace(self._draft, self.path(digest))
                return True
        return False

    def copy_out(self, digest: str, to: str) -> None:
        """Whole or not at all, since the next sync would take half a file for a program's work."""
        with self._drafting():
            disk.copy(self.path(digest), self._draft)
            os.replace(self._draft, to)

    def _pieces(self, digest: str) -> str:
        return self.path(_UNFINISHED + digest)

    def _first_gap(self, digest: str) -> int:
        return next(number for number in itertools.count() if not os.path.exists(f"{self._pieces(digest)}/{number}"))

    def _write(self, path: str, content: bytes) -> None:
        with self._drafting():
            with open(self._draft, "wb") as file:
                file.write(content)
            os.replace(self._draft, path)

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[None]:
        try:
            yield
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._draft)
