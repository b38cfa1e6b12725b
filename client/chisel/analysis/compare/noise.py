"""How long a kernel takes, and how far that may move between two runs of the same code.

The allowances are policy, not measurements. docs/comparing.md states them.
"""

import math
from dataclasses import dataclass, replace

from chisel.model.loop import Loop
from chisel.model.profile import Kernel, Steady
from chisel.model.run import Run
from chisel.model.units import amount

# Clocks, temperature and the placement of memory differ between processes, which no one run can show.
RUN_TO_RUN = 0.03
TIMER_NS = 200
FEW_LAUNCHES = 5
WITH_FEW_LAUNCHES = 0.10
COLD_LAUNCH_NS = 2000
# A counter pass serialises kernels and empties the caches, and may lower the clocks.
ACROSS_METHODS = 1.0
OF_A_MEAN = 0.10
# The host shares its cores, and a profiler slows its calls by varying amounts.
STEADY_STATE = 0.10
WHILE_IDLE = 0.25
SCHEDULER_NS = 50_000
_WIDEST_SAME = 0.10
_WIDEST_SPREAD = 1.0
# Launches count as several sizes if their quartile range, or the excess of the long ones, is this share of the median.
_UNEVEN_SPREAD = 0.75
_UNEVEN_TAIL = 0.25
_LEAST_FOR_A_MIX = 10
# Launches of one process drift together, so more of them than this add no certainty.
_MOST_INDEPENDENT = 25
# The half-width of a median's 95% interval is this many interquartile ranges over the root of the count.
_NOTCH = 1.58


@dataclass(frozen=True)
class Timing:
    launch_ns: float  # the median; with several shapes, the mean of their medians by launches
    launches: int  # the steady ones, or all if none is
    is_steady: bool
    samples: int
    spread_ns: float | None  # between the quartiles
    under_counters: bool
    mean_ns: float
    longest_ns: int | None

    @property
    def total_ns(self) -> float:
        return self.mean_ns * self.launches

    @property
    def is_uneven(self) -> bool:
        """Whether the median stands for only some launches, as where one shape serves several problem sizes."""
        tail_ns = self.mean_ns - self.launch_ns - max(0, (self.longest_ns or 0) - self.launch_ns) / self.samples
        return (self.spread_ns or 0) > _UNEVEN_SPREAD * self.launch_ns or tail_ns > _UNEVEN_TAIL * self.launch_ns


@dataclass(frozen=True)
class Noise:
    """Noise levels, as shares of the shorter time."""

    floor: float  # what even the steadiest measurement moves by
    band: float
    reason: str

    def verdict(self, before_ns: float, after_ns: float) -> str:
        change = abs(after_ns - before_ns) / max(1.0, min(before_ns, after_ns))
        if change > self.band:
            return "faster" if after_ns < before_ns else "slower"
        return "same" if change <= self.floor and self.band <= max(self.floor, _WIDEST_SAME) else "inconclusive"


def timing(kernel: Kernel, run: Run) -> Timing | None:
    """None for a kernel that has counters but no times."""
    counted = run.gpu_span_ns is None and kernel.counted_launches is not None
    counted = counted and kernel.counted_total_ns == kernel.total_ns
    steady = [(shape, shape.steady_launches) for shape in kernel.configurations if shape.steady_launches]
    shapes = steady or [(shape, shape.launches) for shape in kernel.configurations]
    is_steady = kernel.steady_launches != 0
    if covered := sum(count for _, count in shapes):
        launches = max(covered, (kernel.steady_launches or 0) if steady else kernel.launches)
        stored_ns = sum(shape.steady_total_ns if steady else shape.total_ns for shape, _ in shapes)
        # Only the largest shapes are stored, and the others count by their sum.
        whole_ns = (kernel.steady_total_ns if steady else kernel.total_ns) or 0
        others_ns = max(0, whole_ns - stored_ns) if launches > covered else 0
        launch_ns = (sum(shape.median_ns * count for shape, count in shapes) + others_ns) / launches
        spread_ns = sum((shape.q3_ns - shape.q1_ns) * count for shape, count in shapes) / launches
        mean_ns = (stored_ns + others_ns) / launches
        return Timing(launch_ns, launches, is_steady, launches, spread_ns, counted, mean_ns, kernel.max_ns)
    if not kernel.launches or (kernel.median_ns is None and kernel.total_ns is None):
        return None
    mean_ns = (kernel.median_ns or 0) if kernel.total_ns is None else kernel.total_ns / kernel.launches
    launch_ns = mean_ns if kernel.median_ns is None else kernel.median_ns
    count = kernel.launches
    return Timing(launch_ns, count, is_steady, count, _spread_ns(kernel), counted, mean_ns, kernel.max_ns)


def _spread_ns(kernel: Kernel) -> float | None:
    """Estimates the spread from the nearer extreme, since the farther one is usually a cold first launch."""
    if kernel.median_ns is None or kernel.min_ns is None or kernel.max_ns is None:
        return None
    return 2 * min(kernel.median_ns - kernel.min_ns, kernel.max_ns - kernel.median_ns)


def launch_times(before: Timing, after: Timing) -> tuple[float, float]:
    """Medians, or means where a median would hide some of the launches."""
    return (before.mean_ns, after.mean_ns) if by_means(before, after) else (before.launch_ns, after.launch_ns)


def by_means(before: Timing, after: Timing) -> bool:
    return before.is_uneven or after.is_uneven


def between(before: Timing, after: Timing) -> Noise:
    """Returns the noise of the difference between two launch times."""
    times = launch_times(before, after)
    shorter_ns = max(1.0, min(times))
    floor, sides = max(RUN_TO_RUN, TIMER_NS / shorter_ns), (before, after)
    errors = [
        _NOTCH * (side.spread_ns or 0) / max(1.0, time_ns) / math.sqrt(min(side.samples, _MOST_INDEPENDENT))
        for side, time_ns in zip(sides, times, strict=True)
    ]
    allowances, fewest = [(floor, "runs differ by this much")], min(side.samples for side in sides)
    if is_mix := by_means(before, after):
        allowances.append((OF_A_MEAN, "its launches vary widely, so their means are compared"))
    # Runs with equal launch counts have the same mix of sizes, so that spread is not noise.
    if not (is_mix and before.launches == after.launches and fewest >= _LEAST_FOR_A_MIX):
        allowances.append((min(math.hypot(*errors), _WIDEST_SPREAD), "its launches vary widely"))
    if fewest < FEW_LAUNCHES:
        cold_ns = min(time_ns for side, time_ns in zip(sides, times, strict=True) if side.samples < FEW_LAUNCHES)
        share = max(WITH_FEW_LAUNCHES, COLD_LAUNCH_NS / max(1.0, cold_ns))
        allowances.append((share, f"only {fewest} {'launches' if fewest > 1 else 'launch'}"))
    if any(side.spread_ns is None for side in sides):
        allowances.append((OF_A_MEAN, "only a mean is known"))
    if before.under_counters != after.under_counters:
        allowances.append((ACROSS_METHODS, "a time under counters against one from a trace"))
    return Noise(floor, *max(allowances, key=lambda allowance: allowance[0]))


def of_totals(before: Timing, after: Timing) -> Noise:
    """Returns the noise of totals. They include the odd cold or delayed launch, which a median ignores."""
    usual = between(before, after)
    if by_means(before, after):
        return usual
    first, second = (side.mean_ns / max(1.0, side.launch_ns) for side in (before, after))
    stray = abs(first - second) / (min(first, second) or 1.0)
    if stray <= usual.floor:
        return usual
    return replace(usual, band=usual.band + stray, reason="a few launches took much longer than the rest")


def of_steady_states(before: Steady, after: Steady, slack: float) -> Noise:
    """`slack` is the share by which the work in the two may differ."""
    shorter_ns, idle_ns = min((max(1, side.busy_ns + side.idle_ns), side.idle_ns) for side in (before, after))
    band = max(STEADY_STATE + WHILE_IDLE * idle_ns / shorter_ns, SCHEDULER_NS / shorter_ns) + slack
    return Noise(band, band, "the host's timing varies")


def of_steps(before: Loop, after: Loop) -> Noise:
    shorter = min(before, after, key=lambda loop: loop.step_ns)
    step_ns = max(1, shorter.step_ns)
    idle = max(0.0, 1 - shorter.kernel_ns / step_ns)
    floor = max(RUN_TO_RUN + WHILE_IDLE * idle, SCHEDULER_NS / (step_ns * shorter.steps))
    errors = (
        _NOTCH * (loop.q3_ns - loop.q1_ns) / max(1, loop.step_ns) / math.sqrt(min(loop.steps, _MOST_INDEPENDENT))
        for loop in (before, after)
    )
    allowances = [
        (floor, "the host's timing varies" if idle > 0.1 else "runs differ by this much"),
        (min(math.hypot(*errors), _WIDEST_SPREAD), "its steps vary widely"),
    ]
    if (fewest := min(before.steps, after.steps)) < FEW_LAUNCHES:
        allowances.append((WITH_FEW_LAUNCHES, f"only {amount(fewest, 'step')}"))
    return Noise(floor, *max(allowances, key=lambda allowance: allowance[0]))


def of_sum(parts: list[tuple[float, Noise]]) -> Noise:
    """Returns the noise of a sum of timed parts. Their errors add up in full, since a slow clock slows them all."""
    whole_ns = sum(time_ns for time_ns, _ in parts) or 1.0
    floor = sum(time_ns * noise.floor for time_ns, noise in parts) / whole_ns
    band = sum(time_ns * noise.band for time_ns, noise in parts) / whole_ns
    # Without rounding, a sum of parts that all have one allowance could come out just above it.
    return Noise(round(floor, 9), round(band, 9), max(parts, key=lambda part: part[0] * part[1].band)[1].reason)
