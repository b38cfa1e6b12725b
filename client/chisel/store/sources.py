"""Keeps the source files of a run beside its results, and shows how those of two runs differ."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from chisel import disk
from chisel.model.run import Run
from chisel.store.safe_paths import Names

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
_PARTIAL = ".sources-partial"


def keep(files: Mapping[str, tuple[str, os.stat_result]], preferred: Iterable[str], directory: Path) -> None:
    """Keeps all of a small project, but of a large one only what was named or just edited, so that runs stay small."""
    remotes = [remote for remote in files if remote.endswith(_ENDINGS)]
    is_small = len(remotes) <= _MOST_FILES
    (directory / _PARTIAL).touch()  # first, in case the disk fills up or chisel is killed
    if not is_small:
        wanted = dict.fromkeys(preferred)
        remotes = [remote for remote in wanted if remote in files and remote.endswith(_ENDINGS)]
    names = Names()
    for remote in remotes[:_MOST_FILES]:
        local, info = files[remote]
        if stat.S_ISREG(info.st_mode) and info.st_size <= _LARGEST_BYTES:
            copy = directory / "sources" / names.local(remote)
            with contextlib.suppress(FileNotFoundError):  # gone since
                copy.parent.mkdir(parents=True, exist_ok=True)
                disk.write_atomically(copy, Path(local).read_bytes())
    if is_small:
        (directory / _PARTIAL).unlink()


def difference(before: Run, after: Run) -> str:
    """A unified diff. It is empty if the sources are alike, or if a run kept none."""
    old, new = kept(before), kept(after)
    is_whole = old and new and not any((run.directory / _PARTIAL).exists() for run in (before, after))
    # A file that a run did not keep was not necessarily added or removed.
    pairs = [(name, name) for name in sorted(old.keys() | new.keys() if is_whole else old.keys() & new.keys())]
    gone, come = list(old.keys() - new.keys()), list(new.keys() - old.keys())
    if is_whole and len(gone) == len(come) == 1 and Path(gone[0]).suffix == Path(come[0]).suffix:
        pairs = [(gone[0], come[0]), *(names for names in pairs if names[0] not in (*gone, *come))]  # v1.cu, v2.cu
    return "".join(line for first, second in pairs for line in unified(first, old.get(first), second, new.get(second)))


def kept(run: Run) -> dict[str, Path]:
    return kept_in(run.directory)


def kept_in(directory: Path) -> dict[str, Path]:
    """Symbolic links are never followed: a run may come from someone else, and its diff may be posted in public."""
    folder = directory / "sources"
    if folder.is_symlink():
        return {}
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names if not name.endswith(".pyc"))
    return {path.relative_to(folder).as_posix(): path for path in paths if stat.S_ISREG(path.lstat().st_mode)}


def unified(old_name: str, old: Path | None, new_name: str, new: Path | None) -> Iterator[str]:
    import difflib

    # As bytes, since a form feed ends a line of text but none of the compiler's.
    sides = [path.read_bytes().splitlines() if path else [] for path in (old, new)]
    if sides[0] != sides[1]:
        first, second = ([line.decode(errors="replace") + "\n" for line in side] for side in sides)
        yield from difflib.unified_diff(
            first, second, f"a/{old_name}" if old else "/dev/null", f"b/{new_name}" if new else "/dev/null"
        )
