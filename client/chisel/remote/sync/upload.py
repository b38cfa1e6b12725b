"""Sends files' content: small ones whole, and large ones in pieces that survive a dropped connection."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from typing import BinaryIO

from chisel.remote.link.session import Remote
from chisel.remote.sync.manifest import Snapshot
from chisel.remote.sync.selection import Selection
from chisel_agent.protocol import PIECE_BYTES, WIDE_BYTES


class Upload:
    def __init__(self, remote: Remote, job_id: str) -> None:
        self._remote, self._job_id = remote, job_id
        self.sent_files = self.sent_bytes = 0
        self._tried: set[str] = set()

    def send(
        self, workspace: str, selection: Selection, snapshot: Snapshot, paths: dict[str, str], held: dict[str, int]
    ) -> bool:
        """Sends the files. `paths` and `held`, the pieces that the target has, are keyed by hash.

        A file that changed since it was hashed is sent as it is now. Returns False if one has been deleted.
        """
        done, total = PIECE_BYTES * sum(held.values()), selection.size_of(paths.values())
        address, counts, all_there = {"workspace": workspace, "job": self._job_id}, {}, True
        snapshot.announce_large(selection, paths.values(), self._remote.progress)
        with self._remote.lanes(wide=total - done > WIDE_BYTES) as lanes:
            turns = itertools.cycle(lanes)
            for digest, path in paths.items():
                found = hashlib.sha256()
                try:
                    file = open(selection.entries[path][0], "rb")  # noqa: SIM115
                except OSError:
                    all_there = False
                    break
                with file:
                    is_doubted = self._doubts(selection, snapshot, path, file)
                    for number, piece in enumerate(_pieces(file)):
                        if is_doubted:
                            found.update(piece)
                        if number == 0 and len(piece) < PIECE_BYTES:
                            next(turns).send("blob", piece, **address)
                        else:
                            counts[digest] = number + 1
                            if number < held.get(digest, 0):
                                continue
                            next(turns).send("piece", piece, digest=digest, number=number, **address)
                        done += len(piece)
                        self.sent_bytes += len(piece)
                        if piece:
                            self._remote.progress.transfer("Uploading", min(done, total), total)
                self.sent_files += 1
                if is_doubted:
                    snapshot.correct(path, found.hexdigest())
        for digest, count in counts.items():
            self._remote.send("join", workspace=workspace, digest=digest, count=count)
        return all_there

    def _doubts(self, selection: Selection, snapshot: Snapshot, path: str, file: BinaryIO) -> bool:
        """Whether to hash a file again.

        A large file that looks unchanged is trusted once, since the agent checks it.
        """
        before, now, is_retry = selection.entries[path][1], os.fstat(file.fileno()), path in self._tried
        self._tried.add(path)
        return (
            is_retry
            or now.st_size < WIDE_BYTES
            or (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)
        )


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    """Stops at the first piece that is not full, even if the file goes on growing."""
    while len(piece := file.read(PIECE_BYTES)) == PIECE_BYTES:
        yield piece
    yield piece
