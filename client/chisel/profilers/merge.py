"""Merges readings into one Profile, counting no launch twice."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from chisel.model import columns
from chisel.model.columns import joined, view
from chisel.model.kernel_names import outline, stem
from chisel.model.message import Message
from chisel.model.profile import Copies, Kernel, Operator
from chisel.model.run import Gpu, Profile
from chisel.model.timeline import Shape
from chisel.model.units import amount
from chisel.profilers import operators, recordings
from chisel.profilers.lines import join
from chisel.profilers.ncu import read_source, sections
from chisel.profilers.reading import Launches, Reading
from chisel.profilers.rocprofv3 import common as amd

# Each neutral figure, under its name on ncu's raw page, on its details page and in rocprofv3.
_NEUTRAL = {
    "compute_pct": ("sm__throughput.avg.pct_of_peak_sustained_elapsed", "Compute (SM) Throughput [%]"),
    "memory_pct": ("gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed", "Memory Throughput [%]"),
    "occupancy_pct": (
        "sm__warps_active.avg.pct_of_peak_sustained_active",
        "Achieved Occupancy [%]",
        "OccupancyPercent",
    ),
}
_MOST_METRICS = 64  # a whole section set stays in the vendor's file


def assemble(readings: list[Reading], *, is_one_run: bool = False) -> Profile:
    """`is_one_run` says that the files are known to be of one job, whatever their clocks suggest."""
    readings = sections.joined(readings)
    join.add_to_traces(readings)
    profile = Profile(gpu=_gpu(readings))
    profile.tools = {
        item.tool: item.version for item in sorted(readings, key=lambda item: item.version or "") if item.tool
    }
    first_pass = _first_pass(_without_torchs_times(readings))
    timeline = _distinct([item for item in first_pass if item.kind in ("kernels", "copies", "graphs")])
    traces = [item for item in timeline if item.kernels]
    timed = traces or _distinct([item for item in first_pass if item.kind == "summary"])
    kernels = {name: _kernel(name, parts) for name, parts in _by_name(timed).items()}
    counters = sorted((item for item in readings if item.kind == "counters"), key=lambda item: item.rounded)
    profile.warnings = list(dict.fromkeys(warning for item in readings for warning in item.warnings))
    is_torchs = any(item.is_framework_trace for item in timed)
    _add_counters(kernels, counters, stem if is_torchs else outline, profile.warnings)
    profile.counted = read_source.by_kernel(readings, list(kernels), outline)
    _add_recording(profile, kernels, readings)
    profile.kernels = sorted(kernels.values(), key=lambda kernel: (-(kernel.total_ns or 0), kernel.name))
    profile.copies = _copies(timeline)
    profile.operators = _operators(readings, kernels, profile.warnings)
    profile.are_operators_sampled = {item.are_operators_sampled for item in readings if item.operators} == {True}
    if traces:
        others = [item for item in timeline if not item.kernels] + [item for item in first_pass if item.kind == "other"]
        recordings.join(profile, traces, others, is_one_run=is_one_run)
    if profile.timeline:  # of several processes, the one that got furthest
        marks = (item.untraced_marks for item in readings)
        profile.timeline.untraced_marks = max(marks, key=lambda own: sum(map(len, own.values())))
    profile.warnings += _mismatches(readings, traces)
    if not timed and counters and counters[0].rounded:
        profile.warnings.append("This export rounds its times. ncu's --print-units base keeps every nanosecond.")
    return profile


def _gpu(readings: list[Reading]) -> Gpu:
    """Returns the first GPU that a file names. If none does, the files may still tell its vendor."""
    for item in sorted(readings, key=lambda item: not item.is_fullest_export):
        if item.gpu and item.gpu.name:
            return item.gpu
    with_kernels_first = sorted(readings, key=lambda item: not item.kernels)
    return Gpu(vendor=next((item.vendor for item in with_kernels_first if item.vendor), None))


def _add_recording(profile: Profile, kernels: dict[str, Kernel], readings: list[Reading]) -> None:
    """The memory tracer slows kernels many times over, so alone it gives them no times."""
    found = [item for item in readings if item.recording]
    if not found or (recording := found[0].recording) is None:
        return
    profile.recording = recording
    if len(found) > 1:
        profile.warnings.append(f"Of {len(found)} memory recordings, only {found[0].path} is read.")
    if not kernels:
        for name, launches in recording.by_kernel().items():
            kernels[name] = Kernel(name, len(launches), grid=launches[0].grid, block=launches[0].block)
        for name, passed in recording.passed.items():
            kernels.setdefault(name, Kernel(name, 0)).launches += passed.total()


def _without_torchs_times(readings: list[Reading]) -> list[Reading]:
    """Beside a vendor's trace, PyTorch's is of another run of the same launches, and has more overhead."""
    others = [item for item in readings if not item.is_framework_trace]
    return others if any(item.kernels and item.kind in ("kernels", "summary") for item in others) else readings


def _operators(readings: list[Reading], kernels: dict[str, Kernel], warnings: list[str]) -> list[Operator]:
    """Merges the operators, with their kernels under the names that the profile uses."""
    traces = [item for item in readings if item.is_framework_trace and item.kernels]
    traces = _distinct(traces or [item for item in readings if item.operators])
    theirs = {name for item in traces for name in item.kernels}
    names = {name: name for name in theirs if name in kernels}
    if len(names) < len(theirs):
        alike = defaultdict(list)
        for name in kernels:
            alike[stem(name)].append(name)
        names |= {name: found[0] for name in theirs - set(names) if len(found := alike[stem(name)]) == 1}
    if theirs and not names:
        warnings.append("PyTorch's trace shares no kernel with the other trace. Only its operators are kept.")
    return operators.merged(
        replace(operator, kernels={names.get(name, name): time_ns for name, time_ns in operator.kernels.items()})
        for item in traces
        for operator in item.operators
    )


def _mismatches(readings: list[Reading], traces: list[Reading]) -> Iterator[str]:
    if len(names := sorted({item.gpu.name for item in readings if item.gpu and item.gpu.name})) > 1:
        yield f"These files are from different GPUs: {', '.join(names)}."
    traced = {name for item in traces for name in item.kernels}
    for item in readings:
        if traces and item.kind == "summary" and not traced.issuperset(item.kernels):
            yield f"{item.path.name} has kernels that the trace lacks, and is left out."
    by_origin = defaultdict(list)
    for item in traces:
        by_origin[item.origin].append(item)
    if shared := sum(_in_common(alike) for alike in by_origin.values() if len(alike) > 1):
        yield f"These traces have {amount(shared, 'launch')} in common, counted each time."
    counted = joined(item.starts_ns for item in readings if item.kind == "counters")
    if len(counted) and any(np.isin(counted, view(item.starts_ns)).any() for item in traces):
        yield Message(
            "This trace was recorded together with counters. Its gaps are the profiler's, and are not diagnosed.",
            "counter_run",
        )


def _in_common(traces: list[Reading]) -> int:
    starts, ends = joined(item.starts_ns for item in traces), joined(item.ends_ns for item in traces)
    owners = joined(np.full(len(item.starts_ns), number) for number, item in enumerate(traces))
    order = columns.ordered(starts, ends, owners)
    is_same = ~(columns.changes(starts[order]) | columns.changes(ends[order]))
    return int((is_same & columns.changes(owners[order])).sum())


def _first_pass(readings: list[Reading]) -> list[Reading]:
    first = min((item.pass_name for item in readings if item.kind in ("kernels", "summary")), default="")
    return [item for item in readings if item.pass_name == first]


def _distinct(readings: list[Reading]) -> list[Reading]:
    """Of two exports of one recording, keeps the fuller: a CSV lacks the sizes of copies, or the host's name."""
    kept: dict[object, list[Reading]] = defaultdict(list)
    for item in sorted(readings, key=lambda item: not item.is_fullest_export):
        alike = kept[item.kind, len(item.starts_ns), view(item.starts_ns).sum()]
        if not any(item.origin in (other.origin, frozenset()) for other in alike):
            alike.append(item)
    return [item for alike in kept.values() for item in alike]


def _by_name(readings: Iterable[Reading]) -> dict[str, list[Launches]]:
    parts = defaultdict(list)
    for item in readings:
        for name, launches in item.kernels.items():
            parts[name].append(launches)
    return parts


def _kernel(name: str, parts: list[Launches]) -> Kernel:
    shapes = sum((part.time_by_shape for part in parts), Counter[Shape]())
    shape = shapes.most_common(1)[0][0] if shapes else Shape()
    kernel = Kernel(name, sum(part.count for part in parts), **shape._asdict())
    if scratch := [size for part in parts for size in part.metrics.get(amd.SCRATCH, ())]:
        kernel.metrics[amd.SCRATCH] = max(scratch)
    durations = joined(part.durations_ns for part in parts)
    if len(durations) == kernel.launches:  # a sum over only some launches would pass for the whole
        kernel.total_ns, kernel.min_ns, kernel.max_ns = int(durations.sum()), int(durations.min()), int(durations.max())
        kernel.median_ns = round(columns.median(durations))
    elif totals := [part.totals for part in parts if part.totals]:
        kernel.total_ns = sum(total.total_ns for total in totals)
        kernel.min_ns = min((total.min_ns for total in totals if total.min_ns is not None), default=None)
        kernel.max_ns = max((total.max_ns for total in totals if total.max_ns is not None), default=None)
    return kernel


def _add_counters(
    kernels: dict[str, Kernel], readings: list[Reading], shorten: Callable[[str], str], warnings: list[str]
) -> None:
    """A trace keeps its own times: counter runs serialise kernels, and may cover only some launches."""
    has_times, untraced, uneven = bool(kernels), set(), set()
    for views in _views(readings):
        by_outline: dict[str, list[Kernel]] = defaultdict(list)
        for known in kernels.values():
            by_outline[shorten(known.name)].append(known)
        for name, parts in _by_name(views).items():
            counted = _kernel(name, parts)
            similar = by_outline[shorten(name)]
            kernel = kernels.get(name) or (similar[0] if len(similar) == 1 else None)
            if kernel is None and has_times:
                untraced.add(name)
                continue
            kernel = kernel or kernels.setdefault(name, counted)
            if kernel.counted_launches is None:
                kernel.counted_launches, kernel.counted_total_ns = counted.launches, counted.total_ns
            elif kernel.counted_launches != counted.launches:
                uneven.add(name)
            _add_metrics(kernel, parts)
    if untraced:
        warnings.append(f"The trace lacks {amount(len(untraced), 'kernel')} whose counters are thus left out.")
    if uneven:
        warnings.append(f"{amount(len(uneven), 'kernel')} ran a different number of times in different counter passes.")
    if len(reports := [item for item in readings if item.pass_counters is None]) > 1:
        warnings.append(
            f"Of {len(reports)} {reports[0].tool} reports, those with the same launches count once, with the times of "
            f"{reports[0].path.name}; any others are added to them."
        )


def _views(readings: list[Reading]) -> list[list[Reading]]:
    """Groups that each see every launch once: a pass, or one export of a report."""
    groups: dict[object, list[Reading]] = defaultdict(list)
    seen = Counter[object]()
    for item in readings:
        # A pass is also identified by its counters, since users name its folder as they like.
        which = (item.pass_name, item.pass_counters)
        groups[which, seen[which, item.origin]].append(item)
        seen[which, item.origin] += 1
    return list(groups.values())


def _add_metrics(kernel: Kernel, parts: list[Launches]) -> None:
    names = dict.fromkeys(name for part in parts for name in part.metrics)
    means = {name: statistics.fmean(value for part in parts for value in part.metrics.get(name, ())) for name in names}
    for neutral, sources in _NEUTRAL.items():
        if getattr(kernel, neutral) is None:
            setattr(kernel, neutral, next((means[name] for name in sources if name in means), None))
    if len(means) <= _MOST_METRICS:
        kernel.metrics = means | kernel.metrics


def _copies(readings: list[Reading]) -> list[Copies]:
    copies = []
    for direction in {direction for item in readings for direction in item.copies}:
        parts = [item.copies[direction] for item in readings if direction in item.copies]
        sizes = [part.total_bytes for part in parts if part.total_bytes is not None]
        total_bytes = sum(sizes) if len(sizes) == len(parts) else None
        copies.append(
            Copies(direction, sum(part.count for part in parts), sum(part.total_ns for part in parts), total_bytes)
        )
    return sorted(copies, key=lambda item: (-item.total_ns, item.direction))
