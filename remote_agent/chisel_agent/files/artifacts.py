"""The files that a job sends back to the client."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
from typing import BinaryIO, Callable, Iterator

from chisel_agent import disk
from chisel_agent.protocol import CHUNK_BYTES, Message
from chisel_agent.wait_limits import Stopped


def describe(path: str, name: str, before_chunk: Callable[[], None], copy_to: BinaryIO | None = None) -> Message:
    """An artifact's entry in a result. It covers the bytes that the file has now, however much it grows later."""
    digest, size = hashlib.sha256(), 0
    # Opening a named pipe would wait for a writer.
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        info = os.fstat(file.fileno())
        if not stat.S_ISREG(info.st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        while size < info.st_size:
            before_chunk()
            if not (chunk := file.read(min(CHUNK_BYTES, info.st_size - size))):
                break
            digest.update(chunk)
            size += len(chunk)
            if copy_to:
                copy_to.write(chunk)
    return {"name": name, "size": size, "sha256": digest.hexdigest()}


def listing(
    directory: str, described: dict[str, Message], before_chunk: Callable[[], None]
) -> tuple[list[Message], list[str]]:
    """The entries of a folder's files, and the names of those that are unreadable or that `before_chunk` stopped."""
    listed, left = [], []
    for path in sorted(disk.files_under(directory)):
        name = path[len(directory) + 1 :]
        try:
            listed.append(described.get(name) or describe(path, name, before_chunk))
        except (OSError, Stopped):
            left.append(name)
    return listed, left


def chunks(
    directory: str, listed: list[Message], have: dict[str, int], lane: int, lanes: int
) -> Iterator[tuple[str, bytes]]:
    """One lane's share of what the client lacks, by hash. The lanes take the chunks in turn."""
    number = 0
    for digest, artifact in {artifact["sha256"]: artifact for artifact in listed}.items():
        with open(os.path.join(directory, artifact["name"]), "rb") as file:
            for offset in range(have.get(digest, 0), artifact["size"], CHUNK_BYTES):
                if number % lanes == lane:
                    yield digest, os.pread(file.fileno(), min(CHUNK_BYTES, artifact["size"] - offset), offset)
                number += 1
