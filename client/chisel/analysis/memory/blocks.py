"""Global-memory instructions for each block: whether a grid shares out its work evenly."""

import statistics

from chisel.analysis.memory import rows
from chisel.analysis.memory.tool import MemoryTool
from chisel.model.memory_trace import Recording, Traced
from chisel.model.sections import Analysis, Heatmap, Table

_COLUMNS, _MOST_ROWS = 64, 16


def analyse(recording: Recording) -> Analysis:
    launches = [(number, launch, launch.blocks) for number, launch in rows.detailed(recording) if launch.blocks]
    launches = [entry for entry in launches if any(entry[2])]
    kernels = [{**rows.of_launch(number, launch), **_summary(launch, counts)} for number, launch, counts in launches]
    every: list[rows.Row] = [
        {"launch": number, "block": rows.coordinates(index, launch.grid), "instructions": count}
        for number, launch, counts in launches
        for index, count in enumerate(counts)
    ]
    columns = {
        "kernel": "",
        "launch": "Launch",
        "blocks": "Blocks",
        "least": "Least",
        "median": "Median",
        "most": "Most",
    }
    columns |= {"imbalance": "Most over mean", "busiest": "Busiest", "incomplete": "Incomplete"}
    uneven = [(launch, counts) for _, launch, counts in launches if len(set(counts)) > 1]
    return Analysis(
        {"kernels": Table("Memory instructions a block", columns, kernels), "blocks": Table("Each block", {}, every)},
        [_picture(*entry) for entry in uneven[: rows.MOST_HEATMAPS]],
        notes=rows.coverage(recording),
    )


def _summary(launch: Traced, counts: list[int]) -> rows.Row:
    return {
        "blocks": len(counts),
        "least": min(counts),
        "median": statistics.median_low(counts),
        "most": max(counts),
        "imbalance": round(max(counts) / statistics.fmean(counts), 2),
        "busiest": rows.coordinates(counts.index(max(counts)), launch.grid),
        "incomplete": rows.gap(launch, "blocks"),
    }


def _picture(launch: Traced, counts: list[int]) -> Heatmap:
    step = -(-len(counts) // (_COLUMNS * _MOST_ROWS))
    most = [max(counts[start : start + step]) for start in range(0, len(counts), step)]
    starts = range(0, len(most), _COLUMNS)
    across = "Blocks in order, x fastest" + (f"; each cell is the busiest of {step}" if step > 1 else "")
    labels = [f"from block {start * step:,}" for start in starts]
    return Heatmap(launch.kernel, across, "instructions", labels, [most[start : start + _COLUMNS] for start in starts])


TOOL = MemoryTool(analyse, ("accesses", "blocks"))
