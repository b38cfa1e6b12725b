"""Leaves out the launches whose times cannot be true. Profilers write some when they lose a timestamp."""

from array import array

import numpy as np

from chisel.model import columns
from chisel.model.columns import Mask, view
from chisel.model.kernel_names import short_name
from chisel.model.timeline import Timeline, Track
from chisel.model.units import amount, duration
from chisel.profilers.reading import Reading

_OUTLASTED = 3  # Hopper lets a kernel overlap the next one on its stream
_TIMES_ITS_USUAL = 10


def leave_out(reading: Reading) -> None:
    if reading.kind != "kernels" or (timeline := reading.timeline) is None:
        return
    outlasting: list[tuple[int, ...]] = []
    untimed = 0
    for track in timeline.of("kernel"):
        starts, ends = view(track.starts_ns), view(track.ends_ns)
        is_too_long, is_untimed = _outlasts_successors(timeline, track), (starts == 0) & (ends == 0)
        outlasting += columns.rows((ends - starts)[is_too_long], view(track.labels)[is_too_long])
        untimed += int(is_untimed.sum())
        if (is_wrong := is_too_long | is_untimed).any():
            every = track.starts_ns, track.ends_ns, track.labels, track.links
            kept = (array("q", view(values)[~is_wrong].tobytes()) for values in every)
            track.starts_ns, track.ends_ns, track.labels, track.links = kept
    if outlasting:
        time_ns, label = max(outlasting)
        more = f", and so for {amount(len(outlasting) - 1, 'other launch')}" if len(outlasting) > 1 else ""
        reading.warnings.append(
            f"In {reading.path.name}, a launch of {short_name(timeline.labels[label].name)[:80]} takes "
            f"{duration(time_ns)} and outlasts later kernels on its own stream{more}. "
            "That is impossible, so it is left out."
        )
    if untimed:
        reading.warnings.append(f"{reading.path.name} has {amount(untimed, 'launch')} with no time, left out.")
    if outlasting or untimed:
        reading.count_kernels(timeline)


def _outlasts_successors(timeline: Timeline, track: Track) -> Mask:
    starts, ends, labels, links = map(view, (track.starts_ns, track.ends_ns, track.labels, track.links))
    order = columns.ordered(starts)
    earlier, later = order[:-_OUTLASTED], order[_OUTLASTED:]
    # The branches of one graph run side by side, and some tools show them on the stream that launched it.
    is_of_one_graph = (links[earlier] == links[later]) & (links[earlier] > 0)
    suspects = earlier[(ends[earlier] > ends[later]) & ~is_of_one_graph]
    found = np.zeros(len(starts), np.bool_)
    for label in np.unique(labels[suspects]).tolist():
        own, peers = suspects[labels[suspects] == label], (ends - starts)[labels == label]
        # Tools also merge streams, so a launch that is as long as its siblings is believed. So is a lone collective.
        usual_ns = columns.median(peers) if len(peers) > 2 else columns.median(ends - starts) * _TIMES_ITS_USUAL
        if "ccl" not in timeline.labels[label].name.lower():
            found[own] = (ends - starts)[own] > _TIMES_ITS_USUAL * usual_ns
    return found
