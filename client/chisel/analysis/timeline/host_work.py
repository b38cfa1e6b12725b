"""Recognises what the host was doing, from its API calls and its ranges."""

import re
from collections.abc import Callable

import numpy as np

from chisel.analysis.timeline import kernel_kinds, stacks
from chisel.analysis.timeline.intervals import Spans
from chisel.analysis.timeline.launches import Launches
from chisel.model import columns
from chisel.model.columns import Column, Mask
from chisel.model.timeline import Timeline, Track

_ALLOCATES = re.compile(
    r"(cuda|cu|hip)((Malloc|Free|MemAlloc|MemFree)(?!Async|FromPool)"
    r"|Host(Alloc|Malloc|Free|Register|Unregister)|Mem(Create|Map|Unmap|Release|SetAccess))"
)
_WAITS = re.compile(r"(cuda|cu|hip)\w*Synchronize|(cuda|cu|hip)Memcpy(?!.*Async)")
_COPIES = re.compile(r"(cuda|cu|hip)Memcpy")
_LOADS = re.compile(r"(?i)enumerate\(DataLoader\)|(.*[ ._])?(data[_ ]?load(er|ing)?|load_?(data|batch)|get_batch)\W*$")
_COMPILES = re.compile(r".*\(dynamo_timed\)$")
# PyTorch counts a mask's elements with this kernel, and then waits for the count to size its result.
_COUNTS_A_MASK = re.compile(r"DeviceReduce\w*<.*NonZeroOp")
_BACKWARD_KERNEL = re.compile(r"(?i)backward|bwd|bprop|[wd]grad")
_MUCH = 0.25
_BATCH_BYTES = 4 << 10
_LEAST_BATCH_WAIT_NS = 1_000_000


def allocations(timeline: Timeline) -> Spans:
    return _matching(timeline, _ALLOCATES, "call")


def waits(timeline: Timeline, tracks: list[Track] | None = None) -> Spans:
    return Spans.of(timeline, tracks or timeline.of("call"), lambda label: _WAITS.match(label.name))


def copy_calls(timeline: Timeline) -> Spans:
    return _matching(timeline, _COPIES, "call")


def loading(timeline: Timeline) -> Spans:
    return _matching(timeline, _LOADS, "range") + _on_lines(timeline, stacks.is_loading)


def compiling(timeline: Timeline) -> Spans:
    return _matching(timeline, _COMPILES, "range") + _on_lines(timeline, stacks.is_compiling)


def in_backward(timeline: Timeline) -> Spans:
    return _on_lines(timeline, stacks.is_in_backward)


def in_layers(timeline: Timeline) -> Spans:
    return _on_lines(timeline, lambda stack: stacks.is_in_a_layer(stack) or stacks.is_stepping(stack[-1:]))


def stepping(timeline: Timeline) -> Spans:
    marked = Spans.of(timeline, timeline.of("range"), lambda label: label.name.startswith("Optimizer.step#"))
    return marked + _on_lines(timeline, stacks.is_stepping)


def returns_from(timeline: Timeline, wanted: Callable[[stacks.Stack], object]) -> list[Column]:
    """Returns the moments at which the program came back from such calls, for each line that makes them."""
    if not (tracks := timeline.of("line")):
        return []
    is_inside, found = np.array([bool(wanted(label.stack)) for label in timeline.labels]), []
    for track in tracks:
        labels, starts, ends = map(columns.view, (track.labels, track.starts_ns, track.ends_ns))
        after = 1 + np.flatnonzero(is_inside[labels[:-1]] & ~is_inside[labels[1:]] & (ends[:-1] == starts[1:]))
        found += [starts[after[own]] for _, own in columns.members(labels[after])]
    return found


def _on_lines(timeline: Timeline, wanted: Callable[[stacks.Stack], bool]) -> Spans:
    return Spans.of(timeline, timeline.of("line"), lambda label: wanted(label.stack))


def _matching(timeline: Timeline, pattern: re.Pattern[str], kind: str) -> Spans:
    tracks = [track for track in timeline.tracks if track.kind == kind]
    return Spans.of(timeline, tracks, lambda label: pattern.match(label.name))


def waits_for_a_size(launches: Launches, waiting: Spans) -> Mask:
    """Finds the waits that `nonzero`, `where` or a boolean index makes, to learn the size of its result."""
    order = columns.ordered(launches.called_ns)
    before = np.searchsorted(launches.called_ns[order], waiting.starts)
    counts = columns.running(launches.match(_COUNTS_A_MASK)[order])
    found: Mask = counts[before] > counts[np.maximum(before - 2, 0)]  # a large mask takes a second kernel
    return found


def batch_wait_ns(launches: Launches, starts: Column, ends: Column) -> Column:
    """Returns the part of each gap between kernels that is spent waiting for the next batch.

    Where no range marks the loader, that is a long pause of a framework's program which ends in a copy to the GPU.
    """
    timeline = launches.timeline
    if len((marked := loading(timeline)).starts):
        return marked.within_ns(starts, ends)
    uploads = Spans.of(
        timeline,
        timeline.of("copy"),
        lambda label: label.name == "host_to_device" and (label.size_bytes or 0) >= _BATCH_BYTES,
    )
    if not (len(uploads.starts) and kernel_kinds.framework(launches.kernel_names)):
        return np.zeros(len(starts), np.int64)
    began_ns = np.sort(uploads.starts)
    next_ns = began_ns[np.searchsorted(began_ns[:-1], starts)]
    before_ns = np.where((starts <= next_ns) & (next_ns < ends), next_ns - starts, 0)
    busy = allocations(timeline) + copy_calls(timeline) + compiling(timeline)
    before_ns -= busy.within_ns(starts, starts + before_ns)
    return np.where(before_ns >= _LEAST_BATCH_WAIT_NS, before_ns, 0)


def doing(timeline: Timeline, starts: Column, ends: Column) -> tuple[str, float] | None:
    """Returns the narrowest range, operator or call that covers much of these gaps, with the share that it covers."""
    tracks, gaps = timeline.of("range", "operator", "call"), Spans.between(starts, ends)
    every = Spans.of(timeline, tracks, lambda label: label.name != "ProfilerStep")
    size, idle_ns = len(timeline.labels), max(1, int((ends - starts).sum()))
    covered_ns = columns.totals(every.labels, gaps.within_ns(every.starts, every.ends), size)
    lengths_ns = columns.totals(every.labels, every.ends - every.starts, size)
    if covered_ns.max(initial=0) < _MUCH * idle_ns:
        return None
    fitting = np.flatnonzero(covered_ns >= max(_MUCH * idle_ns, covered_ns.max() / 2))
    label = fitting[lengths_ns[fitting].argmin()]
    return timeline.labels[label].name, min(1.0, covered_ns.item(label) / idle_ns)


def launched_by_backward(launches: Launches) -> Mask:
    """PyTorch launches the backward pass from a thread of its own."""
    timeline, threads = launches.timeline, launches.threads
    engine = Spans.of(timeline, timeline.of("operator"), lambda label: label.name.startswith("autograd::engine::"))
    if len(engine.starts):
        return engine.hold(launches.called_ns)
    others = np.setdiff1d(threads[launches.match(_BACKWARD_KERNEL)], [0, threads[0]])
    return np.isin(threads, others) & (kernel_kinds.framework(launches.kernel_names) == kernel_kinds.PYTORCH)
