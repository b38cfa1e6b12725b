"""Naming, finding and signalling the processes that a job started, and no others."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Iterable, TypedDict

_PR_SET_CHILD_SUBREAPER = 36


class Identity(TypedDict):
    host: str
    boot_id: str
    pid: int
    started: str


def boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return ""


def identify(pid: int) -> Identity:
    fields = _stat(pid)
    return {"host": os.uname().nodename, "boot_id": boot_id(), "pid": pid, "started": fields[19] if fields else ""}


def is_alive(identity: Identity) -> bool:
    """Whether this very process still runs, not another that has its number now."""
    if identify(identity["pid"]) != identity:
        return False
    try:
        os.kill(identity["pid"], 0)
    except OSError:
        return False
    return _stat(identity["pid"])[:1] != ["Z"]


def adopt_orphans() -> None:
    """Keep daemons among our descendants: nsys starts the program in a session of its own."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(pid: int, spare: Iterable[int] = ()) -> list[int]:
    """Living processes below `pid`, leaving out the families of those in `spare`."""
    children: dict[int, list[int]] = {}
    if os.path.isdir("/proc"):
        for name in os.listdir("/proc"):
            fields = _stat(int(name)) if name.isdigit() else None
            if fields and fields[0] != "Z":
                children.setdefault(int(fields[1]), []).append(int(name))
    found, spared = [pid], set(spare)
    for parent in found:
        found.extend(child for child in children.get(parent, []) if child not in spared)
    return found[1:]


def send(number: int, group: int, others: Iterable[int]) -> None:
    """Signal a process group and these processes, each exactly once."""
    for pid in others:
        with contextlib.suppress(OSError):
            if os.getpgid(pid) != group:
                os.kill(pid, number)
    with contextlib.suppress(OSError):
        os.killpg(group, number)


def exit_code(status: int) -> int:
    """A wait status as a shell reports it."""
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _stat(pid: int) -> list[str]:
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            return file.read().rpartition(")")[2].split()
    except OSError:
        return []
