"""Turns a path from the target into one that is safe to create on any laptop."""

import hashlib
import re
import unicodedata
from pathlib import PurePosixPath

_FORBIDDEN = re.compile(r'[<>:"|?*\\\x00-\x1f\x7f\ud800-\udfff]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[\d¹²³]) *(\..*)?", re.I)
_LONGEST_BYTES = 200


class Names:
    """Names within one folder. No two collide, even where case and accents do not count."""

    def __init__(self) -> None:
        self._folders: dict[tuple[str, ...], str] = {}
        self._taken: set[str] = set()
        self._last_numbers: dict[str, int] = {}  # so that many names that look alike are not each counted from 1

    def local(self, remote: str) -> str:
        """Always a relative path that stays below the folder, whatever `remote` holds."""
        parts = tuple(part for part in remote.split("/") if part not in ("", ".")) or ("_",)
        folder = ""
        for depth in range(1, len(parts)):
            if parts[:depth] not in self._folders:
                self._folders[parts[:depth]] = self._unique(folder, _safe(parts[depth - 1])) + "/"
            folder = self._folders[parts[:depth]]
        return self._unique(folder, _safe(parts[-1]))

    def _unique(self, folder: str, name: str) -> str:
        candidate = folder + name
        wanted = folded = _folded(candidate)
        while folded in self._taken:
            number = self._last_numbers[wanted] = self._last_numbers.get(wanted, 1) + 1
            plain = PurePosixPath(name)
            candidate = f"{folder}{plain.stem}~{number}{plain.suffix}"
            folded = _folded(candidate)
        self._taken.add(folded)
        return candidate


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()


def _safe(part: str) -> str:
    name = _FORBIDDEN.sub("_", part)
    if len(name.encode()) > _LONGEST_BYTES:
        name = f"{name[:30]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}{name[-10:]}"
    return "_" + name if _DEVICE.fullmatch(name) else name
