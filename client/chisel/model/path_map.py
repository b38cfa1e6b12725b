"""Rewrites the target's paths in compiler messages as the laptop's, so that editors can open them."""

import os
import posixpath
import re
from pathlib import Path

# A path before ":12", "(12)" or ", line 12", at the start of a line (where it may hold spaces) or within one.
_LOCATION = re.compile(r'(^[^\s:"(][^:"(\n]*?|(?<=")[^"\n]+|(?<![^\s(])[^\s:"(]+)(?=:\d|\(\d+\)|", line \d|: )')
_ENTERING = re.compile(r"Entering directory [`'](.*)'")


class LocalPaths:
    def __init__(self, roots: dict[str, str], remote_cwd: str, local_cwd: Path, *, of_build: bool = True) -> None:
        self._guessed = list(roots) if of_build else []
        self._roots = dict(sorted(roots.items(), key=lambda item: -len(item[0])))
        self._cwd, self._local_cwd = remote_cwd, local_cwd
        self._make_folder: str | None = None

    def rewrite(self, text: str) -> str:
        return "".join(map(self._rewrite_line, text.splitlines(keepends=True)))

    def _rewrite_line(self, line: str) -> str:
        if entering := _ENTERING.search(line):
            self._make_folder = inside_workspace(entering[1] + "/")
        return _LOCATION.sub(lambda match: self._rewrite_words(match[1]), line) if len(line) < 4096 else line

    def _rewrite_words(self, text: str) -> str:
        """`text` is a path, or words and then a path, as in "In file included from a.h"."""
        for start in (0, *(match.end() for match in re.finditer(" ", text))):
            if local := self.find(text[start:]):
                return text[:start] + local
        return text

    def of_synced(self, remote: str) -> str | None:
        """For a path from the workspace's root."""
        return self.find(f"/workspaces/any/0/{remote}")

    def find(self, path: str) -> str | None:
        if posixpath.basename(path) in ("", ".", ".."):
            return None
        if path.startswith("/"):
            candidates = [inside_workspace(path)]
        else:
            # `cd dir && nvcc ...` leaves no trace of the folder, so each synced folder is tried.
            folders = [self._make_folder, self._cwd, *self._guessed]
            candidates = [posixpath.join(folder, path) for folder in folders if folder is not None]
        for remote in map(posixpath.normpath, filter(None, candidates)):
            for root, local in self._roots.items():
                if remote == root or not root or remote.startswith(root + "/"):
                    found = Path(local, remote[len(root) :].lstrip("/"))
                    if os.path.isfile(found):
                        return str(
                            found.relative_to(self._local_cwd) if found.is_relative_to(self._local_cwd) else found
                        )
        return None


def inside_workspace(path: str) -> str | None:
    match = re.search(r"/workspaces/[^/]+/\d+/(.*)", path)
    return match[1] if match else None
