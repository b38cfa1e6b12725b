"""What ncu prints by default: its details page as text, with a table for each section."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from chisel.errors import InputError
from chisel.profilers.formats import limits
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.formats.csv_table import Table
from chisel.profilers.formats.text_lines import Lines
from chisel.profilers.ncu import read_csv
from chisel.profilers.reading import Reading

_LAUNCH = re.compile(
    r"\s*(?P<name>\S.*?)(?: (?P<grid>\([\d, ]+\))x(?P<block>\([\d, ]+\))|, \d{4}-\w+-\d+ [\d:]+)"
    r", Context \d+, Stream \d+(?:.*, CC (?P<cc>[\d.]+))?"
)
_RULE = re.compile(r"\s*(-{3,}) (-{3,}) (-{3,})\s*")
_HEADER = ["ID", "Kernel Name", "Grid Size", "Block Size", "CC", "Metric Name", "Metric Unit", "Metric Value"]
_LINES_BEFORE_A_LAUNCH = 200_000


def read(path: Path, head: bytes) -> list[Reading] | None:
    limits.check_text(path, head)
    lines = Lines(path)
    if head.startswith(limits.GZIP_MAGIC) or not any(map(_launch, itertools.islice(lines, _LINES_BEFORE_A_LAUNCH))):
        return None
    return read_csv.details(Table(path, _HEADER, lambda: _rows(path, lines), ","))


def _launch(line: str) -> re.Match[str] | None:
    return _LAUNCH.match(line.replace("\u00a0", " ")) if "Context" in line and len(line) < 20_000 else None


def _rows(path: Path, lines: Lines) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that the same page would have as CSV, each with its line's number."""
    launch: list[str] = []
    count, is_in_table, has_rows = 0, False, False
    for number, line in enumerate(lines, 1):
        line = line.replace("\u00a0", " ")  # as text that is copied from a web page has them
        if found := _launch(line):
            count, is_in_table = count + 1, False
            launch = [str(count), *(found[key] or "" for key in ("name", "grid", "block", "cc"))]
        elif _RULE.fullmatch(line):
            # The rule under a table's header does not end it.
            is_in_table, has_rows = not (is_in_table and has_rows), False
        elif is_in_table and launch and line.strip() and "Metric Name" not in line:
            has_rows = True
            yield number, [*launch, *_cells(line)]
    if is_in_table:
        raise InputError(f"{path} is cut off within its last table.", "Copy or export it again.")


def _cells(line: str) -> list[str]:
    """Splits by spaces and not by columns, which pasting may have shifted. A unit is one word, and may be absent."""
    words = re.split(r"\s{2,}|\t", line.strip())
    if len(words) < 3:
        name, _, value = line.strip().rpartition(" ")
        unit = re.search(
            r" (%|\(!\)|\S*(?:second|cycle|byte|hz|/)\S*|[num]?s|inst|warp|block|thread|sector)$", name.rstrip()
        )
        words = [name[: unit.start()], unit[1], value] if unit else [name, "", value]
    return [word.strip() for word in (words[0], words[1], words[-1])]


FORMATS = (FileFormat(read, (".txt",), has_signature=False),)
