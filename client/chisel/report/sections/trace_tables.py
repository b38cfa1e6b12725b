"""The smaller results of a trace: copies, ranges, PyTorch's operators and Triton's autotuning."""

from collections import Counter
from collections.abc import Iterator

from chisel.model import units
from chisel.model.profile import Copies, Operator
from chisel.model.run import Run
from chisel.report.blocks import Block, Cell, Inline, Name, Section, Table, Text, count_cell, duration_cell, rest_note

_MOST_TOTALS = 5


def sections(run: Run, top: int) -> Iterator[Section]:
    if run.copies:
        table = Table(["Copy", "Count", "Total", "Size", "Rate"], list(map(_copy_row, run.copies)))
        yield Section("copies", "Copies", [table])
    if run.ranges:
        caption = "GPU time is that of the work launched inside a range, so nested ranges count the same kernels."
        yield Section("ranges", "Ranges", _ranges(run, top), caption)
    if run.operators:
        caption = "PyTorch's operators by input shapes, with the GPU work that each launched itself."
        yield Section("operators", "Operators", _operators(run, top), caption)
    yield Section("autotuning", "Autotuning", _autotuning(run, top))


def _copy_row(copies: Copies) -> list[str]:
    rate = units.MISSING
    if copies.total_bytes is not None and copies.total_ns:
        rate = f"{units.size(round(copies.total_bytes / copies.total_ns * 1e9))}/s"
    direction = copies.direction.replace("_", " ")
    return [direction, f"{copies.count:,}", units.duration(copies.total_ns), units.size(copies.total_bytes), rate]


def _ranges(run: Run, top: int) -> list[Block]:
    longest_ns = max(one.gpu_ns for one in run.ranges)
    rows: list[list[Inline | Cell]] = [
        [
            one.name,
            count_cell(one.count),
            duration_cell(one.host_ns),
            duration_cell(one.gpu_ns, longest_ns),
            count_cell(one.launches),
        ]
        for one in run.ranges[:top]
    ]
    return [Table(["Range", "Count", "Host", "GPU", "Launches"], rows), *rest_note(len(run.ranges), top)]


def _operators(run: Run, top: int) -> list[Block]:
    operators = sorted(run.operators, key=lambda one: -one.gpu_ns)
    rows = [_operator_row(one, operators[0].gpu_ns) for one in operators[:top]]
    header = [
        "Operator (in one early step)" if run.are_operators_sampled else "Operator",
        "Count",
        "Host",
        "GPU",
        "Main kernel",
    ]
    if any(one.flops_per_s for one in operators[:top]):
        header.append("Rate")
        rows = [[*row, _rate(one)] for row, one in zip(rows, operators, strict=False)]
    return [Table(header, rows, (0, 4)), *rest_note(len(operators), top), *_operator_totals(operators)]


def _operator_totals(operators: list[Operator]) -> list[Block]:
    totals = Counter[str]()
    for one in operators:
        totals[one.name] += one.gpu_ns
    if len(totals) == len(operators):
        return []
    largest = ", ".join(f"{name} {units.duration(time_ns)}" for name, time_ns in totals.most_common(_MOST_TOTALS))
    return [Text(f"GPU time over all shapes: {largest}. All operators: {units.duration(totals.total())}.", "note")]


def _rate(operator: Operator) -> Cell:
    if operator.flops_per_s is None:
        return Cell("")
    share = "" if operator.share_of_peak_pct is None else f", {operator.share_of_peak_pct:.0f}% of peak"
    return Cell(f"{operator.flops_per_s / 1e12:,.1f} TFLOP/s{share}", operator.flops_per_s)


def _operator_row(operator: Operator, longest_ns: int) -> list[Inline | Cell]:
    main = max(operator.kernels, key=operator.kernels.__getitem__, default=None)
    times = duration_cell(operator.host_ns), duration_cell(operator.gpu_ns, longest_ns)
    return [f"{operator.name} {operator.shapes or ''}", count_cell(operator.count), *times, Name(main) if main else ""]


def _autotuning(run: Run, top: int) -> list[Block]:
    blocks: list[Block] = []
    for one in run.autotuned[:top]:
        line = f"Autotuned {one['kernel']}, best of {one['tried']}: {_trial(one['winner'], one['winner_ns'])}"
        blocks.append(
            Text(f"{line}; next: {_trial(one['runner_up'], one['runner_up_ns'])}" if one["runner_up"] else line)
        )
    return blocks + rest_note(len(run.autotuned), top)


def _trial(config: str, time_ns: int) -> str:
    """Triton also lists the settings that are not set."""
    settings = [part for part in config.split(", ") if not part.endswith(": None") and part != "num_ctas: 1"]
    return f"{' '.join(part.replace(': ', '=') for part in settings)} ({units.duration(time_ns)})"
