"""report.html: everything about a run as one offline page."""

from collections.abc import Sequence
from typing import NamedTuple

from chisel.model.codec import Json
from chisel.model.run import Run
from chisel.report import sections
from chisel.report.html import (
    blocks,
    comparison,
    findings,
    kernels,
    overview,
    page,
    python_source,
    roofline,
    source,
    timeline,
    winner,
)
from chisel.report.html.markup import Content

_MOST_ROWS = 500
_AT_THE_TOP = ("verdict", "variants", "fixes", "step")


class Extras(NamedTuple):
    """What the dashboard adds to a report."""

    links: Sequence[tuple[str, str]] = ()
    scripts: tuple[str, ...] = ()
    top: Content = None
    end: Content = None


def render(run: Run, packed: Json | None = None, extras: Extras | None = None) -> str:
    """`packed` is the timeline, as timeline.pack made it."""
    links, scripts, top, end = extras or Extras()
    files = source.Files(run.directory / "sources", run.python_lines)
    # Interactive views, which take the place of the section with the same key. The page's heading covers `basis`.
    views = {
        "winner": ("Winner", winner.changes(run)),
        "findings": ("Findings", findings.leading(run, files)),
        "python_source": ("Python source", python_source.listings(run, files)),
        "modules": ("Modules", python_source.modules(run)),
        "change": ("Change", comparison.since_last(run)),
        "kernels": ("Kernels", kernels.listing(run, files)),
        "timeline": ("Timeline", timeline.view(run, packed)),
        "source": ("Source", source.heat(run, files)),
        "roofline": ("Roofline", roofline.plot(run)),
        "basis": ("", None),
    }
    ranks = {kernel.name: rank for rank, kernel in enumerate(run.kernels)}
    others = {
        one.key: (one.title, blocks.section(one, ranks)) for one in sections.of(run, _MOST_ROWS) if one.key not in views
    }
    parts = {**{key: others[key] for key in _AT_THE_TOP if key in others}, **views, **others}
    return page.document(
        f"{overview.program(run)} - chisel {run.run_id}",
        [*links, *((title, f"#{anchor}") for anchor, (title, content) in parts.items() if content)],
        overview.heading(run),
        top,
        (content for _, content in parts.values()),
        end,
        scripts=(*scripts, "timeline.js") if packed else scripts,
    )
