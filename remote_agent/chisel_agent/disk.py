"""File operations that stay whole when the agent is killed or another agent runs beside it."""

from __future__ import annotations

import collections
import contextlib
import errno
import fcntl
import hashlib
import json
import os
import stat
from typing import Any, Callable, Iterator

from chisel_agent.protocol import CHUNK_BYTES


def read_json(path: str) -> Any:
    """The file's value, or None if it is absent or damaged."""
    try:
        with open(path, "rb") as file:
            return json.loads(file.read())
    except (OSError, ValueError):
        return None


def write_json(path: str, value: object) -> None:
    draft = f"{path}.{os.urandom(4).hex()}"  # not the process id, which repeats across containers and nodes
    try:
        with open(draft, "w") as file:
            file.write(json.dumps(value))
        os.replace(draft, path)
    except OSError:
        remove(draft)
        raise


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def touch(path: str) -> None:
    with open(path, "a"):
        os.utime(path)


def try_lock(path: str) -> int | None:
    """A descriptor that holds the lock until every copy of it is closed, or None if it is taken."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def remove(path: str) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove(os.path.join(path, name))
        os.rmdir(path)


def unlock_folder(path: str) -> bool:
    """Whether this is a folder, and no link to one. If a program took away its owner's permissions, they come back."""
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return False
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        with contextlib.suppress(PermissionError):  # it is another user's, and may still be usable
            os.chmod(path, mode | stat.S_IRWXU)
    return stat.S_ISDIR(mode)


def copy(path: str, to: str) -> None:
    """shutil would add its imports to every run."""
    with open(path, "rb") as source, open(to, "wb") as target:
        while chunk := source.read(CHUNK_BYTES):
            target.write(chunk)


def sha256(path: str, copy_to: str | None = None) -> str:
    """The file's hash. A copy made in the same pass is certain to have that hash."""
    digest = hashlib.sha256()
    with open(path, "rb") as source, open(copy_to or os.devnull, "wb") as target:
        while chunk := source.read(CHUNK_BYTES):
            digest.update(chunk)
            target.write(chunk)
    return digest.hexdigest()


def walk(top: str, is_skipped: Callable[[str], bool] = lambda name: False) -> Iterator[os.DirEntry[str]]:
    """All that lies below a folder, the shallowest first. It follows no link, and skips what it cannot read."""
    folders = collections.deque([top])
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif not is_skipped(entry.name):
                    folders.append(entry.path)
                    yield entry


def files_under(path: str, endings: str | tuple[str, ...] = "") -> list[str]:
    """Regular files and links to them, so never a FIFO or a device, which could block whoever reads it."""
    found = [path] + [entry.path for entry in walk(path)]
    return [path for path in found if path.endswith(endings) and os.path.isfile(path)]


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
