"""Finds, on the laptop, the lines that a compiler's line tables name."""

import posixpath
import re
from pathlib import Path

from chisel.model.path_map import inside_workspace
from chisel.model.profile import Source

_TOOLKIT = re.compile(r"/(usr|opt)/(.*/)?include/")
_ENDINGS = (".cu", ".cuh", ".hip", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".c", ".cc", ".cpp", ".cxx", ".py")


class LocalSources:
    def __init__(self, folders: list[Path], cwd: Path, *, built_elsewhere: bool = False) -> None:
        """A path is looked for under each of `folders`, with ever fewer of its own leading folders."""
        self._folders, self._cwd, self._built_elsewhere = folders, cwd, built_elsewhere
        self._files: dict[str, tuple[str, list[str]] | None] = {}

    def find(self, place: Source) -> tuple[str, str] | None:
        """The file's name for an editor, and the line's text."""
        if place.file not in self._files:
            self._files[place.file] = self._read(posixpath.normpath(place.file))
        name, lines = self._files[place.file] or ("", [])
        return (name, lines[place.line - 1].strip()) if 0 < place.line <= len(lines) else None

    def _read(self, path: str) -> tuple[str, list[str]] | None:
        if path.endswith(_ENDINGS):
            for candidate in self._candidates(path):
                try:
                    # Not splitlines: a compiler starts no line at a form feed.
                    lines = candidate.read_text(encoding="utf-8-sig", errors="replace").split("\n")
                except (OSError, ValueError):
                    continue
                return str(
                    candidate.relative_to(self._cwd) if candidate.is_relative_to(self._cwd) else candidate
                ), lines
        return None

    def _candidates(self, path: str) -> list[Path]:
        if (inside := inside_workspace(path)) is not None:
            path = inside
        elif path.startswith("/") and (not self._built_elsewhere or _TOOLKIT.match(path)):
            return []
        parts = path.strip("/").split("/")
        beside = [folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in self._folders]
        return [Path(path), *beside] if path.startswith("/") else beside
