"""A text file's lines, one at a time, in whichever encoding it was saved."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from chisel.errors import InputError

LONGEST_LINE = 16 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNSEEN = re.compile(r"\x1b\[[\d;]*m|\0")


class Lines:
    """Each iteration reads the file again."""

    def __init__(self, path: Path) -> None:
        self._path, self._encoding = path, _encoding(path)

    def __iter__(self) -> Iterator[str]:
        with self._path.open(encoding=self._encoding, errors="replace") as file:
            while line := file.readline(LONGEST_LINE + 1):
                if len(line) > LONGEST_LINE:
                    message = f"{self._path} has a line of over {LONGEST_LINE >> 20} MiB, which no report has."
                    raise InputError(message, "Check the path.")
                yield _UNSEEN.sub("", line) if "\x1b" in line or "\0" in line else line


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        sample = file.read(4096)
        if marked := next((name for mark, name in _MARKS if sample.startswith(mark)), None):
            return marked
        if sample.count(0) > len(sample) // 3:
            return "utf-16-le" if sample[1::2].count(0) > sample[::2].count(0) else "utf-16-be"
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while sample:
                decoder.decode(sample)
                sample = file.read(1 << 20)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8-sig"
