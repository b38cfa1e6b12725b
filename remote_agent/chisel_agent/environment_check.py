"""Notices that a Python environment has lost files, as it does to a scratch cleaner, and has it made again.

An inventory holds the date and the number of entries of each folder below it. Removing a file changes its folder's
date, so a check costs one stat for each folder. An environment's inventory is its `ready` marker. uv's cache has one
too, because uv installs from it whatever is left of a package.
"""

from __future__ import annotations

import os

from chisel_agent import disk
from chisel_agent.jobs import Job, has_run_setup
from chisel_agent.protocol import Message

_ESSENTIAL = ("pyvenv.cfg", "bin/python")


def discard_if_damaged(job: Job, marker: str) -> None:
    of_cache = _of_uv_cache(job)
    if not os.path.exists(marker):
        if not _is_whole(of_cache):
            disk.remove(os.path.dirname(of_cache))
        return
    can_start = all(os.path.lexists(f"{os.path.dirname(marker)}/{name}") for name in _ESSENTIAL)
    if not (can_start and _is_whole(marker)):
        job.say("The Python environment has lost files, so it is made again")
        disk.remove(marker)
        disk.remove(os.path.dirname(of_cache))


def record(job: Job, marker: str, result: Message) -> None:
    """Take stock of a new environment, or of one that `setup` may have changed on purpose."""
    if os.path.exists(marker) and (has_run_setup(result) or os.path.getsize(marker) == 0):
        _take(marker)
        if os.path.isdir(os.path.dirname(_of_uv_cache(job))):
            _take(_of_uv_cache(job))


def _of_uv_cache(job: Job) -> str:
    return os.path.join(job.root, "caches", "uv", "chisel-inventory.json")


def _take(inventory: str) -> None:
    top = os.path.dirname(inventory)
    below = [entry.path for entry in disk.walk(top, _is_temporary) if entry.is_dir(follow_symlinks=False)]
    disk.write_json(inventory, {path[len(top) :]: (os.stat(path).st_mtime_ns, _count(path)) for path in (top, *below)})


def _is_whole(inventory: str) -> bool:
    """True also if there is no inventory to judge by."""
    top, folders = os.path.dirname(inventory), disk.read_json(inventory) or {}
    try:
        return all(
            os.stat(top + folder).st_mtime_ns == mtime_ns or _count(top + folder) >= count
            for folder, (mtime_ns, count) in folders.items()
        )
    except FileNotFoundError:
        return False


def _count(folder: str) -> int:
    return sum(not _is_temporary(name) for name in os.listdir(folder))


def _is_temporary(name: str) -> bool:
    return name == "__pycache__" or name.startswith(".tmp")
