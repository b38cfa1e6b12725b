"""How much memory each kernel touches compared with L2, and the buffers that no kernel touches."""

from collections import Counter

from chisel.analysis.memory import rows
from chisel.analysis.memory.tool import MemoryTool
from chisel.model.memory_trace import SECTOR_BYTES, Buffer, Recording, Traced
from chisel.model.sections import Analysis, Table

_COUNTS = {"loads": "Loads", "stores": "Stores", "atomics": "Atomics", "touched_bytes": "Touched"}


def analyse(recording: Recording) -> Analysis:
    kernels, buffers = [], []
    groups = recording.by_kernel().values()
    for launches in sorted(groups, key=lambda group: -sum(one.sectors for each in group for one in each.traffic)):
        largest = max(launches, key=lambda launch: launch.working_set_bytes)
        kernels.append(_kernel(recording, launches, largest))
        buffers += _buffers(largest)
    working_set = {"working_set_bytes": "Working set", "l2_pct": "Of L2", "incomplete": "Incomplete"}
    return Analysis(
        {
            "kernels": Table(
                "Kernel (its largest launch)", {"kernel": "", "launches": "Traced", **_COUNTS, **working_set}, kernels
            ),
            "buffers": Table(
                "Buffer",
                {
                    "buffer": "",
                    "source": "Made at",
                    "kernel": "Kernel",
                    "size_bytes": "Size",
                    **_COUNTS,
                    "coalesced_pct": "Coalesced",
                },
                buffers,
            ),
            "unused": _unused(recording),
        },
        notes=["Touched bytes count once each. The working set is the 32-byte sectors that hold them."],
    )


def _kernel(recording: Recording, launches: list[Traced], largest: Traced) -> rows.Row:
    totals = rows.counts(part for launch in launches for part in launch.traffic)
    return {
        "kernel": largest.kernel,
        "shape": rows.shape(largest),
        "launches": len(launches),
        **rows.counts(largest.traffic),
        "working_set_bytes": largest.working_set_bytes,
        "l2_pct": rows.share(largest.working_set_bytes, recording.l2_bytes.get(largest.gpu)),
        **{f"all_{key}": totals[key] for key in ("loads", "stores", "atomics", "read_bytes", "written_bytes")},
        "incomplete": next(filter(None, map(rows.gap, launches)), None),
    }


def _buffers(launch: Traced) -> list[rows.Row]:
    parts = sorted(launch.by_buffer().items(), key=lambda item: (-sum(one.sectors for one in item[1]), item[0].made_ns))
    return [
        {
            "kernel": launch.kernel,
            **rows.of_buffer(buffer),
            **rows.counts(traffic),
            "working_set_bytes": SECTOR_BYTES * sum(part.new_sectors for part in traffic),
            "incomplete": rows.gap(launch),
        }
        for buffer, traffic in parts
    ]


def _unused(recording: Recording) -> Table:
    used = {part.buffer for launch in recording.launches for part in launch.traffic}
    # A kernel whose accesses were not traced probably uses its operator's tensors.
    used.update(buffer for launch in recording.launches if launch.unseen for buffer in launch.arguments)
    idle = [
        buffer
        for buffer in recording.buffers
        if buffer not in used and not buffer.holds_tensors and buffer.kind not in ("pinned", "module")
    ]
    first: dict[object, Buffer] = {}
    counts = Counter(first.setdefault((one.name, one.source, one.size_bytes, one.is_copied), one) for one in idle)
    found = [
        {**rows.of_buffer(buffer), "count": count, "copied": buffer.is_copied}
        for buffer, count in sorted(counts.items(), key=lambda item: -(item[0].size_bytes or 0))
    ]
    is_sure = recording.is_whole and not recording.passed and not any(map(rows.gap, recording.launches))
    title = "Used by no kernel" if is_sure else "Not seen in the traced launches"
    return Table(
        title,
        {"buffer": "", "source": "Made at", "size_bytes": "Size", "count": "Count", "copied": "Copied or set"},
        found,
    )


TOOL = MemoryTool(analyse)
