"""Reads a Python program's declared requirements. Its parsers take 25 ms to import, so they load only if needed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chisel.config import read_text
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.request import Request
from chisel.remote.sync.selection import Selection

if TYPE_CHECKING:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    from chisel.pipeline.build.frozen_requirements import Frozen

_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_INLINE = re.compile(r"(?m)^# /// script\n((?:#(?: .*)?\n)*?)# ///$")
_PACKAGES = ".chisel/packages"
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass
class Requirements:
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # for uv: the above as written, with options and URLs
    unchecked: bool = False  # some line names a file or a URL, so only installing can satisfy it
    frozen: list[Frozen] = field(default_factory=list)  # lines with a file:// path, which count by their names
    python: SpecifierSet | None = None
    origins: list[str] = field(default_factory=list)
    archives: list[str] = field(default_factory=list)  # in the workspace
    warnings: list[str] = field(default_factory=list)


def canonical(name: str) -> str:
    """A package's name as PEP 503 compares it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def read(request: Request, script: Path | None, selection: Selection, project_root: Path) -> Requirements:
    reader = _Reader(selection)
    if not request.python:  # a Python chosen for this run is used as it is
        try:
            reader.read_nearest(script, Path(request.cwd), project_root)
        except (AttributeError, TypeError, KeyError) as error:
            hint = "Correct it, or pass --python PATH to use a Python as it is."
            raise UsageError(
                f"The nearest pyproject.toml or lock file has a value of the wrong type: {error}.", hint
            ) from error
        except (RecursionError, ValueError) as error:
            hint = "Correct them, or pass --python PATH to use a Python as it is."
            raise UsageError(f"The project's requirements files cannot be read: {error}.", hint) from error
    for package in request.packages:
        reader.add(package, Path(request.cwd), "--with")
    return reader.needs


class _Reader:
    def __init__(self, selection: Selection) -> None:
        self.needs, self.selection = Requirements(), selection
        self._seen: set[Path] = set()

    def read_nearest(self, script: Path | None, cwd: Path, project_root: Path) -> None:
        text = script.read_text(encoding="utf-8-sig", errors="replace") if script else ""
        if script and (inline := _INLINE.search(text)):
            table = _parse_toml(re.sub(r"(?m)^# ?", "", inline[1]), script)
            self._add_python(table, script)
            self._add_table(table, {}, script)
            return
        start = script.parent if script else cwd
        named = [Path(local) for local in self.selection.roots.values() if Path(local).is_dir()]
        for folder in [*_upwards(start, project_root), *named]:
            if self._read_folder(folder):
                return

    def _read_folder(self, folder: Path) -> bool:
        path = folder / "pyproject.toml"
        data = _parse_toml(read_text(path), path) if path.is_file() else {}
        tools, table = data.get("tool", {}), data.get("project", {})
        lock = next((folder / name for name in _LOCKS if (folder / name).is_file()), None)
        if "dependencies" not in table and "dependencies" in tools.get("poetry", {}):
            table = _from_poetry(tools["poetry"]["dependencies"])
        self._add_python(table, path)
        if "dependencies" in table:
            self._add_table(table, tools.get("uv", {}), path)
        elif (folder / "requirements.txt").is_file():
            self._add_file(folder / "requirements.txt", constraint=False)
        elif lock is None:
            return False
        if lock:
            self._add_lock(lock, everything=not self.needs.lines)
        return True

    def _add_python(self, table: Json, path: Path) -> None:
        if self.needs.python or "requires-python" not in table:
            return
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            self.needs.python = SpecifierSet(str(table["requires-python"]))
        except InvalidSpecifier as error:
            hint = 'Write it as text, such as ">=3.10".'
            raise UsageError(f"requires-python in {path} is not valid: {error}.", hint) from error

    def _add_table(self, table: Json, uv: Json, path: Path) -> None:
        lines = table.get("dependencies", [])
        if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
            raise UsageError(f"dependencies in {path} has the wrong type.", 'Make it a list, such as ["numpy"].')
        sources = {canonical(name): source for name, source in uv.get("sources", {}).items()}
        # An explicit index serves one package, nearly always a torch build, and uv picks that itself.
        self.needs.lines += [
            f"--extra-index-url {index['url']}"
            for index in uv.get("index", [])
            if "url" in index and not (index.get("explicit") and "pytorch" in index["url"])
        ]
        for line in lines:
            name = re.split(r"[^\w.-]", line.strip())[0]
            source = sources.get(canonical(name))
            self.add(_with_source(line, name, source) if isinstance(source, dict) else line, path.parent, path.name)

    def _add_file(self, path: Path, constraint: bool) -> None:
        if path.resolve() in self._seen:
            return
        self._seen.add(path.resolve())
        for line in read_text(path).replace("\\\n", " ").splitlines():
            line = re.sub(r"(^|\s)#.*", "", line).strip()
            if nested := re.fullmatch(r"(-r|--requirement|-c|--constraint)[ =]*(.+)", line):
                self._add_file(path.parent / nested[2], constraint or "c" in nested[1][:3])
            elif line and constraint:
                if (pin := _parse(line)) and not (pin.url or "").startswith("file:"):
                    self.needs.constraints.append(pin)
            elif line:
                self.add(line, path.parent, path.name)

    def add(self, line: str, folder: Path, origin: str) -> None:
        if origin not in self.needs.origins:
            self.needs.origins.append(origin)
        line = re.sub(r"^(-e|--editable)[ =]+", "", line)
        requirement = _parse(line)
        if requirement and requirement.url and origin != "--with":
            from chisel.pipeline.build.frozen_requirements import recognise

            if frozen := recognise(line, requirement):
                self._add_frozen(frozen)
                return
        if line.endswith(_ARCHIVES) and (folder / line).is_file():
            line, self.needs.unchecked = f"./{self._take_along(folder / line)}", True
        elif (links := re.fullmatch(r"(?:-f|--find-links)[ =]+(.+)", line)) and (folder / links[1]).is_dir():
            for archive in sorted(path for path in (folder / links[1]).iterdir() if path.name.endswith(_ARCHIVES)):
                self._take_along(archive)
            line = f"--find-links {_PACKAGES}"
        elif line.startswith((".", "/")) and not line.endswith(_ARCHIVES):
            if not re.fullmatch(r"\./?(\[.*\])?", line):  # the project itself: its modules go along as files
                self.needs.warnings.append(
                    f"{origin} names the folder {line}, which is not installed; send it with -f."
                )
            return
        elif requirement and not requirement.url and not line.endswith(_ARCHIVES):
            self.needs.requirements.append(requirement)
        elif "://" in line and not line.startswith("-"):
            self.needs.unchecked = True
        elif not line.startswith("-") or origin == "--with":
            hint = "Write it as pip takes it, such as numpy or 'torch>=2.4', or name a wheel that exists."
            raise UsageError(f"{line!r} from {origin} is not a requirement.", hint)
        self.needs.lines.append(line)

    def _add_frozen(self, frozen: Frozen) -> None:
        if frozen.is_conda_tool:
            return
        self.needs.requirements.append(frozen.requirement)
        self.needs.lines.append(str(frozen.requirement))
        self.needs.frozen.append(frozen)

    def _take_along(self, archive: Path) -> str:
        self.needs.archives.append(f"{_PACKAGES}/{archive.name}")
        self.selection.add_file(self.needs.archives[-1], archive)
        return self.needs.archives[-1]

    def _add_lock(self, path: Path, everything: bool) -> None:
        """Pin whatever the requirements lead to, leaving out the lock's development tools."""
        data = _parse_toml(read_text(path), path)
        packages: dict[str, list[Json]] = {}
        for package in data.get("package") or data.get("packages") or []:
            if "version" in package and not {"editable", "virtual", "directory"} & set(package.get("source", {})):
                packages.setdefault(canonical(package.get("name", "")), []).append(package)
        self.needs.origins.append(path.name)
        has_graph = path.name != "pylock.toml" and not everything
        names: list[str] = [canonical(item.name) for item in self.needs.requirements] if has_graph else [*packages]
        for name in names:
            for package in packages.get(name, []):
                names += sorted(_dependency_names(package) - set(names))
                pin = _pin(name, package, only=len(packages[name]) == 1)
                if pin and everything:
                    self.add(str(pin), path.parent, path.name)
                elif pin:
                    self.needs.constraints.append(pin)


def _upwards(start: Path, project_root: Path) -> list[Path]:
    """From the script's folder to the project's root, or to its repository's."""
    chain = [start, *start.parents]
    ends = [index for index, folder in enumerate(chain) if folder == project_root or (folder / ".git").exists()]
    return chain[: ends[0] + 1] if ends else [start]


def _parse(line: str) -> Requirement | None:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return Requirement(re.sub(r"\s--hash[= ]\S+", "", line))
    except (InvalidRequirement, RecursionError):
        return None


def _parse_toml(text: str, path: Path) -> Json:
    import tomllib

    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply.", "Remove the nested lists or tables.") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.", "Correct that line.") from error


def _with_source(line: str, name: str, source: Json) -> str:
    """[tool.uv.sources] must win, or a stranger's package of the same name would be installed."""
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        folder = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return f"{name} @ git+{source['git'].removeprefix('git+')}{f'@{revision}' if revision else ''}{folder}"
    if "url" in source:
        return f"{name} @ {source['url']}"
    return f"./{source.get('path', name)}" if "path" in source or "workspace" in source else line


def _from_poetry(dependencies: Json) -> Json:
    rules = {name: rule if isinstance(rule, dict) else {"version": rule} for name, rule in dependencies.items()}
    python = rules.pop("python", {})
    lines = [
        _with_source(name + _poetry_range(rule), name, rule) for name, rule in rules.items() if not rule.get("optional")
    ]
    return {"dependencies": lines, "requires-python": _poetry_range(python)}


def _poetry_range(rule: Json) -> str:
    """Poetry's ^1.2, ~1.2 and bare 1.2 as pip writes them. Alternatives are left to the lock file."""
    version = rule.get("version", "*")
    if not isinstance(version, str) or version == "*" or "|" in version:
        return ""
    match = re.fullmatch(r"([~^]) *(\d+(?:\.\d+)*)", version)
    if match is None:
        return "==" + version if version[:1].isdigit() else version
    parts = list(map(int, match[2].split(".")))
    first_nonzero = next((index for index, part in enumerate(parts) if part), len(parts) - 1)
    fixed = first_nonzero if match[1] == "^" else min(1, len(parts) - 1)
    return f">={match[2]},<{'.'.join(map(str, [*parts[:fixed], parts[fixed] + 1]))}"


def _dependency_names(package: Json) -> set[str]:
    entries: list[Any] = list(package.get("dependencies", []))
    entries += [entry for group in package.get("optional-dependencies", {}).values() for entry in group]
    texts = [entry.get("name", "") if isinstance(entry, dict) else entry for entry in entries]
    return {canonical(re.split(r"[^\w.-]", text)[0]) for text in texts}


def _pin(name: str, package: Json, only: bool) -> Requirement | None:
    markers = package.get("resolution-markers") or [package.get("marker") or package.get("markers")]
    marker = " or ".join(f"({text})" for text in markers if isinstance(text, str))
    if not marker and not only:
        return None
    # Without its +cpu or +cu121, so that the build can suit the target's GPU.
    return _parse(f"{name}=={package['version'].partition('+')[0]}" + (f"; {marker}" if marker else ""))
