"""Git's ignore rules, applied to one entry at a time as git applies them.

pathspec matches whole paths instead, and would add 120 ms to a run over 5,000 files.
"""

import itertools
import os
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from chisel.errors import UsageError

FILE_NAMES = (".gitignore", ".chiselignore")

_TOKEN = re.compile(r"\\.|\*+|\?|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|.", re.S)
_GIT_LIMIT_S = 300
_STAR = "[^/]*"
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
    """Neighbouring lines of one file that all ignore, or all let through. Folders end in a slash."""

    base: str  # the folder that they are relative to
    names: re.Pattern[str]
    paths: re.Pattern[str]
    ignores: bool


@dataclass(frozen=True)
class Rules:
    """The rules in force inside one folder. Paths are absolute, with forward slashes."""

    git: tuple[_RuleSet, ...] = ()
    chisel: tuple[_RuleSet, ...] = ()
    fold_case: bool = False  # core.ignoreCase, which git turns on for Macs and Windows

    def __bool__(self) -> bool:
        return bool(self.git or self.chisel)

    def entering(self, folder: str) -> Self:
        git, chisel = (_read(Path(folder, name), folder, self.fold_case) for name in FILE_NAMES)
        return replace(self, git=git + self.git, chisel=chisel + self.chisel)

    def ignores(self, path: str, is_folder: bool) -> bool:
        name_at, path = path.rfind("/") + 1, path + "/" if is_folder else path
        for rules in self.chisel + self.git:  # latest first
            if rules.names.fullmatch(path, name_at) or rules.paths.fullmatch(path, len(rules.base)):
                return rules.ignores
        return False


def repository_of(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def rules_for(folder: Path, project_root: Path) -> Rules:
    """The rules inside a named folder. Naming it overrules those that ignore it, or all that it holds."""
    repository = repository_of(folder)
    tops = [top for top in (repository, project_root) if top and folder.is_relative_to(top)]
    top = min(tops, key=lambda path: len(path.parts), default=folder)
    rules = _repository_rules(repository) if repository else Rules()
    none = Rules(fold_case=rules.fold_case)
    for part in folder.relative_to(top).parts:
        rules = rules.entering(top.as_posix())
        top /= part
        if rules.ignores(top.as_posix(), is_folder=True):
            rules = none
            break
    rules = rules.entering(folder.as_posix())
    # `data/*` beside `!data/.gitkeep`. At the root, such rules are a list of what to keep.
    ignores_any_name = rules.ignores(f"{folder.as_posix()}/\x01\x02\x03", is_folder=False)
    return none if ignores_any_name and not project_root.is_relative_to(folder) else rules


def tracked_paths(folder: Path) -> set[str]:
    """Every tracked path under a folder, with the folders on the way to it."""
    paths = set(_git(folder, "ls-files", "-z", "--recurse-submodules").split("\0")) - {""}
    for path in list(paths):
        while (path := path.rpartition("/")[0]) and path not in paths:
            paths.add(path)
    return paths


def _repository_rules(repository: Path) -> Rules:
    exclude = Path(".git/info/exclude")
    if not (repository / ".git").is_dir():  # a worktree or a submodule
        exclude = Path(_git(repository, "rev-parse", "--git-path", "info/exclude").strip() or exclude)
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    listed = _git(repository, "config", "-z", "--get-regexp", r"^core\.(excludesfile|ignorecase)$").split("\0")
    settings = {name: value for name, _, value in (entry.partition("\n") for entry in listed)}
    personal = os.path.expanduser(settings.get("core.excludesfile") or default)
    fold_case = settings.get("core.ignorecase", "no").lower() in ("", "true", "yes", "on", "1")
    files = (_read(repository / path, repository.as_posix(), fold_case) for path in (exclude, personal))
    return Rules(git=sum(files, ()), fold_case=fold_case)


def _git(folder: Path, *arguments: str) -> str:
    try:
        return os.fsdecode(
            subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=_GIT_LIMIT_S).stdout
        )
    except OSError:
        return ""
    except subprocess.TimeoutExpired as error:
        hint = f"Check that `git {arguments[0]}` works there."
        raise UsageError(f"git has not answered in {folder} for {_GIT_LIMIT_S} s.", hint) from error


def _read(path: Path, folder: str, fold_case: bool) -> tuple[_RuleSet, ...]:
    try:
        data = path.read_bytes()
    except OSError:
        return ()
    # PowerShell's > writes UTF-16.
    text = data.decode("utf-16", "replace") if data[:2] == b"\xff\xfe" else data.decode("utf-8-sig", "surrogateescape")
    lines = [re.sub(r"(?<!\\) +$", "", line.removesuffix("\r")) for line in reversed(text.split("\n"))]
    lines = [line for line in lines if line.strip("!/") and not line.startswith("#")]
    rule_sets = []
    for negated, group in itertools.groupby(lines, key=lambda line: line.startswith("!")):
        patterns = [line[negated:] for line in group]
        names = [pattern for pattern in patterns if "/" not in pattern.removesuffix("/")]
        paths = [pattern for pattern in patterns if "/" in pattern.removesuffix("/")]
        rule_sets.append(
            _RuleSet(folder.rstrip("/") + "/", _compile(names, fold_case), _compile(paths, fold_case), not negated)
        )
    return tuple(rule_sets)


def _compile(patterns: list[str], fold_case: bool) -> re.Pattern[str]:
    expressions = list(map(_translate, patterns))
    # Most patterns are like *.o, and one shared star spares a pass over the name for each.
    endings = [expression.removeprefix(_STAR) for expression in expressions if expression.startswith(_STAR)]
    others = [expression for expression in expressions if not expression.startswith(_STAR)]
    return re.compile(
        "|".join([*others, f"{_STAR}(?:{'|'.join(endings)})" if endings else "(?!)"]), re.S | (re.I if fold_case else 0)
    )


def _translate(pattern: str) -> str:
    end = "/" if pattern.endswith("/") else "/?"
    pattern = pattern.removesuffix("/")
    *folders, name = pattern.removeprefix("/").split("/")
    middle = "".join("(?:.*/)?" if _is_globstar(part) else _translate_name(part) + "/" for part in folders)
    return middle + (".*[^/]" if "/" in pattern and _is_globstar(name) else _translate_name(name)) + end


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
            parts.append(_STAR if token[0] == "*" else "[^/]" if token == "?" else re.escape(token[-1]))
    return "".join(parts)


def _translate_class(body: str) -> str:
    negated = body[:1] in ("!", "^")
    members = ""
    for named, low, high in re.findall(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", body[negated:], re.S):
        members += _CLASSES.get(named, "") + re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
    return f"(?!/)[{'^' * negated}{members}]" if members else "(?!)"
