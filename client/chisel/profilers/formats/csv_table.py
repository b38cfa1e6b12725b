"""A CSV export, however it was saved: any encoding or separator, and log lines around it."""

import csv
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from chisel.errors import InputError
from chisel.profilers.formats.numbers import Ambiguous, Numbers, nanoseconds_in
from chisel.profilers.formats.text_lines import LONGEST_LINE, Lines
from chisel.profilers.reading import UnknownFormat

Signature = tuple[str, ...]  # column keys that only one layout has

_SEPARATORS = ",;\t|"
# A spreadsheet that saves in Windows-1252 writes the micro sign and the no-break space as bytes that are not UTF-8.
_LOST_MICRO_SIGN, _LOST_GROUPING_SPACE = re.compile(r"\ufffd(?=s(ec(ond)?)?\b)"), re.compile(r"(?<=\d)\ufffd")
_UNIT_SUFFIX = re.compile(r"(.*?)\s*[\[(]([\w%/\u00b5]+)[\])]")
_VALUE_WITH_UNIT = re.compile(r"(.*\d)\s*([a-z\u00b5\u03bc]+)", re.I)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt):?", re.I)
_LOG_LINE = re.compile(r"==[A-Z]+==|#(?![A-Z/0]+[!?]|N/A)")  # a spreadsheet's errors begin with # too
_LONGEST_TITLE, _MOST_COLUMNS = 500, 100_000
_LINES_BEFORE_HEADER, _BYTES_BEFORE_HEADER = 1_000_000, 64 << 20
_MOST_PEERS = 200
_NEXT_REPORT = "Processing ["
_FORMATS = "chisel reads the reports of nsys, ncu, rocprofv3, PyTorch and JAX; docs/profilers.md lists their forms."
_AGAIN = "Export it again, without passing it through a spreadsheet."

csv.field_size_limit(LONGEST_LINE)  # templated kernel names are long


@dataclass(slots=True)
class Row:
    table: "Table"
    line: int
    cells: list[str]

    def text(self, key: str) -> str:
        return self.at(self.table.columns.get(key))

    def at(self, index: int | None) -> str:
        return self.cells[index] if index is not None and index < len(self.cells) else ""

    def number(self, key: str, *, whole: bool = False) -> Decimal | None:
        return self.parse(key, self.text(key), whole=whole)

    def whole(self, key: str) -> int | None:
        if _is_plain(text := self.text(key)):
            return int(text)
        value = self.number(key, whole=True)
        if value is not None and value != int(value):
            raise self.problem(key, "is not a whole number")
        return None if value is None else int(value)

    def nanoseconds(self, key: str, unit: str | None = None) -> int | None:
        """The unit may stand in the cell, in `unit` or in the header. Without any, a column is in nanoseconds."""
        text, unit = self.text(key), self.table.units.get(key, "ns") if unit is None else unit
        if unit == "ns" and _is_plain(text):
            return int(text)
        if (match := _VALUE_WITH_UNIT.fullmatch(text)) and nanoseconds_in(match[2]):
            text, unit = match.groups()
        factor = nanoseconds_in(unit)
        value = self.parse(key, text, whole=factor == 1)
        if value is None:
            return None
        if factor is None:
            raise self.problem(
                key, f"has the unit {unit!r}, which is not a time" if unit else "has no unit, so it is ambiguous"
            )
        if "timestamp" in key and "e" in text.lower() and int(value.as_tuple().exponent) > 1:
            raise self.problem(key, "has lost its last digits")
        if value < 0:
            raise self.problem(key, "is negative")
        return round(value * factor)

    def required_ns(self, key: str) -> int:
        value = self.nanoseconds(key)
        if value is None:
            raise self.problem(key, "is missing")
        return value

    def parse(self, key: str, text: str, *, whole: bool = False) -> Decimal | None:
        try:
            return self.table.numbers.parse(text, (lambda: self.table.peers(key)) if whole else None)
        except Ambiguous:
            raise self.problem(key, "is ambiguous: its mark could group thousands or start decimals") from None
        except ValueError:
            raise self.problem(key, "is not a number") from None

    def problem(self, key: str, fault: str) -> InputError:
        column = self.table.header[self.table.columns[key]]
        return InputError(f"{self.table.path}, line {self.line}: {column} {self.text(key)[:60]!r} {fault}.", _AGAIN)


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 20


class Table:
    """It keeps no rows but the first few, since a trace may have millions."""

    def __init__(
        self, path: Path, header: list[str], read_rows: Callable[[], Iterable[tuple[int, list[str]]]], separator: str
    ) -> None:
        """`read_rows` yields each row's line number and cells, from the start each time that it is called."""
        self.path, self.header, self._read_rows = path, header, read_rows
        self.warnings: list[str] = []
        self.columns = {key_of(name): index for index, name in reversed(list(enumerate(header)))}
        self.units = {key_of(name): match[2] for name in header if (match := _with_unit(name))}
        self.unit_row: Row | None = None  # the last so far that gives units where data rows have numbers
        # A compute capability such as 9.0 is text, and keeps its point in every locale.
        skipped = {self.columns.get("cc"), self.columns.get("hostname")}
        self.numbers = Numbers(
            lambda: (cell for row in self._all_rows() for index, cell in enumerate(row.cells) if index not in skipped),
            separator,
        )

    def peers(self, key: str) -> Iterator[str]:
        """Returns a column's first cells. ncu's details page has none, since one column mixes every kind of value."""
        return (row.text(key) for row in self._first_rows if key != "metricvalue")

    @functools.cached_property
    def _first_rows(self) -> list[Row]:
        return list(itertools.islice(self._all_rows(), _MOST_PEERS))

    def has(self, key: str) -> bool:
        return key in self.columns

    def rows(self, *required: str, last_column: str | None = None) -> Iterator[Row]:
        """The data rows. Each must fill the required columns, and reach the last one."""
        last = (
            self.columns[last_column] if last_column else max(index for index, name in enumerate(self.header) if name)
        )
        above = None
        for row, below in itertools.pairwise(itertools.chain(self._all_rows(), [None])):
            assert row
            if self._gives_units(row, required[0]):
                if self.unit_row is None:
                    self.units |= {key: unit for key in self.columns if (unit := row.text(key).strip("[]()-"))}
                self.unit_row = row
                continue
            if self._is_data(row, required[0], is_last=below is None) or (below is None and _starts_like(row, above)):
                self._check(row, required, last)
                yield row
            above = row

    def _all_rows(self) -> Iterator[Row]:
        return (Row(self, number, cells) for number, cells in self._read_rows())

    def note_open_end(self, column: str) -> None:
        """A cut within the very last number leaves a row that looks whole."""
        if key_of(column) in ("countervalue", "metricvalue", "totaldurationns") or "__" in column:
            self.warnings = [
                f"{self.path.name} ends without a newline. If it was cut off, its last {column} is too small."
            ]

    def _gives_units(self, row: Row, required: str) -> bool:
        return (
            not row.text("kernelname" if self.has("kernelname") else required)
            and not any(cell[:1].isdigit() for cell, name in zip(row.cells, self.header, strict=False) if name)
            and not _TOTAL.fullmatch(next(filter(None, row.cells)))
            and len(row.cells) == len(self.header)
        )

    def _check(self, row: Row, required: tuple[str, ...], last: int) -> None:
        if len(row.cells) <= last:
            message = f"{self.path} is cut off at line {row.line}: {len(row.cells)} of {last + 1} columns."
            raise InputError(message, "Copy or export it again.")
        if any(row.cells[len(self.header) :]):
            message = f"{self.path}, line {row.line} has more cells than the header, so its columns are ambiguous."
            raise InputError(message, "Export it again: a value with the separator in it needs quotes.")
        for key in required:
            if not row.text(key):
                raise row.problem(key, "is missing")

    def _is_data(self, row: Row, required: str, *, is_last: bool) -> bool:
        """Whether a row is data, and not a total, the program's output or somebody's note."""
        filled = [cell for cell in row.cells if cell]
        if _TOTAL.fullmatch(filled[0]) and len(filled) < sum(map(bool, self.header)):
            return False
        if is_last and _TOTAL.fullmatch(row.text(required)):
            return filled[0].islower()  # a kernel may be called sum
        is_prose = (
            len(row.cells) != len(self.header)
            and re.search(r"[^\W\d]:? +\w", ",".join(filled) if len(filled) <= 3 else row.cells[0])
            and (len(filled) <= 3 or "name" not in key_of(self.header[0]))
        )
        return not (is_prose or len(filled) == 1)


def _starts_like(row: Row, above: Row | None) -> bool:
    """Whether a short last line is the beginning of a data row."""
    first, usual = row.cells[0], above.cells[0] if above else ""
    return bool(first) and (usual.startswith(first) or (first.isdigit() and usual.isdigit()))


def _with_unit(name: str) -> re.Match[str] | None:
    return _UNIT_SUFFIX.fullmatch(name) if name.endswith((")", "]")) and len(name) <= _LONGEST_TITLE else None


def key_of(name: str) -> str:
    """Kernel_Name, KERNEL NAME and "Kernel Name " are one column, and so are Duration and Duration (ns)."""
    match = _with_unit(name)
    return _letters(match[1] if match else name)


def _letters(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "", text.lower())


def load(path: Path, lines: Lines, signatures: list[Signature]) -> Iterator[tuple[Table, Signature]]:
    """Yields the file's table. Only the output of `nsys stats` has several, with a line that announces each."""
    passed_bytes, has_several, has_any = 0, False, False
    for number, line in enumerate(lines, 1):
        has_several |= line.startswith(_NEXT_REPORT)
        if found := _header(line, signatures):
            header, separator, signature = found
            yield _table(path, lines, header, number, separator), signature
            has_any = True
            if not has_several:
                return
        passed_bytes += len(line)
        if not has_any and (number > _LINES_BEFORE_HEADER or passed_bytes > _BYTES_BEFORE_HEADER):
            raise UnknownFormat(f"{path} has no report's header in its first {number:,} lines.", _FORMATS)
    if not has_any:
        raise _unknown(path, [line[:4096] for line in itertools.islice(lines, 200)], signatures)


def _table(path: Path, lines: Lines, header: list[str], header_line: int, separator: str) -> Table:
    def read_rows() -> Iterator[tuple[int, list[str]]]:
        # One line at a time: no profiler breaks a line within a cell, and a stray quote must not swallow the rest.
        for number, line in itertools.islice(enumerate(lines, 1), header_line, None):
            if line.startswith(_NEXT_REPORT):
                return
            if line.isspace() or _LOG_LINE.match(line):
                continue
            if line.count('"') % 2 and (line[0] == '"' or separator + '"' in line):
                raise InputError(
                    f"{path} is cut off at line {number}, within a quoted value.", "Copy or export it again."
                )
            cells = _cells(line, separator)
            if any(cells) and cells != header:
                if line[-1].isdigit() and len(cells) <= len(header):
                    table.note_open_end(header[len(cells) - 1])
                yield number, cells

    table = Table(path, header, read_rows, separator)
    return table


def _header(line: str, signatures: list[Signature]) -> tuple[list[str], str, Signature] | None:
    separators = [separator for separator in _SEPARATORS if 0 < line.count(separator) < _MOST_COLUMNS]
    letters = _letters(line) if separators else ""
    for signature in signatures if letters else ():
        if all(map(letters.__contains__, signature)):
            # A program's last line may lack its newline, and then the header follows it directly.
            if '"ID"' in line and '"Process ID"' in line and line[0] not in '",;\t':
                line = line[line.index('"ID"') :]
            for separator in separators:
                header = _cells(line, separator)
                if set(signature) <= set(map(key_of, set(header))):
                    return header, separator, signature
    return None


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    if line.isascii() and "\x1a" not in line and '="' not in line:
        return list(map(str.strip, cells))
    cells = [_LOST_GROUPING_SPACE.sub(" ", _LOST_MICRO_SIGN.sub("\u00b5", cell)) for cell in cells]
    cells = [cell.replace("\u00a0", " ").strip().strip("\ufeff\x1a\u200b") for cell in cells]
    return [cell[2:-1] if cell.startswith('="') else cell for cell in cells]  # a spreadsheet's way to keep digits


def _unknown(path: Path, lines: list[str], signatures: list[Signature]) -> InputError:
    text = "".join(lines)
    if fault := re.search(r"==ERROR== *(.*)|==WARNING== *(No kernels.*)", text):
        return InputError(f"{path} holds no table, only ncu's message: {fault[1] or fault[2]}", "Profile it again.")
    if "Section: " in text or "==PROF==" in text:
        hint = "Export the report with `ncu --import REPORT --csv --page raw`."
        return UnknownFormat(f"{path} is ncu's text output, but has no launch with its metrics.", hint)
    if re.search(r"(?m)^ \*\* .*\(\w+\):$|Time ?\(%\) +Total Time", text):
        hint = (
            "That form shortens names. Run `nsys stats -r cuda_gpu_trace -f csv REPORT > trace.csv`, and analyze that."
        )
        return UnknownFormat(f"{path} is the output of `nsys stats` in columns.", hint)
    if "Self CPU" in text:
        hint = "That form shortens names and rounds times. Analyze what `export_chrome_trace` writes."
        return UnknownFormat(f"{path} is a table that PyTorch's profiler printed.", hint)
    for number, line in enumerate(lines, 1):
        keys = {key_of(cell.strip('" \n')) for cell in re.split(f"[{_SEPARATORS}]", line)}
        for missing in (set(signature) - keys for signature in signatures if len(signature) > 2):
            if len(missing) == 1:
                return UnknownFormat(f"The header at line {number} of {path} has no {missing.pop()} column.", _AGAIN)
    return UnknownFormat(f"{path} is not a report that chisel knows, or its header line is missing.", _FORMATS)
