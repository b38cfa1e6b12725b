"""Notices that a Python environment has lost files, as it does to a scratch cleaner, and has it made again.

The environment's `ready` marker holds the date and the number of entries of each of its folders. Removing a file
changes its folder's date, so a check costs one stat for each folder.
"""

from __future__ import annotations

import os

from chisel_agent import disk
from chisel_agent.jobs import Job
from chisel_agent.protocol import Message

_ESSENTIAL = ("pyvenv.cfg", "bin/python")


def discard_if_damaged(job: Job, marker: str) -> None:
    home = os.path.dirname(marker)
    if not os.path.exists(marker):
        return
    folders = disk.read_json(marker) or {}
    if all(os.path.lexists(f"{home}/{name}") for name in _ESSENTIAL) and all(
        _is_whole(home + folder, mtime_ns, count) for folder, (mtime_ns, count) in folders.items()
    ):
        return
    job.say("The Python environment has lost files, so it is made again")
    disk.remove(marker)
    disk.remove(os.path.join(job.root, "caches", "uv"))  # which would supply packages that lack the same files


def record(marker: str, result: Message) -> None:
    """Take stock of a new environment, or of one that `setup` may have changed on purpose."""
    home = os.path.dirname(marker)
    was_set_up = any(step["kind"] == "setup" and not step.get("reused") for step in result.get("steps", ()))
    if os.path.exists(marker) and (was_set_up or os.path.getsize(marker) == 0):
        below = [entry.path for entry in disk.walk(home, _is_bytecode) if entry.is_dir(follow_symlinks=False)]
        folders = {path[len(home) :]: (os.stat(path).st_mtime_ns, _count(path)) for path in (home, *below)}
        disk.write_json(marker, folders)


def _is_whole(folder: str, mtime_ns: int, count: int) -> bool:
    try:
        return os.stat(folder).st_mtime_ns == mtime_ns or _count(folder) >= count
    except FileNotFoundError:
        return False


def _count(folder: str) -> int:
    return sum(not _is_bytecode(name) for name in os.listdir(folder))


def _is_bytecode(name: str) -> bool:
    return name == "__pycache__"
