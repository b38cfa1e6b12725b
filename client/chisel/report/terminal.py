"""Prints sections and tables in a terminal."""

import re
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich import table as rich_table
from rich import text as rich_text
from rich.console import Console

from chisel.model import units
from chisel.model.kernel_names import short_name
from chisel.model.run import Run
from chisel.model.safe_text import one_line, plain
from chisel.report import sections, summary
from chisel.report.blocks import Block, Cell, Code, Inline, Points, Table, Text, Verbatim, as_text

_NAME_ROOM, _CELL_ROOM = 80, 36
_COLOURS = {"good": "green", "warn": "yellow", "bad": "red", None: ""}
_STYLES = {"plain": "", "heading": "bold", "note": "dim"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def print_run(run: Run, top: int) -> None:
    for section in sections.of(run, top):
        if section.label:
            _print("")
            _print(f"[{section.label}]", "bold")
        print_blocks(section.blocks, is_apart=not section.label)
    _print("")


def print_blocks(blocks: Iterable[Block], *, is_apart: bool = False) -> None:
    """A line of text directly follows another line or a table. Everything else has an empty line before it."""
    has_charts, last = False, None
    for block in blocks:
        if isinstance(block, Text):
            if is_apart or (block.style == "note" and isinstance(last, Table)):
                _print("")
            _print(_words(block.content), f"{_STYLES[block.style]} {_COLOURS[block.mood]}")
        elif isinstance(block, Points):
            _print_points(block)
        elif isinstance(block, Table):
            _print_table(block)
        elif isinstance(block, Code):
            _print("")
            for line in plain(block.unified_diff).removesuffix("\n").split("\n"):
                _print(line, _DIFF_COLOURS.get(line[:1], ""))
        else:
            has_charts = True
        is_apart, last = isinstance(block, Points | Code), block
    if has_charts:
        _print("report.html has its charts.", "dim")


def _print_points(points: Points) -> None:
    _print("")
    _print(_words(points.title), f"bold {_COLOURS[points.mood]}" if points.mood else "")
    indent = "   " if points.is_prose else "  "
    for line in points.lines:
        if points.is_prose and isinstance(line, str):
            for part in textwrap.wrap(plain(line), min(_console().width, 116) - len(indent), break_on_hyphens=False):
                _print(indent + part)
        else:
            _print(indent + _words(line), "cyan" if isinstance(line, Verbatim) else "")


def _words(content: Inline) -> str:
    """Returns one line, so that a name with a line break cannot pass for a line of ours."""
    return one_line(as_text(content, lambda name: _clip(short_name(name), _NAME_ROOM)))


def _print(line: str, style: str = "") -> None:
    _console().print(rich_text.Text(plain(line), style.strip()), soft_wrap=True)


def _console() -> Console:
    # A pipe or a file has no edge to fit, and names are better whole.
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def print_history(runs: list[Run]) -> None:
    rows = [
        [
            run.run_id,
            run.verdict or run.status,
            run.host or run.kind,
            units.duration(summary.kernel_time_ns(run)),
            " ".join(summary.inputs(run)) if run.command is None or ".chisel/bin/" in run.command else run.command,
        ]
        for run in runs
    ]
    print_table(["Run", "Status", "Host", "Kernels", "Program"], rows, words=4, numbers={3})


def _print_table(table: Table) -> None:
    def cell(column: int, content: Inline | Cell) -> str:
        words = as_text(content)
        is_whole = column not in table.words or column == table.flexible or isinstance(content, Verbatim)
        return words if is_whole else _clip(words, _CELL_ROOM)

    rows = [[cell(column, content) for column, content in enumerate(row)] for row in table.rows]
    print_table(table.header, rows, table.flexible, set(range(len(table.header))) - set(table.words))


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], words: int = 0, numbers: set[int] | None = None
) -> None:
    """Only the column `words` is shortened in a narrow terminal, since a cut number would be a wrong one."""
    console = _console()
    header, *rows = [[re.sub(r"\s", " ", plain(cell)).rstrip() for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    others = sum(widths) - widths[words] + 2 * (len(widths) - 1)
    room = max(16, console.width - others)
    table = rich_table.Table(box=None, pad_edge=False, header_style="bold dim")
    for index, title in enumerate(header):
        is_number = index != words if numbers is None else index in numbers
        table.add_column(rich_text.Text(_clip(title, room)), justify="right" if is_number else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(rich_text.Text(_clip(cell, room) if at == words else cell) for at, cell in enumerate(row)))
    table.width = others + min(room, widths[words])
    console.print()
    console.print(table, crop=False, width=table.width)


def _clip(cell: str, room: int) -> str:
    """Keeps both ends, since names from one library often differ only in their last part."""
    tail = room // 3
    return cell if len(cell) <= room else f"{cell[: room - tail - 3]}...{cell[-tail:]}"
