"""Puts each log of Python lines on the clock of its process's trace, as tracks of that trace's timeline."""

import itertools
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from chisel.model import columns
from chisel.model.columns import Column, joined, view
from chisel.model.line_log import PAUSED, LineLog
from chisel.model.timeline import NO_LINK, Frame, Kind, Label, Timeline, Track
from chisel.profilers.reading import Reading

_SLACK_NS = 2000
_MOST_CROSSING = 0.05
_ENDINGS = {
    "full": "Python lines were followed only until their log was full. --delay moves them to a later part.",
    "replaced": "Python lines were not followed to the end: a debugger or a signal's exception removed chisel's hook.",
    "unknown_torch": "Python lines were not followed: chisel cannot keep its probe from this PyTorch's compiler.",
    "shared_variables": (
        "Python lines were not followed to the end. Before 3.11, Python cannot do that safely in a program whose "
        "threads share `nonlocal` variables."
    ),
}
_CLOCKS_DISAGREE = "Python lines are left out: their clock does not agree with the trace's, so they could be wrong."


class _Stream(NamedTuple):
    thread: int
    is_backward: bool
    times_ns: Column  # each site lasts until the next time
    sites: Column


def add_to_traces(readings: list[Reading]) -> None:
    for item in readings:
        if (log := item.line_log) is None:
            continue
        for trace in readings:
            if trace.timeline and (found := _clock_of(trace, item, log)):
                process, ours, theirs = found
                calls = [track for track in trace.timeline.of("call") if track.process == process and track.labels]
                if calls:
                    streams = list(_streams(log, ours, theirs))
                    if _calls_cross_lines(calls, streams):
                        item.warnings.append(_CLOCKS_DISAGREE)
                        continue
                    for stream in streams:
                        _add_track(trace.timeline, calls, log, stream)
                    item.warnings += [_ENDINGS[log.ended]] if log.ended in _ENDINGS else []
        item.line_log = None


def _clock_of(trace: Reading, item: Reading, log: LineLog) -> tuple[int, Column, Column] | None:
    """Returns the log's process as the trace numbers it, and some moments by the log's clock and by the trace's."""
    if marks := trace.clock_marks.get(log.id):
        pairs = [(ours, marks[number].time_ns) for ours, number in log.clocks["mark"] if number in marks]
        process = next(iter(marks.values())).process
    elif item.path.name.startswith(f"{trace.tool}.") and trace.path.resolve().is_relative_to(
        item.path.resolve().parent
    ):
        own = log.clocks[{"torch": "epoch", "rocprofv3": "boot"}.get(trace.tool, "")]
        pairs, process = [(ours, theirs - trace.zero_ns) for ours, theirs in own], log.process
    else:
        return None
    if not pairs:
        return None
    table = np.array(sorted(pairs), np.int64)
    return process, table[:, 0], table[:, 1]


def _streams(log: LineLog, ours: Column, theirs: Column) -> Iterator[_Stream]:
    """The clocks drift apart, so their difference is interpolated. A float cannot hold the whole of it."""
    offsets_ns = theirs - ours
    for (thread, is_backward), events in log.events.items():
        times_ns, sites = view(events)[::2], view(events)[1::2]
        drift_ns = np.interp(times_ns - ours[0], ours - ours[0], offsets_ns - offsets_ns[0]).astype(np.int64)
        if len(sites) > 1:
            yield _Stream(thread, is_backward, np.maximum.accumulate(times_ns + offsets_ns[0] + drift_ns), sites)


def _calls_cross_lines(calls: list[Track], streams: list[_Stream]) -> bool:
    """A thread cannot go on to another line during a call into the GPU's API. If it seems to, the clocks differ."""
    lengths, crossings = [], []
    for track, stream in itertools.product(calls, streams):
        if track.thread == stream.thread and not stream.is_backward:
            starts, ends = view(track.starts_ns), view(track.ends_ns)
            is_inside = (stream.times_ns[0] < starts) & (ends < stream.times_ns[-1])
            starts, ends = starts[is_inside], ends[is_inside]
            lengths.append(ends - starts)
            crossings.append(
                np.searchsorted(stream.times_ns, ends - _SLACK_NS)
                > np.searchsorted(stream.times_ns, starts + _SLACK_NS)
            )
    lengths_ns, crosses = joined(lengths), joined(crossings).astype(np.bool_)
    # A long call may run Python's signal handlers, so only a share counts: of the calls, or of the longest ones.
    is_long = lengths_ns > 50 * _SLACK_NS
    return any(chosen.sum() > max(2, _MOST_CROSSING * len(chosen)) for chosen in (crosses, crosses[is_long]))


def _add_track(timeline: Timeline, calls: list[Track], log: LineLog, stream: _Stream) -> None:
    called_ns = columns.ascending(joined(track.starts_ns for track in calls))
    first_ns, last_ns = called_ns[0], max(view(track.ends_ns).max() for track in calls)
    places = np.flatnonzero((stream.times_ns[1:] > first_ns) & (stream.times_ns[:-1] < last_ns))
    starts, ends = np.maximum(stream.times_ns[places], first_ns), np.minimum(stream.times_ns[places + 1], last_ns)
    sites = stream.sites[places]
    # In a pause, the thread was within the frames that it had before and after, unless it got round to calling the GPU.
    is_pause = (
        (sites == PAUSED) & (places > 0) & (np.searchsorted(called_ns, starts) == np.searchsorted(called_ns, ends))
    )
    before, after = (np.where(is_pause, stream.sites[places + step], sites) for step in (-1, 1))
    firsts, numbers = columns.distinct(before, after)
    stacks = (_shared(log.stack(one), log.stack(other)) for one, other in columns.rows(before[firsts], after[firsts]))
    labels = np.array([_label(timeline, stack) for stack in stacks], np.int64)[numbers]
    is_kept = (labels >= 0) & (ends > starts)
    kind: Kind = "backward_line" if stream.is_backward else "line"
    track = timeline.track(kind, f"Thread {stream.thread}", calls[0].process, stream.thread)
    track.graph_breaks, track.recompiles = log.graph_breaks, log.recompiles
    for ours, more in ((track.starts_ns, starts), (track.ends_ns, ends), (track.labels, labels)):
        columns.extend(ours, more[is_kept])
    columns.extend(track.links, np.full(is_kept.sum(), NO_LINK))


def _shared(one: tuple[Frame, ...], other: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return tuple(
        pair[0] for pair in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    )


def _label(timeline: Timeline, stack: tuple[Frame, ...]) -> int:
    """Returns -1 where no followed function runs."""
    if not stack:
        return -1
    shown = next((frame for frame in reversed(stack) if frame.is_users), stack[-1])
    return timeline.label(Label(f"{posixpath.basename(shown.file)}:{shown.line}", stack=stack))
