"""The parts that a report is made of. Sections build them, and the terminal, Markdown and HTML printers show them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from chisel.model import units
from chisel.model.kernel_names import short_name
from chisel.model.sections import Curves, Heatmap

Mood = Literal["good", "warn", "bad"] | None


@dataclass(frozen=True)
class Name:
    """A kernel's full name. Printers shorten it."""

    full: str


@dataclass(frozen=True)
class Verbatim:
    """Text whose characters and spaces matter, such as an id or a path."""

    text: str


Inline = str | Name | Verbatim | Sequence[str | Name | Verbatim]


@dataclass(frozen=True)
class Cell:
    """A cell of a table with more than its text. Only a page uses the rest."""

    content: Inline
    order: float | None = None  # what sorting goes by
    bar_pct: float | None = None


class Text(NamedTuple):
    content: Inline
    style: Literal["plain", "heading", "note"] = "plain"
    mood: Mood = None


class Points(NamedTuple):
    """A title with lines below it."""

    title: Inline
    lines: Sequence[Inline]
    mood: Mood = None
    is_prose: bool = False  # a terminal wraps the lines that are plain strings


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Inline | Cell]]
    words: Collection[int] = (0,)  # the columns that are not numbers
    flexible: int = 0  # the column that is shortened in a narrow terminal


class Code(NamedTuple):
    title: str
    unified_diff: str


Chart = Heatmap | Curves
Block = Text | Points | Table | Code | Chart


class Section(NamedTuple):
    key: str  # its anchor on the page
    title: str
    blocks: Sequence[Block]
    caption: str = ""  # explains it on the page, where there is room
    label: str = ""  # heads it in a terminal, which shows no titles


def count_cell(count: int) -> Cell:
    return Cell(f"{count:,}", count)


def duration_cell(nanoseconds: int | None, longest_ns: int | None = None) -> Cell:
    bar_pct = 100 * (nanoseconds or 0) / longest_ns if longest_ns else None
    return Cell(units.duration(nanoseconds), nanoseconds, bar_pct)


def without_empty_columns(header: list[str], rows: Sequence[Sequence[Inline]], keep: int = 1) -> Table:
    """Drops each column after the first `keep` in which nothing was measured."""
    kept = [at for at in range(len(header)) if at < keep or any(row[at] != units.MISSING for row in rows)]
    return Table([header[at] for at in kept], [[row[at] for at in kept] for row in rows])


def rest_note(count: int, top: int) -> list[Block]:
    return [Text(f"and {count - top:,} more: `chisel show --top {count}` lists them all")] if count > top else []


def spans(content: Inline | Cell) -> Sequence[str | Name | Verbatim]:
    content = content.content if isinstance(content, Cell) else content
    return [content] if isinstance(content, str | Name | Verbatim) else content


def as_text(content: Inline | Cell, shorten: Callable[[str], str] = short_name) -> str:
    return "".join(
        span if isinstance(span, str) else shorten(span.full) if isinstance(span, Name) else span.text
        for span in spans(content)
    )


def as_lines(blocks: Iterable[Block]) -> Iterator[str]:
    """Plain text for a model to read, without charts and code."""
    for block in blocks:
        if isinstance(block, Text):
            yield as_text(block.content)
        elif isinstance(block, Points):
            yield from (as_text(block.title), *(f"- {as_text(line)}" for line in block.lines))
        elif isinstance(block, Table):
            yield from (" | ".join(map(as_text, row)) for row in (block.header, *block.rows))
