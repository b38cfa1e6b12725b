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
        candidate, number, plain = folder + name, 1, PurePosixPath(name)
        while (folded := unicodedata.normalize("NFD", candidate).casefold()) in self._taken:
            number += 1
            candidate = f"{folder}{plain.stem}~{number}{plain.suffix}"
        self._taken.add(folded)
        return candidate


def _safe(part: str) -> str:
    name = _FORBIDDEN.sub("_", part)
    if len(name.encode()) > _LONGEST_BYTES:
        name = f"{name[:30]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}{name[-10:]}"
    return "_" + name if _DEVICE.fullmatch(name) else name
