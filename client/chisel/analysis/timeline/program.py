"""Diagnoses a whole program from its trace: its ranks, its step, and the causes of its lost time."""

from collections.abc import Callable
from dataclasses import replace

from chisel.analysis import diagnose, peaks
from chisel.analysis.source_lines import Sources
from chisel.analysis.timeline import (
    configurations,
    fusion,
    host_lines,
    loop_summary,
    nvtx_ranges,
    ranks,
    steps,
    untraced,
)
from chisel.analysis.timeline.gaps import Gaps
from chisel.analysis.timeline.gpu_time import GpuTime, RankTime
from chisel.analysis.timeline.launches import Launches
from chisel.analysis.timeline.line_times import LineTimes
from chisel.model.loop import Loop
from chisel.model.message import code_of
from chisel.model.run import Profile
from chisel.model.timeline import Shape, Timeline, threads
from chisel_agent.pick_kernels import is_sweep

# Whole graphs would look like idle time, and in a counter run the gaps are the profiler's own.
_UNFIT_TRACES = {"graphs_hide_kernels", "counter_run"}
_OTHER_WORK = 1.5  # an untraced step that is this much longer than a traced one is not the same step


def explain(profile: Profile, timeline: Timeline, sources: Sources, localise: Callable[[str], str | None]) -> None:
    profile.ranges = nvtx_ranges.summarise(timeline, profile.warnings)
    traces, marks = ranks.split(timeline), timeline.untraced_marks
    is_fit = _UNFIT_TRACES.isdisjoint(map(code_of, profile.warnings))
    shapes, times = configurations.Tally(timeline), []
    for trace in traces:
        launches = Launches(trace.timeline)
        shapes.add(launches)
        if is_fit:
            found = steps.find(launches)
            times.append(ranks.measure(trace, launches, found))
    _add_configurations(profile, shapes)
    if not is_fit:
        return
    own = _worth_diagnosing(times)
    if own is not times[-1]:
        launches = Launches(traces[times.index(own)].timeline)
        found = steps.find(launches)
    profile.ranks, profile.collectives = [one.rank for one in times], own.collectives
    time = Gaps(launches).measure(found if found and found.is_of_a_model else None)
    time.own, time.others = own, [one for one in times if one is not own]
    time.peaks, time.sources = peaks.find(profile.gpu.name), sources
    time.operators = {kernel.name: kernel.operator for kernel in profile.kernels if kernel.operator}
    if found:
        profile.loop = loop_summary.summarise(launches, found)
        in_steps = launches.totals(found.launches)
        for kernel in profile.kernels:
            count, time_ns = in_steps.get(kernel.name, (0, 0))
            kernel.step_launches, kernel.step_ns = round(count / found.count, 3), round(time_ns / found.count)
        if found.is_of_a_model:
            time.loop = profile.loop = _with_untraced(profile.loop, time, untraced.step_ns(launches, found, marks))
            time.attention, time.fusible = fusion.measure(launches, found.launches)
    if main := host_lines.main_thread(launches):
        _add_lines(profile, time, LineTimes(launches, main, found, sources, localise))
    elif any(track.labels for track in launches.timeline.of("line")):
        profile.warnings.append("There are no Python lines: the GPU's work comes from a thread that was not followed.")
    profile.steady, profile.findings = time.steady, diagnose.of_timeline(time)
    timeline.pauses = time.pauses
    if time.others:
        profile.diagnosed_rank = own.rank.rank
        profile.findings = [replace(finding, rank=own.rank.rank) for finding in profile.findings]


def _with_untraced(loop: Loop, time: GpuTime, step_ns: int | None) -> Loop:
    """The marks are the host's. Where that runs ahead of the GPU, the step is as long as the GPU's work."""
    if step_ns is None or step_ns > _OTHER_WORK * loop.step_ns:
        return loop
    step_ns = max(step_ns, round(time.steady.busy_ns / loop.steps))
    time.correct(step_ns * loop.steps)
    return replace(loop, untraced_step_ns=step_ns)


def _add_lines(profile: Profile, time: GpuTime, lines: LineTimes) -> None:
    time.lines, profile.python_lines_pct = lines, lines.known_pct
    idle_ns = time.idle_ns / time.loop.steps if time.loop and time.loop.untraced_step_ns else None
    profile.python_lines, profile.modules = lines.table(time.idle, idle_ns), lines.modules()
    of_kernels = lines.of_each_kernel()
    for kernel in profile.kernels:
        kernel.launched_from = of_kernels.get(kernel.name, [])


def _worth_diagnosing(times: list[RankTime]) -> RankTime:
    """Ranks wait for each other inside collectives, so the one that spends least time there holds the others up."""
    if communicating := [one for one in times if one.collectives]:
        return min(communicating, key=lambda one: one.exposed_share)
    return max(times, key=lambda one: one.rank.compute_ns)


def _add_configurations(profile: Profile, shapes: configurations.Tally) -> None:
    by_name = shapes.by_name()
    for kernel in profile.kernels:
        kernel.configurations = own = by_name.get(kernel.name, [])
        if is_sweep([(threads(Shape(one.grid, one.block)), one.steady_launches) for one in own]):
            own.sort(key=lambda one: one.median_ns)
            kernel.is_sweep = True
        if own:
            kernel.steady_launches = sum(one.steady_launches for one in own)
            kernel.steady_total_ns = sum(one.steady_total_ns for one in own)
            kernel.grid, kernel.block = own[0].grid, own[0].block
            kernel.registers, kernel.shared_bytes = own[0].registers, own[0].shared_bytes
