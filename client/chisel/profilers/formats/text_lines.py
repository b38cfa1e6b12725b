"""A text file's lines, one at a time, from UTF-8, UTF-16 or UTF-32."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from chisel.errors import InputError

LONGEST_LINE = 16 << 20

_UNSEEN = re.compile(r"\x1b\[[\d;]*m|\0")


class Lines:
    """Each iteration reads the file again."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._path, self._encoding = path, json.detect_encoding(file.read(4))

    def __iter__(self) -> Iterator[str]:
        with self._path.open(encoding=self._encoding, errors="replace") as file:
            while line := file.readline(LONGEST_LINE + 1):
                if len(line) > LONGEST_LINE:
                    message = f"{self._path} has a line of over {LONGEST_LINE >> 20} MiB, which no report has."
                    raise InputError(message, "Give the file that the profiler wrote.")
                yield _UNSEEN.sub("", line) if "\x1b" in line or "\0" in line else line
