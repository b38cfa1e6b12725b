"""report.html: everything about a run as one offline page."""

from collections.abc import Sequence

from chisel.model.codec import Json
from chisel.model.run import Run
from chisel.report.html import (
    bench,
    comparison,
    findings,
    kernels,
    overview,
    page,
    roofline,
    search,
    source,
    tables,
    timeline,
)
from chisel.report.html import sections as analyses
from chisel.report.html.markup import Content


def render(run: Run, packed: Json | None = None, links: Sequence[tuple[str, str]] = (), end: Content = None) -> str:
    """`packed` is the timeline, as timeline.pack made it. The dashboard adds `links` and `end`."""
    files = source.Files(run.directory / "sources")
    sections = [
        ("Verdict", "verdict", bench.verdict(run)),
        ("Variants", "variants", search.variants(run)),
        ("Findings", "findings", findings.leading(run, files)),
        ("Change", "change", comparison.since_last(run)),
        ("Kernels", "kernels", kernels.listing(run, files)),
        ("Timeline", "timeline", timeline.view(run, packed)),
        ("Source", "source", source.heat(run, files)),
        ("Roofline", "roofline", roofline.plot(run)),
        *(
            (analyses.title(name), f"analysis-{number}", analyses.section(name, f"analysis-{number}", found))
            for number, (name, found) in enumerate(run.analyses.items())
        ),
        ("Ranges", "ranges", tables.ranges(run)),
        ("Operators", "operators", tables.operators(run)),
        ("Autotuning", "autotuning", tables.autotuned(run)),
        ("Copies", "copies", tables.copies(run)),
    ]
    return page.document(
        f"{overview.program(run)} - chisel {run.run_id}",
        [*links, *((title, f"#{anchor}") for title, anchor, content in sections if content)],
        overview.heading(run),
        (content for _, _, content in sections),
        end,
        scripts=("timeline.js",) if packed else (),
    )
