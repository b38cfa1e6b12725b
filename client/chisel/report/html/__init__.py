"""report.html: everything about a run as one offline page."""

from collections.abc import Sequence

from chisel.model.codec import Json
from chisel.model.run import Run
from chisel.report import sections
from chisel.report.html import blocks, comparison, findings, kernels, overview, page, roofline, source, timeline
from chisel.report.html.markup import Content

_MOST_ROWS = 500
_AT_THE_TOP = ("verdict", "variants", "step")


def render(run: Run, packed: Json | None = None, links: Sequence[tuple[str, str]] = (), end: Content = None) -> str:
    """`packed` is the timeline, as timeline.pack made it. The dashboard adds `links` and `end`."""
    files = source.Files(run.directory / "sources")
    # Interactive views, which take the place of the section with the same key. The page's heading covers `basis`.
    views = {
        "findings": ("Findings", findings.leading(run, files)),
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
        (content for _, content in parts.values()),
        end,
        scripts=("timeline.js",) if packed else (),
    )
