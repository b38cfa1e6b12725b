"""The kernel table, whose rows open to findings, configurations and counters."""

from collections.abc import Sequence
from dataclasses import replace

from chisel.model import units
from chisel.model.counter_names import COUNTERS
from chisel.model.kernel_names import short_name
from chisel.model.profile import Dimensions, Kernel
from chisel.model.run import Run
from chisel.report import summary
from chisel.report.html import findings, markup, names
from chisel.report.html.markup import Cell, Content, Markup, count_cell, duration_cell, measured, tag
from chisel.report.html.source import Files

_MOST_METRICS = 60


def listing(run: Run, files: Files) -> Markup | None:
    if not (shown := _ranked(run)):
        return None
    gauges = {
        title: key
        for title, key in summary.GAUGES.items()
        if any(summary.gauge(each, key) is not None for _, each in shown)
    }
    diagnosed = any(kernel.findings for _, kernel in shown)
    header = [summary.kernel_title(run), "Launches", "Total", "Share", "Median", *gauges]
    words = {0, len(header)}
    if diagnosed:
        header.append("Finding")
    whole_ns, groups = summary.kernel_time_ns(run), []
    for rank, kernel in shown:
        cells = _cells(kernel, rank, whole_ns)
        for value in (summary.gauge(kernel, key) for key in gauges.values()):
            cells.append(Cell(measured(units.pct(value)), value))
        if diagnosed:
            first = kernel.findings[:1]
            cells.append(Cell(map(findings.chip, first), first[0].cause if first else None))
        details = tag(
            "tr.details", tag("td", tag("div", _details(run.kernels[rank], rank, files)), colspan=len(header))
        )
        groups.append(tag("tbody", markup.row(cells, words), details, id=f"kernel-{rank}"))
    rest = len(run.kernels) - len(shown)
    note = f"The {rest:,} kernels that took least time are only in run.json." if rest else None
    return markup.section("Kernels", markup.sortable(header, groups, words), anchor="kernels", note=note)


def _ranked(run: Run) -> list[tuple[int, Kernel]]:
    """Each with its place in the run, which gives its colour and anchor. Those that only an autotuner ran come last."""
    ranks = {kernel.name: rank for rank, kernel in enumerate(run.kernels)}
    rows = {ranks[kernel.name]: kernel for kernel in summary.steady_kernels(run)}
    for rank, kernel in enumerate(run.kernels):
        rows.setdefault(rank, replace(kernel, launches=0, total_ns=None, median_ns=None))
    return list(rows.items())[: names.MOST_KERNELS]


def _cells(kernel: Kernel, rank: int, whole_ns: int | None) -> list[Cell]:
    share = 100 * kernel.total_ns / whole_ns if whole_ns and kernel.total_ns is not None else None
    opener = tag("button.opener", names.dotted(kernel.name, rank), type="button", aria_expanded="false")
    gauge = None if share is None else markup.bar(share, names.colour(rank))
    return [
        Cell(opener, short_name(kernel.name)[:200]),
        count_cell(kernel.launches),
        duration_cell(kernel.total_ns),
        Cell([measured(units.pct(share)), gauge], kernel.total_ns),
        duration_cell(kernel.median_ns),
    ]


def _details(kernel: Kernel, rank: int, files: Files) -> list[Content]:
    facts = []
    if kernel.min_ns is not None:
        facts.append(f"Launches took {units.duration(kernel.min_ns)} to {units.duration(kernel.max_ns)}.")
    if kernel.steady_launches is not None:
        facts.append(f"In the steady state: {kernel.steady_launches:,} of {kernel.launches:,}.")
    if lines := dict.fromkeys(one.library or f"{one.file}:{one.line}" for one in kernel.launched_from):
        facts.append(f"Most of its time comes from {', '.join(lines)}.")
    if not (kernel.counters or summary.counted_metrics(kernel)):
        facts.append("No counters were collected for this kernel.")
    return [
        tag("p", tag("code.full", kernel.name)),
        tag("p.note", " ".join(facts)),
        [findings.card(finding, files, kernel, rank) for finding in kernel.findings],
        _configurations(kernel),
        _counters(kernel),
    ]


def _configurations(kernel: Kernel) -> Content:
    header = ["Grid", "Block", "Registers", "Shared memory"]
    rows = [
        [
            *_shape(each.grid, each.block, each.registers, each.shared_bytes),
            f"{each.launches:,}",
            f"{each.steady_launches:,}",
            units.duration(each.total_ns),
            units.duration(each.median_ns),
            f"{units.duration(each.q1_ns)} to {units.duration(each.q3_ns)}",
        ]
        for each in kernel.configurations
    ]
    if rows:
        header += ["Launches", "Steady", "Total", "Median", "Middle half"]
    elif kernel.grid or kernel.block:
        rows = [_shape(kernel.grid, kernel.block, kernel.registers, kernel.shared_bytes)]
    return [tag("h4", "Configurations"), markup.table(header, rows, words=(0, 1))] if rows else None


def _shape(grid: Dimensions | None, block: Dimensions | None, registers: int | None, shared: int | None) -> list[str]:
    return [
        dimensions(grid),
        dimensions(block),
        units.MISSING if registers is None else str(registers),
        units.size(shared),
    ]


def dimensions(sizes: Sequence[int] | None) -> str:
    return "\u00d7".join(map(str, sizes)) if sizes else units.MISSING


def _counters(kernel: Kernel) -> Content:
    entries = []
    for key, meaning in COUNTERS.items():
        if (value := kernel.counters.get(key)) is not None:
            gauge = markup.bar(value) if meaning.unit == "%" else tag("span.bar")
            entries.append(tag("div", tag("dt", meaning.title), tag("dd", units.quantity(value, meaning.unit), gauge)))
    if entries:
        return [tag("h4", "Counters of one launch"), tag("dl.counters", entries)]
    metrics = summary.counted_metrics(kernel)
    shown = list(metrics.items())[:_MOST_METRICS]
    entries = [tag("div", tag("dt", key), tag("dd", units.quantity(value, ""))) for key, value in shown]
    rest = f", and {len(metrics) - len(shown):,} more in run.json" if len(metrics) > len(shown) else ""
    return [tag("h4", f"Metrics, as the mean of a launch{rest}"), tag("dl.counters", entries)] if entries else None
