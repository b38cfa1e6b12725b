"""Content by hash: what the client uploaded, and files that left a workspace."""

from __future__ import annotations

import contextlib
import hashlib
import os
from typing import BinaryIO

from chisel_agent import disk


class Blobs:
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

    def discard_draft(self) -> None:
        disk.remove(self._draft)
