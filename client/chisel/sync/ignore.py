"""Git's ignore rules, applied to one entry at a time as git applies them.

pathspec matches whole paths instead, and would add 120 ms to a run over 5,000 files.
"""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

FILE_NAMES = (".gitignore", ".chiselignore")

_TOKEN = re.compile(r"\\.|\*+|\?|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|.", re.S)
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "lower": "a-z",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


@dataclass(frozen=True)
class _RuleSet:
    """One file's patterns as a regular expression, latest first, with a group for each."""

    base: str  # the folder that they are relative to, ending in a slash
    pattern: re.Pattern[str]
    ignores: tuple[bool, ...]


@dataclass(frozen=True)
class Rules:
    """The rules in force inside one folder. Paths are absolute, with forward slashes."""

    git: tuple[_RuleSet, ...] = ()
    chisel: tuple[_RuleSet, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.git or self.chisel)

    def entering(self, folder: str) -> Self:
        git, chisel = (_read(Path(folder, name), folder) for name in FILE_NAMES)
        return type(self)(git + self.git, chisel + self.chisel)

    def ignores(self, path: str, is_folder: bool) -> bool:
        for rules in self.chisel + self.git:
            match = rules.pattern.fullmatch(path + "/" if is_folder else path, len(rules.base))
            if match and match.lastindex:
                return rules.ignores[match.lastindex - 1]
        return False


def repository_of(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def rules_above(folder: Path, project_root: Path) -> Rules:
    """What a folder inherits: nothing if it is itself ignored, for then naming it overrules them."""
    repository = repository_of(folder)
    tops = [top for top in (repository, project_root) if top and folder.is_relative_to(top)]
    top = min(tops, key=lambda path: len(path.parts), default=folder)
    rules = Rules(_repository_rules(repository) if repository else ())
    for part in folder.relative_to(top).parts:
        rules = rules.entering(top.as_posix())
        top /= part
        if rules.ignores(top.as_posix(), is_folder=True):
            return Rules()
    return rules


def tracked_paths(folder: Path) -> set[str]:
    """Every tracked path under a folder, with the folders on the way to it."""
    paths = set(_git(folder, "ls-files", "-z", "--recurse-submodules").split("\0")) - {""}
    for path in list(paths):
        while (path := path.rpartition("/")[0]) and path not in paths:
            paths.add(path)
    return paths


def _repository_rules(repository: Path) -> tuple[_RuleSet, ...]:
    exclude = Path(".git/info/exclude")
    if not (repository / ".git").is_dir():  # a worktree or a submodule
        exclude = Path(_git(repository, "rev-parse", "--git-path", "info/exclude").strip() or exclude)
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    personal = Path(_git(repository, "config", "--path", "core.excludesFile").strip() or default)
    return _read(repository / exclude, repository.as_posix()) + _read(repository / personal, repository.as_posix())


def _git(folder: Path, *arguments: str) -> str:
    try:
        return os.fsdecode(subprocess.run(["git", *arguments], cwd=folder, capture_output=True).stdout)
    except OSError:
        return ""


def _read(path: Path, folder: str) -> tuple[_RuleSet, ...]:
    try:
        data = path.read_bytes()
    except OSError:
        return ()
    # PowerShell's > writes UTF-16.
    text = data.decode("utf-16", "replace") if data[:2] == b"\xff\xfe" else data.decode("utf-8-sig", "surrogateescape")
    lines = [re.sub(r"(?<!\\) +$", "", line.removesuffix("\r")) for line in reversed(text.split("\n"))]
    lines = [line for line in lines if line.strip("!/") and not line.startswith("#")]
    if not lines:
        return ()
    pattern = "|".join(f"({_translate(line.removeprefix('!'))})" for line in lines)
    ignores = tuple(not line.startswith("!") for line in lines)
    return (_RuleSet(folder.rstrip("/") + "/", re.compile(pattern, re.S), ignores),)


def _translate(pattern: str) -> str:
    """A regular expression for a path below the rule's folder. Folders end in a slash."""
    end = "/" if pattern.endswith("/") else "/?"
    pattern = pattern.removesuffix("/")
    *folders, name = pattern.removeprefix("/").split("/")
    start = "" if "/" in pattern else "(?:.*/)?"
    middle = "".join("(?:.*/)?" if _is_globstar(part) else _translate_name(part) + "/" for part in folders)
    return start + middle + (".*[^/]" if "/" in pattern and _is_globstar(name) else _translate_name(name)) + end


def _is_globstar(part: str) -> bool:
    return len(part) > 1 and not part.strip("*")


def _translate_name(name: str) -> str:
    parts = ["(?=[^/])"] if not name.strip("*") else []
    for token in _TOKEN.findall(name):
        if token in ("[", "\\"):
            return "(?!)"  # git takes an unfinished bracket or escape for a pattern that matches nothing
        if token[0] == "[":
            parts.append(_translate_class(token[1:-1]))
        else:
            parts.append("[^/]*" if token[0] == "*" else "[^/]" if token == "?" else re.escape(token[-1]))
    return "".join(parts)


def _translate_class(body: str) -> str:
    negated = body[:1] in ("!", "^")
    members = ""
    for named, low, high in re.findall(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", body[negated:], re.S):
        members += _CLASSES.get(named, "") + re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
    return f"(?!/)[{'^' * negated}{members}]" if members else "(?!)"
