"""Keeps the source files of a run beside its results."""

import contextlib
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from chisel.store.names import Names
from chisel.sync.selection import Selection

_ENDINGS = (
    ".cu",
    ".cuh",
    ".hip",
    ".h",
    ".hpp",
    ".inl",
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".py",
    "CMakeLists.txt",
    "Makefile",
)
_MOST_FILES = 200
_LARGEST_BYTES = 1 << 20


def keep(selection: Selection, changed: Iterable[str], directory: Path) -> None:
    """All of a small project. Of a large one, what was named or just edited: runs must stay cheap."""
    remotes = [remote for remote in selection.entries if remote.endswith(_ENDINGS)]
    if len(remotes) > _MOST_FILES:
        wanted = dict.fromkeys([*selection.roots, *changed])
        remotes = [remote for remote in wanted if remote in selection.entries and remote.endswith(_ENDINGS)]
    names = Names()
    for remote in remotes[:_MOST_FILES]:
        local, info = selection.entries[remote]
        if stat.S_ISREG(info.st_mode) and info.st_size <= _LARGEST_BYTES:
            copy = directory / "sources" / names.local(remote)
            with contextlib.suppress(FileNotFoundError):  # gone since
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(local, copy)
