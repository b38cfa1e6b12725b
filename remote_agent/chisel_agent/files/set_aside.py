"""Keeps what a program wrote when a sync needs its place. Nothing here is ever deleted by chisel.

Files wait in a folder of their slot until a job ends and reports them. So if a sync is interrupted or its job is lost,
the slot's next job still says where they are.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import stat

from chisel_agent import disk
from chisel_agent.protocol import digest_of, link_entry


class Displaced:
    def __init__(self, workspace: str, slot_number: int) -> None:
        self._top = os.path.join(workspace, "displaced")
        self._unreported = os.path.join(self._top, f"unreported-{slot_number}")

    def keep(self, full: str, path: str) -> None:
        """Move the file or folder at `full` here. `path` is its name in the workspace."""
        for attempt in itertools.count(1):
            top = self._unreported if attempt == 1 else f"{self._unreported}/version-{attempt}"
            if _is_free(top, path):
                os.makedirs(os.path.dirname(f"{top}/{path}"), exist_ok=True)
                os.rename(full, f"{top}/{path}")
                return

    def has_unreported(self) -> bool:
        return os.path.isdir(self._unreported)

    def assign_to(self, job_id: str) -> str:
        """Rename the waiting folder after the job that reports it. Returns the new path."""
        folder = os.path.join(self._top, job_id)
        os.rename(self._unreported, folder)
        return folder


def _is_free(top: str, path: str) -> bool:
    """Whether nothing is at that path yet, and no file or link stands where it needs a folder."""
    for name in path.split("/"):
        if os.path.lexists(top) and not disk.unlock_folder(top):
            return False
        top = f"{top}/{name}"
    return not os.path.lexists(top)


def has_other_content(full: str, entries: list[str]) -> bool:
    """Whether a file or link holds something that none of these manifest entries does. Dates and modes do not count."""
    try:
        mode = os.lstat(full).st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISLNK(mode):
        return link_entry(os.readlink(full)) not in entries
    if not stat.S_ISREG(mode):
        return False  # a FIFO or a socket stores nothing
    with contextlib.suppress(PermissionError):  # another user's file cannot be compared, so it is kept
        if not mode & stat.S_IRUSR:
            os.chmod(full, mode | stat.S_IRUSR)
        return disk.sha256(full) not in map(digest_of, entries)
    return True
