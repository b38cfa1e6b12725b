"""The table of kernels, and the metrics of those that have only a few."""

from collections.abc import Iterator

from chisel.model.kernel_names import short_name
from chisel.model.profile import Kernel
from chisel.model.run import Run
from chisel.model.units import duration, pct
from chisel.report import summary
from chisel.report.blocks import Inline, Name, Section, Table, rest_note, without_empty_columns

_MOST_METRICS = 12


def sections(run: Run, top: int) -> Iterator[Section]:
    if not run.kernels or (run.analyses and not run.is_measured):
        return
    kernels, whole_ns = summary.steady_kernels(run), summary.kernel_time_ns(run)
    header = [summary.kernel_title(run), "Launches", "Total", "Share", "Median", "Spread", *summary.GAUGES]
    table = without_empty_columns([*header, "Of roofline"], [_row(one, whole_ns) for one in kernels[:top]], keep=5)
    blocks = [table, *rest_note(len(kernels), top)]
    for kernel in kernels[:top]:
        if 0 < len(metrics := summary.counted_metrics(kernel)) <= _MOST_METRICS:
            values = [[metric, f"{value:,.2f}".removesuffix(".00")] for metric, value in metrics.items()]
            blocks.append(Table([short_name(kernel.name), "Mean of a launch"], values))
    yield Section("kernels", "Kernels", blocks)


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
