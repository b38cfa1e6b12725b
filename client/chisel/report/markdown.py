"""Prints blocks as GitHub's Markdown, for a CI summary. Names and source never become markup."""

import re
from collections.abc import Iterable, Iterator

from chisel.model import redact
from chisel.model.kernel_names import short_name
from chisel.model.run import Run
from chisel.model.safe_text import plain
from chisel.report.blocks import Block, Cell, Code, Inline, Name, Points, Table, Text, spans
from chisel.report.sections import suite, verdict

_MOST_SOURCE = 30_000  # a comment on GitHub holds 65,536 characters
_LONGEST_NAME = 200


def render(blocks: Iterable[Block], warnings: Iterable[str] = ()) -> str:
    """The warnings follow the first block."""
    paragraphs = [paragraph for block in blocks for paragraph in _paragraphs(block)]
    paragraphs[1:1] = [f"> **Warning:** {_inline(warning)}" for warning in warnings]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def of_verdict(run: Run) -> str:
    blocks = [block for section in (*verdict.sections(run), *suite.sections(run)) for block in section.blocks]
    blocks = blocks or [Text(f"No verdict: {run.status}", "heading")]
    if run.error:
        blocks.insert(1, Points(run.error.message, [], "bad"))
    return render(blocks, run.warnings)


def _paragraphs(block: Block) -> Iterator[str]:
    """Charts are left out."""
    if isinstance(block, Text):
        yield f"### {_inline(block.content)}" if block.style == "heading" else _inline(block.content)
    elif isinstance(block, Points):
        yield f"**{_inline(block.title)}**" if block.mood else _inline(block.title)
        yield "\n".join(f"- {_inline(line)}" for line in block.lines)
    elif isinstance(block, Table):
        alignments = [":--" if at in block.words else "--:" for at in range(len(block.header))]
        rows = [list(map(prose, block.header)), alignments, *(list(map(_inline, row)) for row in block.rows)]
        yield "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    elif isinstance(block, Code):
        shown = plain(block.unified_diff[:_MOST_SOURCE]).removesuffix("\n")
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", shown)), default=0))
        yield from (f"<details><summary>{prose(block.title)}</summary>", f"{fence}diff\n{shown}\n{fence}")
        if len(block.unified_diff) > _MOST_SOURCE:
            yield "The diff is cut short here; `chisel diff` prints all of it."
        yield "</details>"


def _inline(content: Inline | Cell) -> str:
    parts = []
    for span in spans(content):
        if isinstance(span, str):
            parts.append(prose(redact.left_out(span), keep_ends=True))
        else:
            parts.append(_code(short_name(span.full) if isinstance(span, Name) else span.text))
    return "".join(parts).strip()


def _code(name: str) -> str:
    name = " ".join(plain(name).split()) or "?"
    name = name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "..."
    if re.search(r"[`|\\]", name):  # renderers disagree on these in a code span inside a table
        return f"<code>{_entities(name, '[^A-Za-z0-9 ]')}</code>"
    return f"`{name}`"


def prose(words: str, *, keep_ends: bool = False) -> str:
    """Our sentences, which may quote a GPU's name or a status from a file."""
    words = re.sub(r"\s+", " ", plain(words if keep_ends else words.strip())).replace("->", "→")
    return _entities(words, r"[\\`*\[\]<>|&~#@!$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=/)|(?<=www)\.")


def _entities(words: str, pattern: str) -> str:
    return re.sub(pattern, lambda found: f"&#{ord(found[0])};", words)
