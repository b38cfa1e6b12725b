"""What each NVTX or ROCTx range took on the host, and launched on the GPU."""

import numpy as np

from chisel.analysis.timeline.launches import calls_of
from chisel.model import columns
from chisel.model.columns import Column, joined, running
from chisel.model.profile import Range
from chisel.model.timeline import OPERATOR_SAMPLE, Timeline

_MOST_RANGES = 1000


def summarise(timeline: Timeline, warnings: list[str]) -> list[Range]:
    """GPU work belongs to a range if its launch call does, on any thread: PyTorch's backward pass has its own."""
    sums = np.zeros((4, len(timeline.labels)), np.int64)
    ranges = timeline.of("range", "operator") if timeline.operators_are_ranges else timeline.of("range")
    firsts: dict[str, int] = {}
    by_name = np.array([firsts.setdefault(label.name, place) for place, label in enumerate(timeline.labels)], np.int64)
    for process in {track.process for track in ranges}:
        tracks = [track for track in ranges if track.process == process]
        every = by_name[joined(track.labels for track in tracks)]
        labels, starts, ends = _united(
            every, joined(track.starts_ns for track in tracks), joined(track.ends_ns for track in tracks)
        )
        calls, times_ns, kernels = _launched(timeline, process)
        first, last = np.searchsorted(calls, starts), np.searchsorted(calls, ends, "right")
        np.add.at(sums[0], every, 1)
        np.add.at(sums[1], labels, ends - starts)
        np.add.at(sums[2], labels, times_ns[last] - times_ns[first])
        np.add.at(sums[3], labels, kernels[last] - kernels[first])
    used = np.flatnonzero(sums[0])
    found = [Range(timeline.labels[label].name, *own) for label, *own in columns.rows(used, *sums[:, used])]
    found = [one for one in found if one.name != OPERATOR_SAMPLE]
    if len(found) > _MOST_RANGES:
        warnings.append(f"Of {len(found):,} names of ranges, only the {_MOST_RANGES:,} with most GPU time are listed.")
    return sorted(found, key=lambda one: (-one.gpu_ns, -one.host_ns, one.name))[:_MOST_RANGES]


def _united(labels: Column, starts: Column, ends: Column) -> tuple[Column, Column, Column]:
    """The union of each label's spans. There may be a label for every step, so all are done at once."""
    ends = np.maximum(starts, ends)
    starts, ends, labels = starts[np.lexsort((starts, labels))], ends[np.lexsort((ends, labels))], np.sort(labels)
    is_first = columns.changes(labels)
    is_first[1:] |= starts[1:] > ends[:-1]
    return labels[is_first], starts[is_first], ends[np.roll(is_first, -1)]


def _launched(timeline: Timeline, process: int) -> tuple[Column, Column, Column]:
    """When each launching call began, and running sums of the GPU time and the kernels that it caused."""
    has_processes = any(track.process for track in timeline.of("kernel"))  # rocprofv3's CSV names none
    work = [track for track in timeline.of("kernel", "copy") if track.process == (process if has_processes else 0)]
    starts, _ = calls_of(timeline, process, joined(track.links for track in work))
    times_ns = joined(columns.view(track.ends_ns) - columns.view(track.starts_ns) for track in work)
    kernels = joined(np.full(len(track.links), int(track.kind == "kernel")) for track in work)
    order = columns.ordered(starts)
    return starts[order], running(times_ns[order]), running(kernels[order])
