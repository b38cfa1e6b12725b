"""Decides which trace files are of one recording, and joins those into one timeline."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from chisel.model import columns
from chisel.model.columns import joined, view
from chisel.model.run import Profile
from chisel.model.timeline import PROCESS_IDS, Timeline
from chisel.model.units import duration, some_of
from chisel.profilers.reading import Reading

_LONGEST_GAP_NS = 10**9  # between the processes of one job


@dataclass
class _Recording:
    """Files whose kernels ran at the same time, such as one for each rank."""

    traces: list[Reading]
    others: list[Reading] = field(default_factory=list)  # copies, graphs and calls

    @property
    def span_ns(self) -> tuple[int, int]:
        starts, ends = zip(*(trace.span_ns for trace in self.traces), strict=True)
        return min(starts), max(ends)

    @property
    def busy_ns(self) -> tuple[int, int]:
        """The length of the union of all work, and of the whole."""
        work = [item for item in (*self.traces, *self.others) if item.starts_ns]
        starts, ends = columns.united(
            joined(view(item.starts_ns) + item.zero_ns for item in work),
            joined(view(item.ends_ns) + item.zero_ns for item in work),
        )
        return int((ends - starts).sum()), int(ends[-1] - starts[0])


def join(profile: Profile, traces: list[Reading], others: list[Reading], *, is_one_run: bool) -> None:
    """Sets the timeline and the busy time. `is_one_run` says that the files are known to be of one job."""
    ranks = [rank for trace in traces for rank in _ranks(trace)]
    found = _recordings(traces, is_one_run or len(set(ranks)) == len(traces) == len(ranks))
    for item in others:
        min(found, key=lambda recording: _distance(recording, item)).others.append(item)
    names = some_of([recording.traces[0].path.name for recording in found])
    first_processes = _processes(found[0].traces)
    if not all(_processes(recording.traces) & first_processes for recording in found[1:]):
        profile.warnings.append(
            f"These files are from separate runs: {names}. They are added together, without a timeline or GPU busy "
            "time. Analyze one of them for its diagnosis, or compare two with `chisel diff`."
        )
        return
    if len(found) > 1:
        profile.warnings.append(
            f"These files are {len(found)} separate profiler windows of one process: {names}. The totals cover all "
            "of them, without the pauses between them. The timeline and the diagnosis are of the last."
        )
    starts, ends = zip(*(trace.span_ns for trace in found[-1].traces), strict=True)
    if len(set(ranks)) > 1 and (apart_ns := max(starts) - min(ends)) > _LONGEST_GAP_NS:
        profile.warnings.append(
            f"The ranks' traces lie {duration(apart_ns)} apart, so their clocks differ or they are from separate runs."
        )
    else:
        profile.gpu_busy_ns, profile.gpu_span_ns = map(sum, zip(*(one.busy_ns for one in found), strict=True))
    profile.timeline = _timeline(found[-1])


def _ranks(trace: Reading) -> set[int]:
    return {one.rank for one in (trace.timeline.processes.values() if trace.timeline else ()) if one.rank is not None}


def _processes(traces: list[Reading]) -> set[object]:
    """Only processes that a file names count."""
    return {
        (_clock(trace), number, process.rank, process.host)
        for trace in traces
        for number, process in (trace.timeline.processes.items() if trace.timeline else ())
    }


def _clock(item: Reading) -> object:
    """rocprofv3 counts from a machine's start, and writes the files of one run into one folder."""
    if item.clock_zero_ns is not None:
        return item.tool
    return item.path if item.has_own_clock else item.path.resolve().parent


def _recordings(traces: list[Reading], is_one_run: bool) -> list[_Recording]:
    found: list[_Recording] = []
    for trace in sorted(traces, key=lambda trace: ("" if is_one_run else str(_clock(trace)), trace.span_ns)):
        if found and _belongs(trace, found[-1], is_one_run):
            found[-1].traces.append(trace)
        else:
            found.append(_Recording([trace]))
    return found


def _belongs(trace: Reading, recording: _Recording, is_one_run: bool) -> bool:
    start_ns, own = trace.span_ns[0], (_processes([trace]), _ranks(trace))
    for other in recording.traces:
        if other.span_ns[1] <= start_ns and (own[0] & _processes([other]) or own[1] & _ranks(other)):
            return False
    has_same_clock = _clock(trace) == _clock(recording.traces[0])
    return is_one_run or (has_same_clock and start_ns - recording.span_ns[1] < _LONGEST_GAP_NS)


def _distance(recording: _Recording, item: Reading) -> tuple[bool, bool, int]:
    tracks = item.timeline.tracks if item.timeline else []
    moment_ns = next((track.starts_ns[0] for track in tracks if track.starts_ns), 0) + item.zero_ns
    start_ns, end_ns = recording.span_ns
    return (
        all(trace.path != item.path for trace in recording.traces),
        all(_clock(trace) != _clock(item) for trace in recording.traces),
        max(0, start_ns - moment_ns, moment_ns - end_ns),
    )


def _timeline(recording: _Recording) -> Timeline | None:
    """Takes the readings' tracks over without copying them."""
    tool = recording.traces[0].tool
    readings = sorted((*recording.traces, *recording.others), key=lambda item: not item.is_fullest_export)
    parts = [(item, item.timeline) for item in readings if item.timeline and item.tool == tool]
    if len(parts) < 2:
        return parts[0][1] if parts else None
    whole, seen, zero_ns = Timeline(), set[object](), min(item.zero_ns for item, _ in parts)
    whole.operators_are_ranges = any(part.operators_are_ranges for _, part in parts)
    numbers: dict[tuple[object, int], int] = {}
    for item, part in parts:
        # Two nodes may use the same process ids. rocprofv3 spreads a process over the files of one folder.
        source = item.path if item.has_own_clock or item.is_framework_trace else _clock(item)
        labels = np.array(list(map(whole.label, part.labels)), np.int64)
        marks = [(source, track.kind, len(track.starts_ns), view(track.starts_ns).sum()) for track in part.tracks]
        for mark, track in zip(marks, part.tracks, strict=True):
            if mark in seen:
                continue  # rocprofv3's database and its CSV files hold the same calls
            if (source, track.process) not in numbers:
                free = (
                    number for number in itertools.count(track.process, PROCESS_IDS) if number not in numbers.values()
                )
                numbers[source, track.process] = next(free)
            if track.process in part.processes:
                whole.processes[numbers[source, track.process]] = part.processes[track.process]
            view(track.labels)[:] = labels[view(track.labels)]
            for times in (track.starts_ns, track.ends_ns):
                view(times)[:] += item.zero_ns - zero_ns
            whole.tracks.append(replace(track, process=numbers[source, track.process]))
        seen.update(marks)
        item.timeline = None
    return whole
