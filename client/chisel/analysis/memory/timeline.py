"""Allocated and tensor memory over time on each GPU, its peak, and who holds it then."""

import itertools
from collections import Counter

from chisel.analysis.memory import rows
from chisel.analysis.memory.tool import MemoryTool
from chisel.model.memory_trace import Buffer, Recording
from chisel.model.sections import Analysis, Curves, Table

_CURVES = {"allocated": ("device", "module"), "managed": ("managed",), "tensors": ("tensor",)}
_MOST_POINTS = 600
_NOTE = "The CUDA or HIP context, and kernels' code, are not counted. Times are those of the run under the tracer."


def analyse(recording: Recording) -> Analysis:
    peaks: list[rows.Row] = []
    holders: list[rows.Row] = []
    curves = []
    for gpu in sorted({buffer.gpu for buffer in recording.buffers if buffer.gpu}):
        own = [buffer for buffer in recording.buffers if buffer.gpu == gpu]
        levels = {name: _levels([one for one in own if one.kind in kinds]) for name, kinds in _CURVES.items()}
        if not (levels := {name: points for name, points in levels.items() if points}):
            continue
        tops = {name: max(points, key=lambda point: point[1]) for name, points in levels.items()}
        peaks += [
            {
                "memory": f"{gpu}, {name}",
                "gpu": gpu,
                "kind": name,
                "peak_bytes": size,
                "at_ns": time_ns,
                "left_bytes": levels[name][-1][1],
            }
            for name, (time_ns, size) in tops.items()
        ]
        # PyTorch keeps what it has once allocated, so the peak of the tensors is the one that matters.
        holders += _holders(gpu, own, (tops.get("tensors") or max(tops.values(), key=lambda top: top[1]))[0])
        ended = {name: [*_thinned(points), [recording.end_ns, points[-1][1]]] for name, points in levels.items()}
        curves.append(Curves(f"Memory on {gpu}", ended))
    peak_columns = {"memory": "", "peak_bytes": "Peak", "at_ns": "At", "left_bytes": "Held at the end"}
    holder_columns = {
        "buffer": "",
        "source": "Made at",
        "gpu": "GPU",
        "count": "Count",
        "held_bytes": "Held",
        "share_pct": "Share",
    }
    tables = {
        "peaks": Table("Memory", peak_columns, peaks),
        "holders": Table("Held at the peak by", holder_columns, holders),
    }
    return Analysis(tables, curves=curves, notes=[_NOTE])


def _levels(buffers: list[Buffer]) -> list[list[int]]:
    changes = Counter[int]()
    for buffer in buffers:
        changes[buffer.made_ns] += buffer.size_bytes or 0
        if buffer.freed_ns is not None:
            changes[buffer.freed_ns] -= buffer.size_bytes or 0
    times = sorted(changes)
    return [list(point) for point in zip(times, itertools.accumulate(map(changes.__getitem__, times)), strict=True)]


def _thinned(points: list[list[int]]) -> list[list[int]]:
    """Keeps the lowest, highest and last point of each interval, so that no peak is lost."""
    step = -(-3 * len(points) // _MOST_POINTS)
    kept = set()
    for start in range(0, len(points), step):
        stretch = range(start, min(start + step, len(points)))
        kept |= {min(stretch, key=lambda at: points[at][1]), max(stretch, key=lambda at: points[at][1]), stretch[-1]}
    return [points[index] for index in sorted(kept)]


def _holders(gpu: str, buffers: list[Buffer], time_ns: int) -> list[rows.Row]:
    live = [
        one
        for one in buffers
        if one.kind != "pinned" and one.made_ns <= time_ns and (one.freed_ns is None or time_ns < one.freed_ns)
    ]
    held, counts = Counter[tuple[str, str | None]](), Counter[tuple[str, str | None]]()
    for buffer in live:
        key = (
            ("PyTorch's cache, not in use", None) if buffer.holds_tensors else (buffer.name, rows.place(buffer.source))
        )
        held[key] += buffer.size_bytes or 0
        counts[key] += not buffer.holds_tensors
        if buffer.inside:
            held["PyTorch's cache, not in use", None] -= buffer.size_bytes or 0
    whole = (+held).total()
    return [
        {
            "gpu": gpu,
            "buffer": key[0],
            "source": key[1],
            "count": counts[key] or None,
            "held_bytes": size,
            "share_pct": rows.share(size, whole),
        }
        for key, size in (+held).most_common()
    ]


TOOL = MemoryTool(analyse, ())
