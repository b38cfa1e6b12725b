"""The dashboard's list of runs."""

import itertools
from pathlib import PureWindowsPath
from urllib.parse import urlencode

from chisel.dashboard import pages
from chisel.dashboard.run_index import PAGE_OF_RUNS, RunIndex
from chisel.model import ranking, units
from chisel.model.run import Run
from chisel.pipeline import baseline
from chisel.report import summary
from chisel.report.html import findings, markup, overview
from chisel.report.html.markup import Cell, Content, tag

_HEADER = ["Program", "Started", "GPU", "Step", "Kernel time", "Outcome", "Before", "After"]
_WORDS = (0, 2, 5)


def page(index: RunIndex, newest: str | None = None, wanted: str = "") -> str:
    """Lists a page of the runs from `newest` back that have every word of `wanted`."""
    damaged: list[str] = []
    matching = (run for run in index.read(index.ids(newest), damaged) if _matches(run, wanted))
    found = list(itertools.islice(matching, PAGE_OF_RUNS + 1))
    shown, older = found[:PAGE_OF_RUNS], found[PAGE_OF_RUNS:]
    top = [tag("p.note", str(index.root)), (tag("p.notice", message) for message in damaged)]
    if not (shown or wanted):
        advice = "There are no runs yet. Make one with `chisel profile` or `chisel demo`, and it appears here."
        return pages.frame("Runs", top, tag("p", markup.prose(advice)), pages.RELOAD)
    top.append(pages.search_form("/", wanted, "Program, GPU, host, id or outcome"))
    if not shown:
        return pages.frame("Runs", top, tag("p", "No run has all of these words."))
    chosen = _last_comparable_pair(shown)
    tools = tag(
        "div.tools.compare",
        (tag("a", "Older runs", href="/?" + urlencode({"from": run.run_id, "q": wanted})) for run in older),
        tag("output.note", id="chosen"),
        tag("button.filter", "Compare", type="submit"),
    )
    rows = [tag("tbody", markup.row(_cells(run, chosen), _WORDS)) for run in shown]
    table = markup.sortable(_HEADER, rows, _WORDS, shown=PAGE_OF_RUNS)
    is_live = any(run.status == "running" for run in shown)
    return pages.frame("Runs", top, tag("form.runs", table, tools, action="/diff"), pages.RELOAD if is_live else None)


def _matches(run: Run, wanted: str) -> bool:
    if not wanted:
        return True
    words = (overview.program(run), place(run), run.run_id, run.kind, run.gpu.name, run.host, _outcome(run))
    text = " ".join(filter(None, words)).lower()
    return all(word in text for word in wanted.lower().split())


def place(run: Run) -> str:
    """Returns the folder that tells a program from another of its name. Either kind of slash may part the path."""
    path = PureWindowsPath((run.request or {}).get("cwd") or "")
    if run.inputs and (run.command is None or ".chisel/bin/" in run.command) and run.kind != "demo":
        path = (path / run.inputs[0]).parent
    return "/".join(part for part in path.parts[-2:] if part != path.anchor)


def _outcome(run: Run) -> str:
    causes = [finding.cause for _, finding in ranking.leading(run)[:1]]
    return " ".join([overview.state(run)[0], *causes]).replace("_", " ")


def _last_comparable_pair(newest_first: list[Run]) -> dict[str, str]:
    later: dict[str, list[Run]] = {}
    pairs = []
    for run in newest_first:
        if run.status == "ok" and run.kernels:
            alike = later.setdefault(baseline.identity(run), [])
            pairs += [(after.run_id, run.run_id) for after in alike if baseline.is_one_program(run, after)]
            alike.append(run)
    return dict(zip(("after", "before"), max(pairs, default=()), strict=False))


def _cells(run: Run, chosen: dict[str, str]) -> list[Cell | Content]:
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
    note = " \u00b7 ".join(filter(None, (place(run), run.run_id)))
    return [
        Cell([pages.link(run), tag("div.note", note)], overview.program(run)[:200]),
        Cell(pages.started(run), run.run_id.replace("-", "")[:14]),
        Cell([run.gpu.name or units.MISSING, tag("div.note", run.host or run.kind)], run.gpu.name),
        markup.duration_cell(summary.step_ns(run)),
        markup.duration_cell(summary.kernel_time_ns(run)),
        Cell(first or overview.status(run), _outcome(run)),
        *(choices if run.kernels else [None, None]),
    ]
