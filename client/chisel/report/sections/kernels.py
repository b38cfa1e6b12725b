"""The table of kernels, and the metrics of those that have only a few."""

from collections.abc import Iterator
from dataclasses import replace

from chisel.model.kernel_names import short_name
from chisel.model.profile import Kernel
from chisel.model.run import Run
from chisel.model.units import duration, pct, quantity
from chisel.report import summary
from chisel.report.blocks import Inline, Name, Section, Table, rest_note, without_empty_columns
from chisel_agent.steady_state import REPEATED

_MOST_METRICS = 12
_FEW_KERNELS = 10


def sections(run: Run, top: int) -> Iterator[Section]:
    if not run.kernels or (run.analyses and not run.is_measured):
        return
    kernels, whole_ns = summary.steady_kernels(run), summary.kernel_time_ns(run)
    header = [summary.kernel_title(run), "Launches", "Total", "Share", "Median", "Spread", *summary.GAUGES]
    table = without_empty_columns(
        [*header, "Of roofline"], [row for one in kernels[:top] for row in _rows(one, whole_ns, len(kernels))], keep=5
    )
    blocks = [table, *rest_note(len(kernels), top)]
    for kernel in kernels[:top]:
        if 0 < len(metrics := summary.counted_metrics(kernel)) <= _MOST_METRICS:
            values = [[metric, f"{value:,.2f}".removesuffix(".00")] for metric, value in metrics.items()]
            blocks.append(Table([short_name(kernel.name), "Mean of a launch"], values))
    yield Section("kernels", "Kernels", blocks)


def _rows(kernel: Kernel, whole_ns: int | None, count: int) -> list[list[Inline]]:
    """Where a program with few kernels sweeps one over shapes, one median would hide them, so each gets a row."""
    shapes = [one for one in kernel.configurations if one.steady_launches >= REPEATED and one.grid and one.block]
    if len(shapes) < 2 or count > _FEW_KERNELS:
        return [_row(kernel, whole_ns)]
    rows = [_row(replace(kernel, median_ns=shapes[0].median_ns), whole_ns)]
    for one in shapes:
        part = Kernel("", one.steady_launches, one.steady_total_ns, one.median_ns, configurations=[one])
        grid, block = (quantity(sizes or (), "") for sizes in (one.grid, one.block))
        note = ", the fastest" if kernel.is_sweep and one is shapes[0] else ""
        rows.append([f"  grid {grid}, block {block}{note}", *_row(part, whole_ns)[1:]])
    return rows


def _row(kernel: Kernel, whole_ns: int | None) -> list[Inline]:
    return [
        kernel.operator or Name(kernel.name),
        f"{kernel.launches:,}",
        duration(kernel.total_ns),
        pct(100 * kernel.total_ns / whole_ns if whole_ns and kernel.total_ns is not None else None),
        duration(kernel.median_ns),
        pct(_spread_pct(kernel)),
        *(pct(summary.gauge(kernel, key)) for key in summary.GAUGES.values()),
        pct(kernel.roofline.share_of_peak_pct if kernel.roofline else None),
    ]


def _spread_pct(kernel: Kernel) -> float | None:
    """Half the distance between the quartiles of its main configuration's launches."""
    main = next(iter(kernel.configurations), None)
    if main and main.median_ns and (main.steady_launches or main.launches) >= 4:
        return 50 * (main.q3_ns - main.q1_ns) / main.median_ns
    return None
