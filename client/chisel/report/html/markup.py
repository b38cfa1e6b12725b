"""Builds HTML in which every string is text, unless this module made it."""

from collections.abc import Collection, Iterable
from html import escape
from typing import NamedTuple, TypeAlias

from chisel.model import units
from chisel.model.safe_text import plain

_VOID = ("input", "meta", "link")


class Markup(str):
    """Safe to put into a page as it is."""


Content: TypeAlias = str | Iterable["Content"] | None


class Cell(NamedTuple):
    """A table cell whose order is not that of its text."""

    content: Content
    order: float | str | None


def join(*parts: Content) -> Markup:
    return Markup("".join(map(_html, parts)))


def _html(part: Content) -> str:
    if part is None:
        return ""
    if isinstance(part, str):
        return part if isinstance(part, Markup) else escape(plain(part))
    return join(*part)


def tag(element: str, /, *children: Content, **attributes: str | float | None) -> Markup:
    """`element` may end in classes, as in "p.note". In an attribute's name, _ stands for -."""
    name, *classes = element.split(".")
    pairs = {"class": " ".join(filter(None, classes)) or None, **attributes}
    opening = name + "".join(
        f' {key.replace("_", "-")}="{_value(value)}"' for key, value in pairs.items() if value is not None
    )
    return Markup(f"<{opening}>" if name in _VOID else f"<{opening}>{join(*children)}</{name}>")


def _value(value: str | float) -> str:
    return escape(plain(str(round(value, 2) if isinstance(value, float) else value)))


def prose(words: str) -> list[Content]:
    """What stands between backticks is code."""
    parts = words.split("`")
    if len(parts) % 2 == 0:
        return [words]
    return [tag("code", part) if index % 2 else part for index, part in enumerate(parts)]


def section(title: str, *children: Content, anchor: str, note: Content = None) -> Markup:
    return tag("section", tag("h2", title), tag("p.note", note) if note else None, *children, id=anchor)


def figures(entries: Iterable[tuple[str, str, str]]) -> Markup:
    """Each has a title, a value and a note."""
    return tag(
        "div.figures",
        (tag("div", tag("small", title), tag("b", value), tag("small", note)) for title, value, note in entries),
    )


def row(cells: Iterable[Cell | Content], words: Collection[int] = (0,)) -> Markup:
    """The columns that are not `words` are numbers."""
    made = []
    for index, cell in enumerate(cells):
        content, order = (
            (cell.content, "" if cell.order is None else cell.order) if isinstance(cell, Cell) else (cell, None)
        )
        made.append(tag("td.words" if index in words else "td", content, data_order=order))
    return tag("tr", made)


def table(header: list[str], rows: Iterable[Iterable[Cell | Content]], words: Collection[int] = (0,)) -> Markup:
    heads = [tag("th.words" if index in words else "th", title, scope="col") for index, title in enumerate(header)]
    body = tag("tbody", (row(cells, words) for cells in rows))
    return tag("div.scroll", tag("table", tag("thead", tag("tr", heads)), body))


def sortable(header: list[str], groups: list[Markup], words: Collection[int] = (0,), shown: int = 12) -> Markup:
    """Each group is a tbody, so a row takes its details along when it moves."""
    heads = [
        tag("th.words" if index in words else "th", tag("button", title, type="button"), scope="col")
        for index, title in enumerate(header)
    ]
    is_long = len(groups) > shown
    tools = tag(
        "div.tools",
        tag("button.more", f"Show all {len(groups):,}", type="button"),
        tag("input.filter", type="search", placeholder="Filter", aria_label="Filter the rows"),
        tag("output.note"),
    )
    grid = tag("div.scroll", tag("table", tag("thead", tag("tr", heads)), groups))
    return tag("div.card.sortable", grid, tools if is_long else None, data_shown=shown)


def duration_cell(nanoseconds: int | None) -> Cell:
    return Cell(measured(units.duration(nanoseconds)), nanoseconds)


def count_cell(count: int) -> Cell:
    return Cell(f"{count:,}", count)


def measured(value: str) -> Content:
    return tag("span.faint", value) if value == units.MISSING else value


def bar(share_pct: float, colour: str = "") -> Markup:
    """SVG, because the page's policy forbids style attributes."""
    filled = tag("rect", width=f"{min(100.0, max(0.0, share_pct)):.1f}%", height="100%")
    return tag(f"svg.bar.{colour}", filled, aria_hidden="true")
