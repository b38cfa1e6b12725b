"""Finds the user's own modules that a script imports."""

import posixpath
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from chisel.remote.sync.selection import Selection

# ast is not used, since the target's Python may know newer syntax. A false match only sends one more file.
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+([.\w]+)[ \t]*import[ \t]*(\([^)]*\)|[^\n;#]*)|import[ \t]+([^\n;#]*))"
    r"|(?:import_module|__import__)\([ \t]*['\"]([\w.]+)['\"]",
    re.M,
)


@dataclass
class Imports:
    script: Path
    files: dict[str, Path] = field(default_factory=dict)  # by their path from the script's folder
    foreign: set[str] = field(default_factory=set)


def follow(script: Path, cwd: Path) -> Imports:
    found = Imports(script.resolve())
    # A project's own packages are usually installed in place, so scripts in any folder import them.
    is_project = any((cwd / name).is_file() for name in ("pyproject.toml", "setup.py"))
    package_roots = [cwd, cwd / "src"] if is_project else []
    pending = [(script.name, found.script)]
    while pending:
        name, path = pending.pop()
        for parts in _modules(path, name.split("/")[:-1]):
            files = _files_of(parts, found, package_roots)
            if parts[0] not in sys.stdlib_module_names and not {f"{parts[0]}.py", f"{parts[0]}/__init__.py"} & (
                files.keys() | found.files.keys()
            ):
                found.foreign.add(parts[0])
            pending += [item for item in files.items() if item[0] not in found.files]
            found.files.update(files)
    return found


def take_along(found: Imports, remote_script: str, selection: Selection) -> None:
    for name, path in found.files.items():
        selection.add_file(posixpath.join(posixpath.dirname(remote_script), name), path)


def _modules(path: Path, package: list[str]) -> set[tuple[str, ...]]:
    try:
        text = re.sub(r"\\\r?\n", " ", path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError:
        return set()
    modules = set()
    for source, members, plain, dynamic in _IMPORT.findall(text):
        level = len(source) - len(source.lstrip("."))
        parent = package[: len(package) - level + 1] if level else []
        base = (*parent, *filter(None, source.split(".")))
        names = re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub(r"#.*", "", members or plain or dynamic))
        modules |= {base, *((*base, *name.split(".")) for name in names)}
    return {parts for parts in modules if parts and all(parts)}


def _files_of(parts: tuple[str, ...], found: Imports, package_roots: list[Path]) -> dict[str, Path]:
    beside = found.script.parent
    for depth in range(1, len(parts) + 1):
        name = "/".join(parts[:depth])
        if f"{name}/__init__.py" in found.files:
            return {}
        for root in (beside, *(package_roots if depth == 1 else ())):
            if _exists_as_spelt(root / name) and (root / name / "__init__.py").is_file():
                # The whole package, since packages often load their parts by name.
                return {
                    path.relative_to(root).as_posix(): path for path in (root / name).rglob("*.py") if path.is_file()
                }
            if root == beside and _exists_as_spelt(root / f"{name}.py"):
                return {f"{name}.py": root / f"{name}.py"}
    return {}


def _exists_as_spelt(path: Path) -> bool:
    """Macs and Windows find torch.py when asked for Torch.py. Python does not."""
    return path.exists() and any(other.name == path.name for other in path.parent.iterdir())
