"""Fills in a profile that was just read: its steady state, findings, rooflines and source lines."""

from collections.abc import Callable
from dataclasses import replace

from chisel.analysis import causes, diagnose, operators, peaks, roofline, source_lines
from chisel.analysis.kernel import amd_counters, nvidia_counters
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.model.counter_names import COUNTERS
from chisel.model.counters import RawLaunch
from chisel.model.kernel_names import short_name
from chisel.model.message import Message
from chisel.model.profile import Configuration, Finding, Kernel
from chisel.model.run import Profile
from chisel.model.timeline import Shape
from chisel.model.units import duration, percent, quantity
from chisel_agent.pick_kernels import LIBRARY, TOO_LONG_NS

_MOST_CONFIGURATIONS = 12
_MANY_LAUNCHES = 30
_UNITS = ("dram_pct", "l2_pct", "l1_pct", "issue_pct", "fma_pct", "fp64_pct", "special_pct", "tensor_pct")
_FOR_A_LIBRARY = (
    "This is a library's kernel, so change how it is called: the shapes, types and memory layout of its inputs, "
    "or what it is fused with."
)


def explain(profile: Profile, sources: source_lines.Sources, localise: Callable[[str], str | None]) -> None:
    """`sources` are the user's files under their local paths. `localise` gives that path for one in a report."""
    covered_ns = 0
    operators.explain(profile)
    if profile.timeline and profile.timeline.of("kernel"):
        from chisel.analysis.timeline import (
            program,
        )  # it imports numpy, which a run without a trace should not wait for

        program.explain(profile, profile.timeline, sources, localise)
    for kernel in profile.kernels:
        covered_ns += _explain_kernel(profile, kernel, sources, localise)
        kernel.configurations = kernel.configurations[:_MOST_CONFIGURATIONS]
    steady_ns = sum(kernel.steady_total_ns or 0 for kernel in profile.kernels)
    if steady_ns and any(kernel.counted_launches for kernel in profile.kernels):
        profile.counted_pct = round(100 * covered_ns / steady_ns, 1)
    profile.warnings += [
        _without_a_cause(kernel) for kernel in profile.kernels[:3] if kernel.counters and not kernel.findings
    ]


def _without_a_cause(kernel: Kernel) -> str:
    """Says how far the kernel is from its floor, and where its time goes."""
    text = f"The counters of {short_name(kernel.name)[:60]} show neither a known cause nor a sure limit."
    if kernel.roofline and kernel.roofline.floor_ns:
        floor_ns, took_ns = kernel.roofline.floor_ns, kernel.roofline.duration_ns
        text += f" It takes {duration(took_ns)}, and the GPU's peaks would allow {duration(floor_ns)}."
    loads = {name: kernel.counters[name] for name in _UNITS if name in kernel.counters}
    if busiest := sorted(loads, key=loads.__getitem__, reverse=True)[:2]:
        shares = (f"{COUNTERS[name].title} {percent(loads[name] / 100)}" for name in busiest)
        text += f" Its busiest units: {', '.join(shares)}."
    for line in sorted(kernel.lines, key=lambda line: -line.samples_pct)[:3]:
        waits = f", waiting for {line.stall}" if line.stall else ""
        text += f" {line.file}:{line.line} has {percent(line.samples_pct / 100)} of its time{waits}."
    if not (kernel.lines or LIBRARY.search(kernel.name)):
        text += " For its lines, add the source page, which a plain `chisel profile` records."
    return text


def _explain_kernel(
    profile: Profile, kernel: Kernel, sources: source_lines.Sources, localise: Callable[[str], str | None]
) -> int:
    """Returns the steady time that its counters stand for."""
    counted = (profile.counted or {}).get(kernel.name)
    if counted:
        launch, time_ns, covered_ns = _representative(kernel, counted)
        measured = LaunchCounters(
            nvidia_counters.neutral(launch), launch.shape, launch.vendor, kernel.name, _is_one_of_many(kernel)
        )
    elif profile.gpu.vendor == "amd" and kernel.counted_launches:
        if not (counters := amd_counters.neutral(kernel, profile.gpu)):
            return 0
        launch = RawLaunch(
            Shape(kernel.grid, kernel.block, kernel.registers, kernel.shared_bytes), None, {}, vendor="amd"
        )
        measured, covered_ns = (
            LaunchCounters(counters, launch.shape, launch.vendor, kernel.name),
            kernel.steady_total_ns or 0,
        )
        time_ns = kernel.steady_total_ns or kernel.total_ns
    else:
        return 0
    if kernel.is_sweep and (launch.shape.grid, launch.shape.block) != (kernel.grid, kernel.block):
        fastest, other = (quantity(block or (), "") for block in (kernel.block, launch.shape.block))
        warning = (
            f"{short_name(kernel.name)[:60]} is fastest with blocks of {fastest} threads, but its counters are for "
            f"blocks of {other}. So it is not diagnosed; `chisel profile` counts the fastest."
        )
        profile.warnings.append(Message(warning, "other_configuration"))
        return 0
    _note_if_untypical(profile, kernel, launch)
    kernel.counters = {name: round(value, 3) for name, value in measured.counters.items() if name in COUNTERS}
    if measured["duration_ns"]:
        kernel.roofline = roofline.place(kernel.counters, round(measured["duration_ns"]), peaks.find(profile.gpu.name))
    code = launch.instructions
    local = {file: localise(file) for file in {item.place.file for item in code if item.place}}
    for item in code:
        if item.place and (path := local[item.place.file]):
            item.place = source_lines.quoted(item.place._replace(file=path), sources)
    source_lines.in_users_code(code, sources)
    kernel.lines = source_lines.heat(code)
    for found in diagnose.of_kernel(measured):
        cause = causes.OF_KERNELS.get(found.cause)  # None for a healthy finding
        saving_ns = round(found.share * time_ns) if cause and time_ns else None
        place = cause.find_line(source_lines.KernelCode(kernel.name, code, sources)) if cause else None
        advice = _FOR_A_LIBRARY if cause and measured.is_from_library else found.advice
        kernel.findings.append(Finding(found.cause, found.evidence, advice, saving_ns, source_lines.as_source(place)))
    return covered_ns


def _representative(kernel: Kernel, counted: list[RawLaunch]) -> tuple[RawLaunch, int | None, int]:
    """Returns the launch to diagnose, the time of all launches like it, and the time of all that have counters."""
    groups: dict[Shape, list[RawLaunch]] = {}
    for launch in counted:
        groups.setdefault(launch.shape, []).append(launch)
    traced = [
        (one, shape)
        for one in kernel.configurations
        for shape in sorted(
            groups,
            key=lambda shape: (
                shape.registers != one.registers,
                abs((shape.shared_bytes or 0) - (one.shared_bytes or 0)),
            ),
        )
        if (shape.grid, shape.block) == (one.grid, one.block)
    ]
    if traced:
        own, time_ns = groups[traced[0][1]], traced[0][0].steady_total_ns or traced[0][0].total_ns
    else:
        own = max(groups.values(), key=lambda group: sum(launch.duration_ns or 1 for launch in group))
        time_ns = sum(launch.duration_ns or 0 for launch in own)
    # Take the launch with the median time. If it was exported several times, take the fullest export.
    middle = sorted(own, key=lambda launch: launch.duration_ns or 0)[(len(own) - 1) // 2].duration_ns or 0
    alike = [launch for launch in own if abs((launch.duration_ns or 0) - middle) <= 0.01 * middle]
    best = max(alike, key=lambda launch: (bool(launch.instructions), len(launch.values)))
    covered_ns = sum({id(one): one.steady_total_ns for one, _ in traced}.values())
    if family := _family(kernel, best.shape):
        time_ns = covered_ns = sum(one.steady_total_ns for one in family)
    elif larger := _too_long_to_count(kernel, best.shape):
        time_ns += sum(one.steady_total_ns for one in larger)
    values = {name: value for launch in (*alike, best) for name, value in launch.values.items()}
    return replace(best, values=values), time_ns or None, covered_ns


def _family(kernel: Kernel, counted: Shape) -> list[Configuration]:
    """Where nearly every launch has a grid of its own, the counted one stands for all that take about as long."""
    if not _has_many_grids(kernel):
        return []
    own = next((one for one in kernel.configurations if (one.grid, one.block) == (counted.grid, counted.block)), None)
    alike = (one for one in kernel.configurations if one.block == counted.block)
    return [one for one in alike if own and own.median_ns / 2 <= one.median_ns <= 2 * own.median_ns]


def _too_long_to_count(kernel: Kernel, counted: Shape) -> list[Configuration]:
    """Returns the larger problems that a counted launch stands for."""
    longer = [one for one in kernel.configurations if one.median_ns > TOO_LONG_NS and one.block == counted.block]
    return [] if any(one.grid == counted.grid for one in longer) else longer


def _has_many_grids(kernel: Kernel) -> bool:
    return len(kernel.configurations) > _MOST_CONFIGURATIONS


def _is_one_of_many(kernel: Kernel) -> bool:
    """A benchmark repeats a kernel too, so this needs changing grids, or a single block that is launched often."""
    return _has_many_grids(kernel) or (kernel.grid == (1, 1, 1) and kernel.launches >= _MANY_LAUNCHES)


def _note_if_untypical(profile: Profile, kernel: Kernel, launch: RawLaunch) -> None:
    for main in kernel.configurations[:1]:
        counted_ns = launch.duration_ns or main.median_ns
        # ncu empties the caches first, and adds a few microseconds.
        if main in _too_long_to_count(kernel, launch.shape):
            profile.warnings.append(
                f"A launch of {short_name(kernel.name)[:60]} takes {duration(main.median_ns)}, which would be slow to "
                f"count. So its findings are those of a smaller grid, of {duration(counted_ns)}. "
                "--kernel counts the large one."
            )
        elif not main.median_ns / 2 <= counted_ns <= 4 * (kernel.max_ns or 0) + 10_000:
            took = f"{duration(counted_ns)}, against a usual {duration(main.median_ns)}"
            profile.warnings.append(
                f"The counted launch of {kernel.name[:60]} took {took}. Its findings may not hold for the rest."
            )
