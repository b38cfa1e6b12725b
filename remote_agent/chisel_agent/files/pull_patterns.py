"""Finds the files that the patterns of --pull match.

The patterns mean what they do to `glob`, which cannot be stopped and goes round a loop of links without end.
"""

from __future__ import annotations

import fnmatch
import heapq
import os
import re
import stat
from typing import Iterator, NamedTuple

from chisel_agent.protocol import MOST_FOLDERS_DEEP

WILDCARD = re.compile(r"[*?[]")


class Match(NamedTuple):
    links: int  # how many lie on the way to it
    name: str  # relative to the working directory
    real_path: str
    size: int
    changed_ns: int


class _Folder(NamedTuple):
    links: int
    name: str
    real_path: str
    pattern: str
    parts: tuple[str, ...]  # what is left of the pattern; with nothing left, all that the folder holds matches


class Search:
    """Each folder is searched once, by the name that has the fewest links on the way."""

    def __init__(self, cwd: str, patterns: list[str]) -> None:
        self.matches: dict[str, list[Match]] = {pattern: [] for pattern in patterns}
        self.passed_over: dict[str, str] = {}  # the name of each path that could not be used, and why
        self.current = ""  # the name of the folder that is being searched
        self.is_stopped = False  # set by another thread
        self._top = os.path.realpath(cwd)
        self._waiting = sorted(_Folder(0, "", self._top, pattern, tuple(pattern.split("/"))) for pattern in patterns)

    def run(self) -> None:
        searched = set()
        while self._waiting and not self.is_stopped:
            folder = heapq.heappop(self._waiting)
            if (key := (folder.real_path, folder.pattern, folder.parts)) not in searched:
                searched.add(key)
                self.current = folder.name
                self._search(folder)

    def _search(self, folder: _Folder) -> None:
        if not folder.parts:
            for entry in self._entries(folder):
                if not (entry.is_symlink() and os.path.isdir(entry.path)):
                    self._examine(folder, entry.name, ())
            return
        part, rest = folder.parts[0], folder.parts[1:]
        if part in ("", ".", "**"):
            heapq.heappush(self._waiting, folder._replace(parts=rest))
        if part == "**":
            for entry in self._entries(folder):
                if not entry.name.startswith(".") and (entry.is_symlink() or entry.is_dir()):
                    self._examine(folder, entry.name, folder.parts)
        elif WILDCARD.search(part):
            for entry in self._entries(folder):
                if fnmatch.fnmatchcase(entry.name, part) and (part.startswith(".") or not entry.name.startswith(".")):
                    self._examine(folder, entry.name, rest)
        elif part not in ("", "."):
            self._examine(folder, part, rest, is_literal=True)

    def _entries(self, folder: _Folder) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(folder.real_path) as entries:
                for entry in entries:
                    if self.is_stopped:
                        return
                    yield entry
        except OSError as error:
            self.passed_over[folder.name or "."] = str(error.strerror)

    def _examine(self, folder: _Folder, child: str, parts: tuple[str, ...], *, is_literal: bool = False) -> None:
        name, path = os.path.join(folder.name, child), os.path.join(folder.real_path, child)
        is_link = False
        try:
            info = os.lstat(path)
            if is_link := stat.S_ISLNK(info.st_mode):
                info, path = os.stat(path), os.path.realpath(path)
        except OSError as error:
            if is_link and not parts:
                self.passed_over[name] = f"a broken link: {error.strerror}"
            elif not is_link and not isinstance(error, FileNotFoundError):
                self.passed_over[name] = str(error.strerror)
            return
        links = folder.links + 1 if is_link else folder.links
        if stat.S_ISDIR(info.st_mode):
            if name.count("/") >= MOST_FOLDERS_DEEP:
                self.passed_over[name] = f"more than {MOST_FOLDERS_DEEP} folders deep"
            elif is_literal or not is_link or not self._is_loop(folder, name, path):
                heapq.heappush(self._waiting, _Folder(links, name, path, folder.pattern, parts))
        elif not parts and stat.S_ISREG(info.st_mode):
            self.matches[folder.pattern].append(Match(links, name, path, info.st_size, info.st_ctime_ns))
        elif not parts:
            self.passed_over[name] = "not a regular file"

    def _is_loop(self, folder: _Folder, name: str, target: str) -> bool:
        """Whether a link leads to a folder above itself or above the working directory."""
        if not (_is_within(folder.real_path, target) or _is_within(self._top, target)):
            return False
        if not _is_within(target, self._top):  # what is inside the working directory has a name without the link
            self.passed_over[name] = f"a link up to {target}, which no wildcard follows"
        return True


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
