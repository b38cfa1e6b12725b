"""The dashboard's list of runs, its reports and its comparisons."""

import time

from chisel.analysis.compare.runs import compare
from chisel.dashboard.run_index import DOWNLOADS, PAGE_OF_RUNS, RunIndex
from chisel.errors import ChiselError
from chisel.model import ranking, units
from chisel.model.codec import Json, epoch
from chisel.model.run import Run
from chisel.report import html, run_files, summary
from chisel.report.html import blocks, comparison, findings, markup, names, overview, page
from chisel.report.html.markup import Content, Markup, tag
from chisel.report.sections.comparison import STEADY_STATE, noise_words, short_verdict, shown_step
from chisel.store import runs, sources

_LINKS = [("Runs", "/"), ("Trends", "/trends")]


def frame(title: str, *body: Content) -> str:
    return page.document(f"{title} - chisel", _LINKS, tag("h1", title), *body)


def failure(error: ChiselError) -> str:
    return frame(
        "Cannot show this", tag("p.notice.bad", markup.prose(error.message)), tag("p", markup.prose(error.hint))
    )


def started(run: Run) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(epoch(run.started_at)))


def listing(index: RunIndex, newest: str | None) -> str:
    ids = index.ids(PAGE_OF_RUNS + 1, newest)
    found, damaged = index.read(ids[:PAGE_OF_RUNS])
    notes = [tag("p.note", str(index.root)), (tag("p.notice", message) for message in damaged)]
    if not found:
        commands = [tag("code", "chisel profile"), " or ", tag("code", "chisel demo")]
        return frame("Runs", notes, tag("p", "There are no runs yet. Make one with ", commands, ", and reload."))
    profiled = [run.run_id for run in found if run.kernels]
    chosen = dict(zip(("after", "before"), profiled, strict=False))
    header = ["Program", "Started", "GPU", "Kernel time", "Outcome", "Before", "After"]
    tools = tag(
        "div.tools.compare",
        tag("a", "Older runs", href=f"/?from={ids[PAGE_OF_RUNS]}") if len(ids) > PAGE_OF_RUNS else None,
        tag("button.filter", "Compare", type="submit", disabled=None if profiled else ""),
    )
    table = markup.table(header, (_row(run, chosen) for run in found), words=(0, 2, 4))
    return frame("Runs", notes, tag("form.card", table, tools, action="/diff"))


def _row(run: Run, chosen: dict[str, str]) -> list[Content]:
    choices = [
        tag(
            "input",
            type="radio",
            name=side,
            value=run.run_id,
            checked="" if chosen.get(side) == run.run_id else None,
            aria_label=f"{side}: {run.run_id}",
        )
        for side in ("before", "after")
    ]
    first = [findings.chip(finding) for _, finding in ranking.leading(run)[:1]] if run.status == "ok" else []
    return [
        [_link(run), tag("div.note", run.run_id)],
        started(run),
        [run.gpu.name or units.MISSING, tag("div.note", run.host or run.kind)],
        markup.measured(units.duration(summary.kernel_time_ns(run))),
        first or overview.status(run),
        *(choices if run.kernels else [None, None]),
    ]


def _link(run: Run) -> Markup:
    return tag("a", names.clip(overview.program(run), 48), href=f"/runs/{run.run_id}")


def report(index: RunIndex, run: Run) -> str:
    """Rendered anew: a stored page could hold anything, and would run with the dashboard's access."""
    kept = [name for name in DOWNLOADS if (path := index.file(run.run_id, name)) and path.stat().st_size]
    links = tag("div.tools", (tag("a", name, href=f"/runs/{run.run_id}/{name}") for name in kept))
    tails = [(name, runs.log_tail(run, stream)) for stream, name in runs.LOGS.items() if name in kept]
    logs = [
        tag(
            "details.card.listing", tag("summary", f"End of {name}"), tag("pre", tail), open=None if run.kernels else ""
        )
        for name, tail in tails
    ]
    files = markup.section("Files", tag("div.card.files", links), logs, anchor="files")
    return html.render(run, run_files.packed_timeline(run), _LINKS, files)


def _grounds(change: Json) -> str:
    noise = "" if change["noise_pct"] is None else f"noise is {noise_words(change)}: "
    scope = "for equal launches; " if change["for_equal_launches"] else ""
    return f"{scope}{noise}{change['reason']}"


def difference(before: Run, after: Run) -> str:
    change = compare(before, after).to_json()
    patch, table = sources.difference(before, after), comparison.table(change)
    figures = [
        ("Before", units.duration(change["before_ns"]), f"on {before.gpu.name or 'an unknown GPU'}"),
        ("After", units.duration(change["after_ns"]), f"on {after.gpu.name or 'an unknown GPU'}"),
        (
            "Kernel time in a step" if change["is_by_step"] else "Steady kernel time",
            short_verdict(change),
            _grounds(change),
        ),
    ]
    for place, title, whole in ((len(figures), STEADY_STATE, change["steady_state"]), (0, "Step", shown_step(change))):
        if whole:
            times = f"{units.duration(whole['before_ns'])} \u2192 {units.duration(whole['after_ns'])}; "
            figures.insert(place, (title, short_verdict(whole), times + _grounds(whole)))
    no_patch = tag("p.note", "The sources are alike, or a run kept none.")
    return frame(
        "Comparison",
        tag("p.note", _link(before), f" {before.run_id} \u2192 ", _link(after), f" {after.run_id}"),
        markup.figures(figures),
        (tag("p.notice", warning) for warning in change["warnings"]),
        comparison.causes(change),
        markup.section("Kernels", table, anchor="kernels") if table else None,
        markup.section("Source", blocks.patch(patch) if patch else no_patch, anchor="source"),
    )
