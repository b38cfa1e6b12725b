"""Shows a section's blocks on the page."""

from chisel.model import redact, units
from chisel.model.sections import Curves
from chisel.report import blocks
from chisel.report.blocks import Block, Cell, Code, Inline, Name, Points, Section, Table, Text, spans
from chisel.report.html import charts, markup, names
from chisel.report.html.markup import Content, Markup, tag

_MOST_PATCH_LINES = 5000
Ranks = dict[str, int]  # each kernel's place in the run, which gives its colour and its anchor


def section(shown: Section, ranks: Ranks) -> Markup:
    return markup.section(
        shown.title, (block(one, ranks) for one in shown.blocks), anchor=shown.key, note=shown.caption
    )


def block(shown: Block, ranks: Ranks) -> Content:
    if isinstance(shown, Text):
        content = inline(shown.content, ranks)
        return tag("p", tag("b", content)) if shown.style == "heading" else tag("p.note", content)
    if isinstance(shown, Points):
        return [tag("p", inline(shown.title, ranks)), tag("ul", (tag("li", inline(one, ranks)) for one in shown.lines))]
    if isinstance(shown, Table):
        return _table(shown, ranks)
    if isinstance(shown, Code):
        return patch(shown.unified_diff)
    return charts.curves(shown) if isinstance(shown, Curves) else charts.heatmap(shown)


def inline(content: Inline | Cell, ranks: Ranks) -> list[Content]:
    return [_span(span, ranks) for span in spans(content)]


def _span(span: str | Name | blocks.Verbatim, ranks: Ranks) -> Content:
    if isinstance(span, Name):
        return names.link(span.full, ranks[span.full]) if span.full in ranks else names.short(span.full, 54)
    if isinstance(span, str):
        return markup.measured(span) if span == units.MISSING else names.clip(redact.left_out(span), 1000)
    return tag("code", span.text.replace(" ", "\u00a0"))


def _table(table: Table, ranks: Ranks) -> Markup:
    """It can be sorted only if its cells say by what, since numbers with units do not sort as text."""
    rows = [[_cell(cell, ranks) for cell in row] for row in table.rows]
    if not any(isinstance(cell, Cell) for row in table.rows for cell in row):
        return tag("div.card", markup.table(list(table.header), rows, table.words))
    return markup.sortable(
        list(table.header), [tag("tbody", markup.row(row, table.words)) for row in rows], table.words
    )


def _cell(cell: Inline | Cell, ranks: Ranks) -> markup.Cell:
    cell = cell if isinstance(cell, Cell) else Cell(cell)
    bar = None if cell.bar_pct is None else markup.bar(cell.bar_pct)
    # Only the first span: a later one may be a message that quotes a log.
    order = blocks.as_text(spans(cell)[:1])[:200] if cell.order is None else cell.order
    return markup.Cell([inline(cell, ranks), bar], order)


def patch(unified: str) -> Markup:
    lines = unified.removesuffix("\n").split("\n")
    shown = [tag(f"div.{_kind(line)}", names.clip(line, 400)) for line in lines[:_MOST_PATCH_LINES]]
    rest = tag("div.note", f"and {len(lines) - len(shown):,} more lines") if len(lines) > len(shown) else None
    return tag("div.card.code.patch", shown, rest)


def _kind(line: str) -> str:
    if line.startswith(("--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null", "@@")):
        return "note"
    return {"+": "good", "-": "bad"}.get(line[:1], "")
