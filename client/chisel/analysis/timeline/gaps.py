"""Measures the gaps between kernels in the steady state, and attributes each to what the host did meanwhile."""

import re
from collections import Counter

import numpy as np

from chisel.analysis.timeline import steady_window
from chisel.analysis.timeline.gpu_time import Blame, GpuTime
from chisel.analysis.timeline.intervals import Spans
from chisel.analysis.timeline.launches import Launches
from chisel.model import columns
from chisel.model.columns import Column, Mask, joined
from chisel.model.profile import Steady
from chisel.model.timeline import NO_LINK
from chisel_agent.steady_state import TUNING, WARM_UP

_ALLOCATES = re.compile(
    r"(cuda|cu|hip)((Malloc|Free|MemAlloc|MemFree)(?!Async|FromPool)"
    r"|Host(Alloc|Malloc|Free|Register|Unregister)|Mem(Create|Map|Unmap|Release|SetAccess))"
)
_WAITS = re.compile(r"(cuda|cu|hip)\w*Synchronize|(cuda|cu|hip)Memcpy(?!.*Async)")
_COPIES = re.compile(r"(cuda|cu|hip)Memcpy")
_OVER_THE_BUS = re.compile(r"host_to_device|device_to_host")
_BULK_BYTES = 64 << 10  # a smaller copy costs its latency, not its size
_BULK_NS = 10_000  # where a trace has no sizes
_CALL_NS = 100_000  # the most that issuing one launch takes, through a framework and under a profiler
_DISPATCH_NS = 2500
_MANY_SMALL_COPIES = 3
_COLLECTIVE = re.compile(r"(?i)[nr]ccl")


class Gaps:
    def __init__(self, launches: Launches) -> None:
        self._launches, timeline = launches, launches.timeline
        firsts, devices = columns.distinct(launches.devices)
        busiest = columns.totals(devices, launches.durations_ns, len(firsts)).argmax()
        self._device = int(launches.devices[firsts[busiest]])
        self._is_only_device = len(firsts) == 1
        self._own = np.flatnonzero(devices == busiest)
        calls = timeline.of("call")
        self._has_calls = any(track.labels for track in calls)
        self._allocations = Spans.of(timeline, calls, lambda label: _ALLOCATES.match(label.name))
        self._waits = Spans.of(timeline, calls, lambda label: _WAITS.match(label.name))
        self._copy_calls = Spans.of(timeline, calls, lambda label: _COPIES.match(label.name))
        self._read_copies()

    def _read_copies(self) -> None:
        timeline, starts = self._launches.timeline, self._launches.starts_ns[self._own]
        tracks = [track for track in timeline.of("copy") if track.device == self._device]
        self._inside = Spans.of(
            timeline, tracks, lambda label: not label.shape and not _OVER_THE_BUS.search(label.name)
        )
        moved = Spans.of(timeline, tracks, lambda label: not label.shape and _OVER_THE_BUS.search(label.name))
        sizes = np.array([-1 if label.size_bytes is None else label.size_bytes for label in timeline.labels])
        is_small = np.where(
            sizes[moved.labels] < 0, moved.ends - moved.starts < _BULK_NS, sizes[moved.labels] < _BULK_BYTES
        )
        holds_up = np.searchsorted(starts, moved.ends) - np.searchsorted(starts, moved.starts) < 2
        self._bulk, self._small = moved.where(~is_small & holds_up), moved.where(is_small)
        self._copied_bytes = sum(np.maximum(sizes[self._bulk.labels], 0).tolist())
        # A call that copies from pageable memory takes longer than its copy, since it stages the data.
        calls = self._copy_calls
        self._transfers = self._bulk + calls.where(self._bulk.touch(calls.starts, calls.ends))

    def measure(self) -> GpuTime:
        launches = self._launches
        loop = steady_window.of_loop(launches, self._own)
        inside = self._own[launches.phases[self._own] != TUNING]
        start, end = loop or self._extent(inside)
        inside = inside[(start <= launches.starts_ns[inside]) & (launches.starts_ns[inside] <= end)]
        time = self._gpu_time(inside, has_loop=loop is not None)
        busy_starts, busy_ends = self._busy(inside, start, end)
        starts, ends = np.append(start, busy_ends), np.append(busy_starts, end)
        worked_ns = columns.running(busy_ends - busy_starts)  # before each gap
        busy_ns, is_gap = int(worked_ns[-1]), ends > starts
        starts, ends, worked_ns = starts[is_gap], ends[is_gap], worked_ns[is_gap]
        if loop:
            # Eager frameworks have gaps of every length, so only a gap far above the usual one counts as other work.
            usual_ns = columns.median(ends - starts)
            longest_call_ns = max(_CALL_NS, 10 * usual_ns if usual_ns < _CALL_NS else 0)
            recurs = ~steady_window.one_offs(launches, self._own, starts, ends, len(inside))
            starts, ends, worked_ns = starts[recurs], ends[recurs], worked_ns[recurs]
        moving_ns = self._transfers.within_ns(starts, ends)
        self._blame_calls(time, "transfer_bound", self._copy_calls, starts, ends, moving_ns)
        if loop:  # without one, the rest is start-up
            self._blame_rest(time, starts, ends, moving_ns, worked_ns, longest_call_ns)
        idle_ns = sum(blame.time_ns for blame in time.blames.values())
        tuning, warm_up = (int(np.count_nonzero(launches.phases == phase)) for phase in (TUNING, WARM_UP))
        time.steady = Steady(start, end, busy_ns, idle_ns, tuning, warm_up)
        return time

    def _extent(self, places: Column) -> tuple[int, int]:
        starts = joined((self._launches.starts_ns[places], self._bulk.starts))
        ends = joined((self._launches.ends_ns[places], self._bulk.ends))
        return (int(starts.min()), int(ends.max())) if len(starts) else (0, 0)

    def _gpu_time(self, inside: Column, *, has_loop: bool) -> GpuTime:
        launches, durations_ns = self._launches, self._launches.durations_ns[inside]
        collectives = {name for name in {label.name for label in launches.timeline.labels} if _COLLECTIVE.search(name)}
        is_collective = np.array([label.name in collectives for label in launches.timeline.labels])
        return GpuTime(
            timeline=launches.timeline,
            has_loop=has_loop,
            has_calls=self._has_calls,
            launches=len(inside),
            typical_ns=round(columns.median(durations_ns)),
            copied_bytes=self._copied_bytes,
            copying_ns=int((self._bulk.ends - self._bulk.starts).sum()),
            collective_ns=int(durations_ns[is_collective[launches.labels[inside]]].sum()),
            device=None if self._is_only_device else self._device,
        )

    def _busy(self, inside: Column, start: int, end: int) -> tuple[Column, Column]:
        """Returns the busy spans. The GPU's dispatch delay counts as busy within a graph or after a longer kernel."""
        launches = self._launches
        starts, ends, links = launches.starts_ns[inside], launches.ends_ns[inside], launches.links[inside]
        gaps_ns = starts[1:] - ends[:-1]
        in_graph = (links[1:] == links[:-1]) & (links[1:] != NO_LINK)
        is_dispatch = (gaps_ns > 0) & (gaps_ns < _DISPATCH_NS) & (in_graph | (ends[:-1] - starts[:-1] >= 2 * gaps_ns))
        ends[:-1] += gaps_ns * is_dispatch
        copies = self._inside.where((start <= self._inside.starts) & (self._inside.ends <= end))
        return columns.united(joined((starts, copies.starts)), joined((ends, copies.ends)))

    def _blame_rest(
        self, time: GpuTime, starts: Column, ends: Column, moving_ns: Column, worked_ns: Column, call_ns: float
    ) -> None:
        """Attributes the part of each gap that copies do not cover to the first cause that fits."""
        covered_ns = (self._transfers + self._allocations).within_ns(starts, ends)
        self._blame_calls(time, "allocation_in_loop", self._allocations, starts, ends, covered_ns - moving_ns)
        rest_ns = ends - starts - covered_ns
        is_covered, is_moving = covered_ns > rest_ns, moving_ns > covered_ns - moving_ns
        for cause, chosen in (("transfer_bound", is_moving), ("allocation_in_loop", ~is_moving)):
            time.add(cause, Blame(int(rest_ns[is_covered & chosen].sum())))
        copies = self._small.count_ending(starts, ends)
        is_copying = ~is_covered & (copies >= _MANY_SMALL_COPIES) & (rest_ns < copies * _CALL_NS)
        self._blame_calls(time, "transfer_bound", self._copy_calls, starts, ends, rest_ns * is_copying)
        is_left = ~is_covered & ~is_copying
        is_sync = is_left & self._is_hidden_without_waits(starts, ends, rest_ns, worked_ns)
        waits = self._waits.longest_ending(starts[is_sync], ends[is_sync])
        time.add("sync_in_loop", self._blame(rest_ns[is_sync], waits))
        launches, is_short = self._launches, rest_ns < call_ns
        for cause, chosen in (("launch_bound", is_short), ("host_bound", ~is_short)):
            places = np.flatnonzero(is_left & ~is_sync & chosen)
            following = np.searchsorted(launches.starts_ns[:-1], ends[places])
            time.add(cause, self._blame(rest_ns[places], launches.labels[following]))

    def _is_hidden_without_waits(self, starts: Column, ends: Column, rest_ns: Column, worked_ns: Column) -> Mask:
        """Finds the gaps that would vanish if the host had not waited, because GPU work would have hidden them."""
        found = self._waits.count_ending(starts, ends) > 0
        waiting_ns = self._waits.within_ns(starts[found], ends[found])
        found[found] = rest_ns[found] - waiting_ns < np.maximum(_CALL_NS, np.diff(worked_ns[found], prepend=0))
        return found

    def _blame_calls(
        self, time: GpuTime, cause: str, calls: Spans, starts: Column, ends: Column, times_ns: Column
    ) -> None:
        places = np.flatnonzero(times_ns > 0)
        time.add(cause, self._blame(times_ns[places], calls.labels_ending(starts[places], ends[places])))

    def _blame(self, times_ns: Column, labels: Column) -> Blame:
        firsts, numbers = columns.distinct(labels)
        names = Counter[str]()
        for label, count in columns.rows(labels[firsts], np.bincount(numbers)):
            names[self._launches.timeline.labels[label].name] += count
        return Blame(int(times_ns.sum()), len(times_ns), names)
