"""Decides which files a sync leaves out.

Inside a repository git says what it ignores. pathspec reads .chiselignore files, and .gitignore files where git
cannot answer. Paths are absolute, with forward slashes.
"""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from chisel import disk
from chisel.errors import UsageError

if TYPE_CHECKING:
    from pathspec import PathSpec, Pattern

FILE_NAMES = (".gitignore", ".chiselignore")
_GIT_LIMIT_S = 300
# pathspec also matches everything below a matching folder, whereas git judges each entry by itself. So patterns and
# paths both get an ending that no parent folder has.
_FILE_END, _FOLDER_END, _ANY_END = "\1f", "\1d", "\1?"
# pathspec has no POSIX classes.
_CLASSES = dict(alnum="a-zA-Z0-9", alpha="a-zA-Z", blank=" \t", cntrl="\2-\37\177", digit="0-9", graph='"-.0-~!')
_CLASSES |= dict(lower="a-z", print=" -.0-~", punct=":-@!-.[-`{-~", space=" \t-\r", upper="A-Z", xdigit="0-9a-fA-F")


@dataclass(frozen=True)
class _IgnoreFile:
    folder: str
    data: bytes
    fold_case: bool

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """None if no line matches."""
        path = path[len(self.folder) :].lstrip("/") + (_FOLDER_END if is_folder else _FILE_END)
        path = path.lower() if self.fold_case else path
        return self._spec.check_file(path).include if self._fixed_parts.search(path) else None

    @functools.cached_property
    def _lines(self) -> list[str]:
        text = disk.decode_text(self.data)
        lines = (re.sub(r"(?<!\\) +$", "", line) for line in (text.lower() if self.fold_case else text).splitlines())
        return [line for line in lines if line.strip("!/") and not line.startswith("#")]

    @functools.cached_property
    def _fixed_parts(self) -> re.Pattern[str]:
        """A path can match a line only if it holds the line's longest fixed part. That spares pathspec most paths."""
        starts = (re.split(r"[\[\\]", line)[0] for line in self._lines)
        return re.compile("|".join(re.escape(max(re.split("[*?/!]", start), key=len)) for start in starts))

    @functools.cached_property
    def _spec(self) -> "PathSpec[Pattern]":
        from pathspec import PathSpec, lookup_pattern

        patterns = []
        for line in self._lines:
            end = _FOLDER_END if line.endswith("/") else _ANY_END
            line = re.sub(r"/\*\*$", "/**/*", line.removesuffix("/"))
            line = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], ""), line)
            with contextlib.suppress(ValueError, re.error):  # in git too, an invalid pattern matches nothing
                patterns.append(lookup_pattern("gitignore")(line + end))
        return PathSpec(patterns)


@dataclass(frozen=True)
class Rules:
    """The rules in force inside one folder. The innermost file comes first."""

    repository: str | None = None  # where to ask git; None if pathspec reads the .gitignore files
    git: tuple[_IgnoreFile, ...] = ()
    chisel: tuple[_IgnoreFile, ...] = ()
    fold_case: bool = False  # core.ignoreCase, which git turns on for Macs and Windows

    def entering(self, folder: str) -> Self:
        git, chisel = (self._read(folder, name) for name in FILE_NAMES)
        return replace(self, git=git + self.git, chisel=chisel + self.chisel)

    def _read(self, folder: str, name: str) -> tuple[_IgnoreFile, ...]:
        try:
            return (_IgnoreFile(folder, Path(folder, name).read_bytes(), self.fold_case),)
        except OSError:
            return ()


class Entry(NamedTuple):
    rules: Rules  # of the folder that holds it
    path: str
    is_folder: bool


def judge(entries: Sequence[Entry]) -> list[Rules | None]:
    """Returns None for each ignored entry, and for the others the rules that they pass on to their contents."""
    by_git: dict[str, bool] = {}
    for repository in {entry.rules.repository for entry in entries if entry.rules.repository}:
        by_git |= _ask_git(repository, [entry.path for entry in entries if entry.rules.repository == repository])
    return [_judge(entry, by_git.get(entry.path)) for entry in entries]


def _judge(entry: Entry, git_ignores: bool | None) -> Rules | None:
    rules = entry.rules
    # git cannot read a .gitignore in UTF-16, which is what PowerShell's > writes.
    unread = rules.git if git_ignores is None else (file for file in rules.git if b"\0" in file.data[:4])
    for file in (*rules.chisel, *unread):
        if (ignores := file.ignores(entry.path, entry.is_folder)) is not None:
            # git would go on to ignore all of a folder that this line has brought back.
            return None if ignores else replace(rules, repository=None) if git_ignores else rules
    return None if git_ignores else rules


def _ask_git(repository: str, paths: list[str]) -> dict[str, bool]:
    """Returns whether git ignores each path, or nothing if git is missing or refuses the repository."""
    question = "".join(f"./{path[len(repository) :].lstrip('/')}\0" for path in paths)
    answer = _git(repository, "check-ignore", "--no-index", "--stdin", "-z", "--verbose", "-n", stdin=question)
    patterns = answer.split("\0")[2::4]
    if len(patterns) != len(paths):
        return {}
    return {path: pattern[:1] not in ("", "!") for path, pattern in zip(paths, patterns, strict=True)}


def rules_for(folder: Path, project_root: Path) -> Rules:
    """Returns the rules inside a named folder. Naming it overrules those that ignore it, or all that it holds."""
    repository = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
    tops = [top for top in (repository, project_root) if top and folder.is_relative_to(top)]
    top = min(tops, key=lambda path: len(path.parts), default=folder)
    fold_case = bool(repository) and _git(folder, "config", "--bool", "core.ignoreCase").strip() == "true"
    rules = no_rules = Rules(fold_case=fold_case)
    for part in folder.relative_to(top).parts:
        rules = replace(rules, repository=top.as_posix()) if top == repository else rules
        passed_on = judge([Entry(rules.entering(top.as_posix()), (top / part).as_posix(), True)])[0]
        rules, top = passed_on or no_rules, top / part
        if passed_on is None:
            break
    rules = (replace(rules, repository=top.as_posix()) if top == repository else rules).entering(folder.as_posix())
    if project_root.is_relative_to(folder):
        return rules  # at the root, rules that ignore every name are a list of what to keep
    # A name that nobody has is ignored by `data/*`, as beside `!data/.gitkeep`.
    return judge([Entry(rules, f"{folder.as_posix()}/\2\3\4", False)])[0] or no_rules


def tracked_paths(folder: Path) -> set[str]:
    """Returns every tracked path under a folder, with the folders on the way to it."""
    paths = set(_git(folder, "ls-files", "-z", "--recurse-submodules").split("\0")) - {""}
    for path in list(paths):
        while (path := path.rpartition("/")[0]) and path not in paths:
            paths.add(path)
    return paths


def _git(folder: Path | str, *arguments: str, stdin: str = "") -> str:
    command, env = ["git", *arguments], {**os.environ, "GIT_FLUSH": "0"}
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, input=os.fsencode(stdin), capture_output=True, timeout=_GIT_LIMIT_S
        )
    except OSError:
        return ""
    except subprocess.TimeoutExpired as error:
        hint = f"Check that `git {arguments[0]}` works there."
        raise UsageError(f"git has not answered in {folder} for {_GIT_LIMIT_S} s.", hint) from error
    return os.fsdecode(done.stdout)
