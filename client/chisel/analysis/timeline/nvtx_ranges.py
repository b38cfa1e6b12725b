"""What each NVTX or ROCTx range took on the host, and launched on the GPU."""

import numpy as np

from chisel.model import columns
from chisel.model.columns import Column, joined, running
from chisel.model.profile import Range
from chisel.model.timeline import NO_LINK, Timeline

_MOST_RANGES = 200


def summarise(timeline: Timeline) -> list[Range]:
    """GPU work belongs to a range if its launch call does, on any thread: PyTorch's backward pass has its own."""
    sums = np.zeros((4, len(timeline.labels)), np.int64)
    for process in {track.process for track in timeline.of("range")}:
        tracks = [track for track in timeline.of("range") if track.process == process]
        every = joined(track.labels for track in tracks)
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
    links = joined(track.links for track in work)
    order = columns.ordered(links)
    firsts = np.flatnonzero(columns.changes(links[order]))
    links = links[order[firsts]]
    durations_ns = joined(columns.view(track.ends_ns) - columns.view(track.starts_ns) for track in work)
    times_ns = np.add.reduceat(durations_ns[order], firsts)
    are_kernels = joined(np.full(len(track.links), int(track.kind == "kernel")) for track in work)
    kernels = np.add.reduceat(are_kernels[order], firsts)
    never = np.iinfo(np.int64).max
    starts = np.full(len(links), never)
    if len(links):
        for track in timeline.of("call"):
            if track.process == process:
                own = columns.view(track.links)
                places = np.searchsorted(links[:-1], own)
                is_linked = (links[places] == own) & (own != NO_LINK)
                np.minimum.at(starts, places[is_linked], columns.view(track.starts_ns)[is_linked])
    order = columns.ordered(starts)
    return starts[order], running(times_ns[order]), running(kernels[order])
