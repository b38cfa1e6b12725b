"""Divides a trace among the ranks of a job, and each rank's time into compute, communication, copies and idling."""

from collections import Counter, defaultdict
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from chisel.analysis.timeline import host_work, kernel_kinds
from chisel.analysis.timeline.gpu_time import RankTime
from chisel.analysis.timeline.intervals import Spans
from chisel.analysis.timeline.launches import Launches
from chisel.analysis.timeline.steps import Steps
from chisel.model import columns
from chisel.model.columns import Column, view
from chisel.model.loop import Breakdown, Collective, Rank
from chisel.model.timeline import Process, Timeline, Track

_STRAY = 0.01  # a process with less of its kernel time on some GPU only touched that one


class _Key(NamedTuple):
    rank: int | None
    host: str | None
    device: int
    process: int | None  # None where all processes on the GPU count together


@dataclass(frozen=True)
class RankTrace:
    rank: int
    host: str | None
    device: int
    timeline: Timeline  # its own tracks alone


def split(timeline: Timeline) -> list[RankTrace]:
    """A process that states a rank or runs collectives is one. Other processes that share a GPU count as one."""
    is_collective = np.array(
        [label.shape is not None and _is_collective(label.name) for label in timeline.labels], np.bool_
    )
    times_ns: dict[int, Counter[int]] = defaultdict(Counter)
    communicating = set()
    for track in filter(lambda track: track.labels, timeline.of("kernel")):
        times_ns[track.process][track.device] += int((view(track.ends_ns) - view(track.starts_ns)).sum())
        if is_collective[view(track.labels)].any():
            communicating.add(track.process)
    members: dict[_Key, set[int]] = defaultdict(set)
    for number, by_device in times_ns.items():
        process = timeline.processes.get(number, Process())
        is_apart = number in communicating or process.rank is not None
        for device, time_ns in by_device.items():
            if time_ns >= _STRAY * by_device.total():
                members[_Key(process.rank, process.host, device, number if is_apart else None)].add(number)
    keys = sorted(
        members, key=lambda key: (key.rank or 0, len(key.host or ""), key.host or "", key.device, key.process or 0)
    )
    are_stated = len({key.rank for key in keys} - {None}) == len(keys)
    by_process = defaultdict(list)
    for track in timeline.tracks:
        by_process[track.process].append(track)
    traces = []
    for place, key in enumerate(keys):
        # rocprofv3's CSV files may name no process for kernels, and a framework may mark steps in a helper process.
        numbers = by_process if len(times_ns) == 1 else members[key]
        tracks = [track for number in numbers for track in by_process[number] if _is_on(track, key.device)]
        rank = key.rank if are_stated and key.rank is not None else place
        traces.append(RankTrace(rank, key.host, key.device, Timeline(timeline.labels, tracks, timeline.processes)))
    return traces


def _is_collective(name: str) -> bool:
    return kernel_kinds.category(name) == kernel_kinds.COMMUNICATION


def _is_on(track: Track, device: int) -> bool:
    return track.kind not in ("kernel", "copy") or track.device == device


class _Work:
    """One GPU's work, as unions of spans."""

    def __init__(self, launches: Launches) -> None:
        is_collective, copies = launches.are(kernel_kinds.COMMUNICATION), launches.timeline.of("copy")
        self.kernels = Spans(launches.starts_ns, launches.ends_ns, launches.labels)
        self.compute, self.collectives = (
            Spans.between(launches.starts_ns[chosen], launches.ends_ns[chosen])
            for chosen in (~is_collective, is_collective)
        )
        self.all = self.kernels + Spans.of(launches.timeline, copies, lambda label: True)

    def breakdown(self, starts: Column, ends: Column, count: int = 1) -> Breakdown:
        compute_ns, collective_ns, kernel_ns, busy_ns = (
            int(spans.within_ns(starts, ends).sum())
            for spans in (self.compute, self.collectives, self.kernels, self.all)
        )
        span_ns, exposed_ns = int((ends - starts).sum()), kernel_ns - compute_ns
        times_ns = span_ns, compute_ns, collective_ns - exposed_ns, exposed_ns, busy_ns - kernel_ns, span_ns - busy_ns
        return Breakdown(*(round(time_ns / count) if count > 1 else time_ns for time_ns in times_ns))


def measure(trace: RankTrace, launches: Launches, found: Steps | None) -> RankTime:
    """Keeps only sums, since a job may have hundreds of ranks."""
    work = _Work(launches)
    extent = work.all.starts.min(keepdims=True), work.all.ends.max(keepdims=True)
    whole = work.breakdown(*extent)
    starts, ends = (found.starts_ns, found.ends_ns) if found else extent
    rank = Rank(
        *astuple(whole),
        rank=trace.rank,
        host=trace.host,
        device=trace.device,
        busy_ns=whole.span_ns - whole.idle_ns,
        step=work.breakdown(starts, ends, found.count) if found else None,
    )
    inside = found.launches if found else np.arange(len(launches.labels))
    steady = rank.step or whole
    gap_starts, gap_ends = work.kernels.gaps_within(starts, ends)
    count = found.count if found else 1
    return RankTime(
        rank=rank,
        steady=steady,
        count=count,
        loading_ns=min(steady.idle_ns, int(host_work.batch_wait_ns(launches, gap_starts, gap_ends).sum()) // count),
        kernels_ns=Counter({name: time_ns // count for name, (_, time_ns) in launches.totals(inside).items()}),
        collectives=_collectives(launches, work, inside[launches.are(kernel_kinds.COMMUNICATION)[inside]]),
    )


def _collectives(launches: Launches, work: _Work, places: Column) -> list[Collective]:
    timeline = launches.timeline
    groups: dict[str, list[tuple[int, int | None]]] = defaultdict(list)
    # Some versions of NCCL and RCCL run every collective in a kernel of one name. PyTorch's range tells which it is.
    ranges = Spans.of(timeline, timeline.of("range"), lambda label: label.name.startswith("nccl:"))
    around = np.append(ranges.labels, -1)[columns.innermost(ranges.starts, ranges.ends, launches.called_ns[places])]
    labels = np.where(around < 0, launches.labels[places], around)
    for place, label, number, link in columns.rows(places, labels, launches.processes[places], launches.links[places]):
        name, size_bytes = timeline.processes.get(number, Process()).messages.get(link, ("", None))
        groups[
            kernel_kinds.collective(name, timeline.labels[label].name, timeline.labels[launches.labels[place]].name)
        ].append((place, size_bytes))
    found = []
    for name, calls in groups.items():
        own = np.array([place for place, _ in calls])
        starts, ends = columns.united(launches.starts_ns[own], launches.ends_ns[own])
        exposed_ns = int((ends - starts - work.compute.within_ns(starts, ends)).sum())
        total_ns, sizes = int(launches.durations_ns[own].sum()), [size for _, size in calls if size is not None]
        total_bytes = sum(sizes) if len(sizes) == len(calls) else None
        rate = round(total_bytes * 1e9 / total_ns, 0) if total_bytes and total_ns else None
        found.append(Collective(name, len(calls), total_ns, exposed_ns, total_bytes, rate))
    return sorted(found, key=lambda one: (-one.exposed_ns, -one.total_ns))
