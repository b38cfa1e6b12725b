"""Downloads artifacts. Each grows in a file named after its hash, which a later connection can continue."""

import hashlib
import os
import threading
from collections.abc import Iterable
from pathlib import Path

_FLUSH_BYTES = 16 << 20
_FLUSHERS = 16  # a file system commits flushes that wait at the same time together


def part(folder: Path, digest: str) -> Path:
    return folder / f"{digest}.part"


def held(folder: Path) -> dict[str, int]:
    return {path.stem: path.stat().st_size for path in folder.glob("*.part")}


class Download:
    """Hashes and flushes while the bytes arrive, so that little is left to do after the last."""

    def __init__(self, folder: Path, digests: Iterable[str]) -> None:
        self._parts = {digest: part(folder, digest) for digest in digests}
        self._hashes = {}
        for digest, path in self._parts.items():
            with path.open("a+b") as file:
                file.seek(0)
                self._hashes[digest] = hashlib.file_digest(file, "sha256")
        self._unflushed = 0
        self._flusher: threading.Thread | None = None
        self._failures: dict[str, OSError] = {}

    def add(self, digest: str, chunk: bytes) -> None:
        with self._parts[digest].open("ab") as file:
            file.write(chunk)
        self._hashes[digest].update(chunk)
        self._unflushed += len(chunk)
        if self._unflushed > _FLUSH_BYTES and not (self._flusher and self._flusher.is_alive()):
            self._unflushed = 0
            self._flusher = threading.Thread(target=self._flush, args=([digest],), daemon=True)
            self._flusher.start()

    def finish(self) -> bool:
        """Whether every file is whole and safely on disk. Any other is removed."""
        if self._flusher:
            self._flusher.join()
        digests = list(self._parts)
        shares = [digests[first::_FLUSHERS] for first in range(min(_FLUSHERS, len(digests)))]
        flushers = [threading.Thread(target=self._flush, args=(share,), daemon=True) for share in shares]
        for flusher in flushers:
            flusher.start()
        for flusher in flushers:
            flusher.join()
        damaged = [key for key, found in self._hashes.items() if key in self._failures or found.hexdigest() != key]
        for digest in damaged:
            self._parts[digest].unlink()
        for error in self._failures.values():
            raise error
        return not damaged

    def _flush(self, digests: Iterable[str]) -> None:
        for digest in digests:
            try:
                with self._parts[digest].open("r+b") as file:
                    os.fsync(file.fileno())
            except OSError as error:
                self._failures[digest] = error  # the system reports it once, and may have dropped the bytes
