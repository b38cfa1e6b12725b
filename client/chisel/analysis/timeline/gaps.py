"""Measures the gaps between kernels in the steady state, and attributes each to what the host did meanwhile."""

import re
from collections import Counter

import numpy as np

from chisel.analysis.timeline import host_work, kernel_kinds, steady_window
from chisel.analysis.timeline.gpu_time import Blame, GpuTime
from chisel.analysis.timeline.intervals import Spans
from chisel.analysis.timeline.launches import Launches
from chisel.analysis.timeline.steps import Steps
from chisel.model import columns
from chisel.model.columns import Column, Mask, joined
from chisel.model.profile import Steady
from chisel.model.timeline import NO_LINK
from chisel_agent.steady_state import DISPATCH_NS, TUNING, WARM_UP

_OVER_THE_BUS = re.compile(r"host_to_device|device_to_host")
_BULK_BYTES = 64 << 10  # a smaller copy costs its latency, not its size
_BULK_NS = 10_000  # where a trace has no sizes
_CALL_NS = 100_000  # the most that issuing one launch takes, through a framework and under a profiler
# In a backward pass and in PyTorch's own layers, a gap up to this long is still the cost of launching.
_NODES_NS, _LAYER_NS = 20_000_000, 1_000_000
_MANY_SMALL_COPIES = 3
_MOST_PAUSES = 2000
_MANY_SYNCS = 12  # in a step; so many come from a loop, and shape the code around them


class Gaps:
    def __init__(self, launches: Launches) -> None:
        self._launches, timeline = launches, launches.timeline
        self._own = np.arange(len(launches.labels))
        self._allocations, self._waits = host_work.allocations(timeline), host_work.waits(timeline)
        self._copy_calls = host_work.copy_calls(timeline)
        self._read_copies()

    def _read_copies(self) -> None:
        timeline, starts = self._launches.timeline, self._launches.starts_ns
        tracks = timeline.of("copy")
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
        to_host = np.array([label.name == "device_to_host" for label in timeline.labels], np.bool_)
        self._reads = self._small.where(to_host[self._small.labels])
        self._copied_bytes = sum(np.maximum(sizes[self._bulk.labels], 0).tolist())
        # A call that copies from pageable memory takes longer than its copy, since it stages the data.
        calls = self._copy_calls
        self._transfers = self._bulk + calls.where(self._bulk.touch(calls.starts, calls.ends))

    def measure(self, steps: Steps | None = None) -> GpuTime:
        """With `steps`, they are the steady state. Otherwise that is found from the kernels that repeat."""
        launches = self._launches
        if steps:
            inside, has_loop, windows = steps.launches, True, (steps.starts_ns, steps.ends_ns)
        else:
            loop = steady_window.of_loop(launches, self._own)
            inside, has_loop = self._own[launches.phases != TUNING], loop is not None
            start, end = loop or self._extent(inside)
            inside = inside[(start <= launches.starts_ns[inside]) & (launches.starts_ns[inside] <= end)]
            windows = np.array([start]), np.array([end])
        time = self._gpu_time(inside, Spans.between(*windows), has_loop=has_loop)
        start, end = windows[0].item(0), windows[1].item(-1)
        busy = self._busy(self._own[launches.phases != TUNING] if steps else inside, start, end)
        busy_ns = int(busy.within_ns(*windows).sum())
        starts, ends = busy.gaps_within(*windows)
        worked_ns = busy.within_ns(np.full(len(starts), start), starts)  # before each gap
        # Eager frameworks have gaps of every length, so only a gap far above the usual one counts as other work.
        usual_ns = columns.median(ends - starts)
        longest_call_ns = max(_CALL_NS, 10 * usual_ns if usual_ns < _CALL_NS else 0)
        pauses = Spans.between(windows[1][:-1], windows[0][1:])
        if not has_loop:
            pauses += Spans.between(starts, ends).where(~self._transfers.touch(starts, ends))
        elif not steps:
            recurs = ~steady_window.one_offs(launches, self._own, starts, ends, len(inside))
            pauses += Spans.between(starts[~recurs], ends[~recurs])
            starts, ends, worked_ns = starts[recurs], ends[recurs], worked_ns[recurs]
        moving_ns = self._transfers.within_ns(starts, ends)
        moving_ns[(2 * self._compiling_ns(starts, ends) > ends - starts) & has_loop] = 0
        time.idle = Spans.between(starts, ends).where((moving_ns > 0) | has_loop)
        self._blame_calls(time, "transfer_bound", self._copy_calls, starts, ends, moving_ns)
        if has_loop:  # without one, the rest is start-up
            self._blame_rest(time, starts, ends, moving_ns, worked_ns, longest_call_ns)
        if steps and time.syncs >= _MANY_SYNCS * steps.count:
            self._blame_syncs_for_launches(time)
        idle_ns = sum(blame.time_ns for blame in time.blames.values())
        tuning, warm_up = (int(np.count_nonzero(launches.phases == phase)) for phase in (TUNING, WARM_UP))
        longest = np.sort(np.argsort(pauses.starts - pauses.ends)[:_MOST_PAUSES])
        time.pauses = [
            (one, other) for one, other in columns.rows(pauses.starts[longest], pauses.ends[longest]) if other > one
        ]
        time.steady = Steady(start, end, busy_ns, idle_ns, tuning, warm_up)
        return time

    def _blame_syncs_for_launches(self, time: GpuTime) -> None:
        """A host that keeps waiting never gets ahead of the GPU, so the cost of every launch shows as a gap."""
        if (launching := time.blames.pop("launch_bound", None)) is not None:
            time.add("sync_in_loop", Blame(launching.time_ns))

    def _extent(self, places: Column) -> tuple[int, int]:
        starts = joined((self._launches.starts_ns[places], self._bulk.starts))
        ends = joined((self._launches.ends_ns[places], self._bulk.ends))
        return (int(starts.min()), int(ends.max())) if len(starts) else (0, 0)

    def _gpu_time(self, inside: Column, windows: Spans, *, has_loop: bool) -> GpuTime:
        launches, waits = self._launches, self._waits.where(windows.hold(self._waits.ends))
        return GpuTime(
            timeline=launches.timeline,
            has_loop=has_loop,
            has_calls=any(track.labels for track in launches.timeline.of("call")),
            has_loader_ranges=bool(len(host_work.loading(launches.timeline).starts)),
            launches=len(inside),
            typical_ns=round(columns.median(launches.durations_ns[inside])),
            copied_bytes=self._copied_bytes,
            copying_ns=int((self._bulk.ends - self._bulk.starts).sum()),
            framework=kernel_kinds.framework(launches.kernel_names),
            kernels_ns=Counter({name: time_ns for name, (_, time_ns) in launches.totals(inside).items()}),
            syncs=len(waits.starts),
            size_syncs=int(host_work.waits_for_a_size(launches, waits).sum()) if len(waits.starts) else 0,
        )

    def _busy(self, inside: Column, start: int, end: int) -> Spans:
        """Returns the busy spans. The GPU's dispatch delay counts as busy within a graph or after a longer kernel."""
        launches = self._launches
        starts, ends, links = launches.starts_ns[inside], launches.ends_ns[inside], launches.links[inside]
        gaps_ns = starts[1:] - ends[:-1]
        in_graph = (links[1:] == links[:-1]) & (links[1:] != NO_LINK)
        is_dispatch = (gaps_ns > 0) & (gaps_ns < DISPATCH_NS) & (in_graph | (ends[:-1] - starts[:-1] >= 2 * gaps_ns))
        ends[:-1] += gaps_ns * is_dispatch
        copies = self._inside.where((start <= self._inside.starts) & (self._inside.ends <= end))
        return Spans.between(joined((starts, copies.starts)), joined((ends, copies.ends)))

    def _blame_rest(
        self, time: GpuTime, starts: Column, ends: Column, moving_ns: Column, worked_ns: Column, call_ns: float
    ) -> None:
        """Attributes the part of each gap that copies do not cover to the first cause that fits."""
        covered_ns = (self._transfers + self._allocations).within_ns(starts, ends)
        compiling_ns = self._compiling_ns(starts, ends)
        covered_ns[2 * compiling_ns > ends - starts] = 0
        self._blame_calls(time, "allocation_in_loop", self._allocations, starts, ends, covered_ns - moving_ns)
        rest_ns = ends - starts - covered_ns
        for cause, spent_ns in (
            ("recompilation", compiling_ns),
            ("data_loading", host_work.batch_wait_ns(self._launches, starts, ends)),
        ):
            spent_ns = np.minimum(spent_ns, rest_ns)
            time.add(cause, self._blame(time.idle.where(spent_ns > 0), spent_ns[spent_ns > 0], starts[:0]))
            rest_ns -= spent_ns
        is_covered, is_moving = covered_ns > rest_ns, moving_ns > covered_ns - moving_ns
        for cause, chosen in (("transfer_bound", is_moving), ("allocation_in_loop", ~is_moving)):
            time.add(cause, Blame(int(rest_ns[is_covered & chosen].sum())))
        copies = self._small.count_ending(starts, ends)
        is_copying = ~is_covered & (copies >= _MANY_SMALL_COPIES) & (rest_ns < copies * _CALL_NS)
        # A framework copies each number that Python reads, as by .item(). The fault is the wait, and not the copy.
        is_reading = is_copying & bool(time.framework) & (2 * self._reads.count_ending(starts, ends) > copies)
        is_reading &= self._waits.count_ending(starts, ends) > 0
        is_copying &= ~is_reading
        self._blame_calls(time, "transfer_bound", self._copy_calls, starts, ends, rest_ns * is_copying)
        is_left = ~is_covered & ~is_copying
        is_sync = is_reading | (is_left & self._is_hidden_without_waits(starts, ends, rest_ns, worked_ns))
        waits = self._waits.longest_ending(starts[is_sync], ends[is_sync])
        time.add("sync_in_loop", self._blame(time.idle.where(is_sync), rest_ns[is_sync], waits))
        launches, is_short = self._launches, rest_ns < call_ns
        for spans, longest_ns in ((host_work.in_backward, _NODES_NS), (host_work.in_layers, _LAYER_NS)):
            is_short |= (2 * spans(time.timeline).within_ns(starts, ends) > ends - starts) & (rest_ns < longest_ns)
        for cause, chosen in (("launch_bound", is_short), ("host_bound", ~is_short)):
            places = np.flatnonzero(is_left & ~is_sync & chosen)
            following = np.searchsorted(launches.starts_ns[:-1], ends[places])
            time.add(
                cause,
                self._blame(Spans.between(starts[places], ends[places]), rest_ns[places], launches.labels[following]),
            )
        if "host_bound" in time.blames:
            is_long = is_left & ~is_sync & ~is_short
            time.host_work = host_work.doing(time.timeline, starts[is_long], ends[is_long])

    def _compiling_ns(self, starts: Column, ends: Column) -> Column:
        """What Inductor launches and copies to tune a new kernel is part of compiling."""
        launches, compiling = self._launches, host_work.compiling(self._launches.timeline)
        trials_ns = launches.starts_ns[(launches.phases == TUNING) & bool(len(compiling.starts))]
        is_tuning = np.searchsorted(trials_ns, starts) < np.searchsorted(trials_ns, ends)
        return np.where(is_tuning, ends - starts, compiling.within_ns(starts, ends))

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
        gaps = Spans.between(starts[places], ends[places])
        time.add(cause, self._blame(gaps, times_ns[places], calls.labels_ending(gaps.starts, gaps.ends)))

    def _blame(self, gaps: Spans, times_ns: Column, labels: Column) -> Blame:
        firsts, numbers = columns.distinct(labels)
        names = Counter[str]()
        for label, count in columns.rows(labels[firsts], np.bincount(numbers)):
            names[self._launches.timeline.labels[label].name] += count
        return Blame(int(times_ns.sum()), len(times_ns), names, gaps)
