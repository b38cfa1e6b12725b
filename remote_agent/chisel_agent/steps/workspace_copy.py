"""A copy of the workspace, for the starts of a program whose writes must not count. It may have edits to try."""

from __future__ import annotations

import difflib
import os
import re
import shutil
import stat
from typing import Dict, List, Tuple

from chisel_agent import disk
from chisel_agent.steps import trackers

Edits = Dict[str, List[Tuple[int, int, str]]]  # by file: a start, an end, and the bytes for that place as Latin-1
_Stamp = Tuple[int, ...]


def workspace_above(cwd: str) -> str:
    """`cwd` is the working directory's path within the workspace."""
    return os.path.normpath(os.path.join(os.getcwd(), *[os.pardir for part in cwd.split("/") if part]))


class WorkspaceCopy:
    def __init__(self, workspace: str, folder: str) -> None:
        self._workspace, self.folder = workspace, folder
        self._stamps: dict[str, _Stamp] = {}  # of each copy as it was made

    def variables(self, cwd: str, site: str) -> dict[str, str]:
        """Returns the environment for a start in the copy's folder `cwd`, with the sitecustomize that is in `site`."""
        path = os.pathsep.join(filter(None, (site, os.environ.get("PYTHONPATH"))))
        folder = os.path.normpath(os.path.join(self.folder, cwd))
        return {**os.environ, **trackers.without_uploads(self.folder), "PWD": folder, "PYTHONPATH": path}

    def prepare(self, edits: Edits) -> None:
        """Undoes what the last trial wrote, so that none resumes from another's checkpoint."""
        self._restore("")
        for name, own in edits.items():
            path = os.path.join(self.folder, name)
            mode = stat.S_IMODE(os.stat(path).st_mode)
            disk.remove(path)  # it may be a link
            disk.remove(os.path.join(os.path.dirname(path), "__pycache__"))  # which goes by size and whole seconds
            with open(path, "wb") as file:
                file.write(self._edited(name, own))
            os.chmod(path, mode)

    def _restore(self, inner: str) -> None:
        source, copy = os.path.join(self._workspace, inner), os.path.join(self.folder, inner)
        if not disk.unlock_folder(copy.rstrip("/")):
            disk.remove(copy.rstrip("/"))
            os.makedirs(copy)
        wanted = {entry.name: entry for entry in os.scandir(source) if entry.name != "__pycache__"}
        for name in set(os.listdir(copy)) - set(wanted):
            disk.remove(os.path.join(copy, name))
        for name, entry in wanted.items():
            path = os.path.join(copy, name)
            if entry.is_dir(follow_symlinks=False):
                self._restore(os.path.join(inner, name))
            elif not os.path.lexists(path) or self._stamps.get(path) != _stamp(path):
                disk.remove(path)
                if entry.is_symlink():
                    os.symlink(self._target_of(entry.path), path)
                elif entry.is_file():
                    shutil.copy2(entry.path, path)
                if os.path.lexists(path):
                    self._stamps[path] = _stamp(path)

    def _target_of(self, link: str) -> str:
        """A link into the workspace leads into the copy."""
        target = os.path.realpath(link)
        inner = os.path.relpath(target, os.path.realpath(self._workspace))
        return target if inner.split("/")[0] == os.pardir else os.path.join(self.folder, inner)

    def _original(self, name: str) -> bytes:
        with open(os.path.join(self._workspace, name), "rb") as file:
            return file.read()

    def _edited(self, name: str, edits: list[tuple[int, int, str]]) -> bytes:
        original, result, done, lines = self._original(name), b"", 0, set()
        # At one place, whole lines go before an edit of the line that is there.
        for start, end, text in sorted(edits, key=lambda edit: (edit[0], not edit[2].endswith(("\n", "\r")))):
            if (start, text) in lines:
                continue  # two fixes need the same import
            if text.endswith(("\n", "\r")):
                lines.add((start, text))
            result += original[done:start]
            result += (text[2:] if text.startswith(", ") and result.rstrip().endswith(b"(") else text).encode("latin-1")
            done = max(done, end)
        return result + original[done:]

    def patch(self, edits: Edits, paths: dict[str, str]) -> bytes:
        """`paths` has each file's name in the user's project.

        The diff has no `diff --git` lines. With them, git would skip it in a project below a repository's root.
        """
        parts = []
        for name in sorted(edits):
            before, after = _lines(self._original(name)), _lines(self._edited(name, edits[name]))
            old, new = (_quoted(f"{side}/{paths[name]}") for side in "ab")
            for line in difflib.diff_bytes(difflib.unified_diff, before, after, old, new):
                parts.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
        return b"".join(parts)


def _lines(content: bytes) -> list[bytes]:
    """For git, only a line feed ends a line."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def _stamp(path: str) -> _Stamp:
    info = os.lstat(path)
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name and b" " not in name else b'"%s"' % escaped
