"""The dashboard's frame, and its pages for one run and for a comparison of two."""

import time

from rich.ansi import AnsiDecoder

from chisel.dashboard.run_index import RunIndex
from chisel.errors import ChiselError
from chisel.model import units
from chisel.model.codec import Json, epoch
from chisel.model.run import Run
from chisel.pipeline import analyze
from chisel.report import html, run_files
from chisel.report.html import blocks, comparison, markup, names, overview, page
from chisel.report.html.markup import Content, Markup, tag
from chisel.report.sections.comparison import STEADY_STATE, noise_words, part_tables, short_verdict, shown_step
from chisel.store import runs

RELOAD = tag("p.note", "This page reloads by itself, unless you are typing or have sorted it.", id="reload")
_LINKS = [("Runs", "/"), ("Trends", "/trends")]
_SCRIPTS = ("dashboard.js",)
_LOG_ORDER = ("stderr", "build", "stdout", "profiler", "progress")
_LOG_LINES, _LOG_BYTES = 200, 1 << 18  # a progress bar puts many bytes on one line


def frame(title: str, *body: Content) -> str:
    return page.document(f"{title} - chisel", _LINKS, tag("h1", title), *body, scripts=_SCRIPTS)


def failure(error: ChiselError) -> str:
    return frame(
        "Cannot show this", tag("p.notice.bad", markup.prose(error.message)), tag("p", markup.prose(error.hint))
    )


def started(run: Run) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(epoch(run.started_at)))


def link(run: Run) -> Markup:
    program = overview.program(run)
    return tag("a", names.clip(program, 90), href=f"/runs/{run.run_id}", title=names.clip(program, 1000))


def search_form(address: str, wanted: str, hint: str) -> Markup:
    field = tag("input.filter", type="search", name="q", value=wanted, placeholder=hint, aria_label=hint)
    return tag("form.tools.search", field, tag("button", "Search", type="submit"), action=address)


def report(index: RunIndex, run: Run) -> str:
    """Rendered anew: a stored page could hold anything, and would run with the dashboard's access."""
    kept = index.downloads(run)
    files = tag("div.tools", "Download:", (tag("a", name, href=f"/runs/{run.run_id}/{name}") for name in kept))
    streams = [stream for stream in _LOG_ORDER if runs.LOGS[stream] in kept]
    needs_logs = run.status != "ok" or not run.has_report
    logs = [_log(run, stream, is_open=needs_logs and number < 2) for number, stream in enumerate(streams)]
    section = markup.section("Logs", logs, anchor="logs") if logs else None
    top = [tag("div.card.files", files), RELOAD if run.status == "running" else None, section if needs_logs else None]
    extras = html.Extras(_LINKS, _SCRIPTS, top, None if needs_logs else section)
    return html.render(run, run_files.packed_timeline(run), extras)


def _log(run: Run, stream: str, *, is_open: bool) -> Markup:
    """As a terminal leaves it: without colour codes, and with only the last frame of a progress bar."""
    lines = runs.log_tail(run, stream, _LOG_BYTES).rstrip().split("\n")[-_LOG_LINES:]
    text = "\n".join(names.clip(AnsiDecoder().decode_line(line.rstrip("\r")).plain, 2000) for line in lines)
    title = tag("summary", f"End of {runs.LOGS[stream]}")
    return tag("details.card.listing", title, tag("div.log", tag("pre", text)), open="" if is_open else None)


def _grounds(change: Json) -> str:
    noise = "" if change["noise_pct"] is None else f"noise is {noise_words(change)}: "
    scope = "for equal launches; " if change["for_equal_launches"] else ""
    return f"{scope}{noise}{change['reason']}"


def difference(before: Run, after: Run) -> str:
    change = analyze.diff(after.directory.parent, before, after).to_json()
    patch, table = change["source_diff"], comparison.table(change)
    figures = [
        ("Kernels before", units.duration(change["before_ns"]), f"on {before.gpu.name or 'an unknown GPU'}"),
        ("Kernels after", units.duration(change["after_ns"]), f"on {after.gpu.name or 'an unknown GPU'}"),
        (
            "Kernel time in a step" if change["is_by_step"] else "Steady kernel time",
            short_verdict(change),
            _grounds(change),
        ),
    ]
    step = shown_step(change)
    if whole := step or change["steady_state"]:
        times = f"{units.duration(whole['before_ns'])} \u2192 {units.duration(whole['after_ns'])}; "
        figure = ("Step" if step else STEADY_STATE, short_verdict(whole), times + _grounds(whole))
        figures.insert(0 if step else len(figures), figure)
    no_patch = tag("p.note", "The sources are alike, or a run kept none.")
    return frame(
        "Comparison",
        tag("p.note", link(before), f" {before.run_id} \u2192 ", link(after), f" {after.run_id}"),
        (tag("p.notice", markup.prose(warning)) for warning in change["warnings"]),
        markup.figures(figures),
        comparison.causes(change),
        (blocks.block(parts, {}) for parts in part_tables(change)),
        markup.section("Kernels", table, anchor="kernels") if table else None,
        markup.section("Source", blocks.patch(patch) if patch else no_patch, anchor="source"),
    )
