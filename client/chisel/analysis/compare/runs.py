"""Compares two runs: by their step where both have one, and kernel by kernel."""

from collections import Counter
from dataclasses import asdict, replace

from chisel.analysis.compare import kernels, noise
from chisel.analysis.compare.changes import Change, Comparison, KernelChange, PartChange, Unpaired
from chisel.analysis.compare.kernels import Times, about_equal, explained, judge
from chisel.analysis.compare.match_kernels import pair
from chisel.analysis.compare.noise import Noise
from chisel.model.loop import LITTLE_IDLE, Loop, Part
from chisel.model.profile import Kernel
from chisel.model.run import Run
from chisel.model.timeline import threads
from chisel_agent.steady_state import REPEATED

_Pair = tuple[Kernel, Kernel]
_MOST_LINES = 8
_LEAST_KNOWN_PCT = 90  # otherwise a line may seem to change only because it was missed
_LEAST_CHANGE = 0.02  # of the longer step


def compare(before: Run, after: Run) -> Comparison:
    comparison = kernels.compare(before, after)
    if not (before.loop and after.loop):
        return comparison
    old, new = ({kernel.name: kernel for kernel in run.kernels if kernel.step_ns} for run in (before, after))
    pairs = [(old.pop(old_name), new.pop(name)) for name, old_name in pair(old, list(new)).items()]
    fault = next(
        (f"run {run.run_id} has the status {run.status}" for run in (after, before) if run.status != "ok"), None
    )
    if not _is_same_work(before.loop, after.loop, pairs):
        fault = fault or "the runs repeat their kernels differently, so a step may not be the same work"
    if not all(map(_is_all_in_its_loop, (before, after))):
        fault = fault or "the loop is only one part of the program"
    step = judge(Times(*_steps_ns(before, after), noise.of_steps(before.loop, after.loop)), fault)
    if fault or not (before.loop.is_of_a_model and after.loop.is_of_a_model):
        return replace(comparison, step=step)
    changes = [_of_kernel(*both, before, after) for both in pairs]
    removed, added = (sorted(side.values(), key=lambda kernel: -(kernel.step_ns or 0)) for side in (old, new))
    spread = _noise_of_kernels(before.loop, after.loop)
    return replace(
        comparison,
        **asdict(judge(Times(before.loop.kernel_ns, after.loop.kernel_ns, spread), None)),
        step=step,
        is_by_step=True,
        phases=_parts(before.loop.phases, after.loop.phases),
        categories=_parts(before.loop.categories, after.loop.categories),
        python_lines=_lines(before, after),
        kernels=sorted(changes, key=lambda change: -max(change.before_ns or 0, change.after_ns or 0)),
        added=list(map(_unpaired, added)),
        removed=list(map(_unpaired, removed)),
        replacement=_replacement(removed, added, spread),
        steady_state=comparison.steady_state if before.loop.steps == after.loop.steps else None,
        warnings=kernels.warnings_of(before, after),
    )


def _steps_ns(*runs: Run) -> tuple[int, int]:
    """Takes the true steps if both are known. Otherwise, only the traced ones are alike."""
    loops = [(run.loop, run.steady.idle_ns if run.steady else None) for run in runs if run.loop]
    are_true = all(
        loop.untraced_step_ns or (idle_ns is not None and idle_ns <= LITTLE_IDLE * loop.step_ns * loop.steps)
        for loop, idle_ns in loops
    )
    before_ns, after_ns = (loop.true_step_ns if are_true else loop.step_ns for loop, _ in loops)
    return before_ns, after_ns


def _is_all_in_its_loop(run: Run) -> bool:
    """A benchmark may time several kernels, each in a loop of its own."""
    outside = (kernel for kernel in run.kernels if not kernel.step_ns and (kernel.steady_launches or 0) >= REPEATED)
    return bool(run.loop and run.loop.is_of_a_model) or not any(outside)


def _is_same_work(before: Loop, after: Loop, pairs: list[_Pair]) -> bool:
    """A period alone may be another unit of work in each run, as when many small launches become a few large ones."""
    if {"period", "module"}.isdisjoint((before.found_by, after.found_by)):
        return True
    if len({loop.steps + loop.warm_up_steps + loop.other_steps for loop in (before, after)}) == 1:
        return True
    are_models = before.is_of_a_model and after.is_of_a_model
    alike_ns = sum(
        old.step_ns or 0
        for old, new in pairs
        if about_equal(old.step_launches or 0, new.step_launches or 0)
        and (are_models or (threads(old) == threads(new) and about_equal(old.step_ns or 0, new.step_ns or 0)))
    )
    return 2 * alike_ns > sum(old.step_ns or 0 for old, _ in pairs)


def _noise_of_kernels(before: Loop, after: Loop) -> Noise:
    has_few = min(before.steps, after.steps) < noise.FEW_LAUNCHES
    band = noise.WITH_FEW_LAUNCHES if has_few else noise.RUN_TO_RUN
    return Noise(noise.RUN_TO_RUN, band, "only a few steps" if has_few else "runs differ by this much")


def _of_kernel(old: Kernel, new: Kernel, before: Run, after: Run) -> KernelChange:
    first, second = noise.timing(old, before), noise.timing(new, after)
    times = Times(old.step_ns or 0, new.step_ns or 0, noise.of_totals(first, second)) if first and second else None
    change = explained(judge(times, None), old, new, None)
    return replace(
        change, basis="step", before_launches=_launches(old), after_launches=_launches(new), operator=new.operator
    )


def _launches(*some: Kernel) -> int:
    return max(1, round(sum(kernel.step_launches or 0 for kernel in some)))


def _unpaired(kernel: Kernel) -> Unpaired:
    return Unpaired(
        kernel.name,
        _launches(kernel),
        round((kernel.step_ns or 0) / _launches(kernel)),
        kernel.step_ns,
        kernel.operator,
    )


def _replacement(removed: list[Kernel], added: list[Kernel], spread: Noise) -> KernelChange | None:
    if not (removed and added):
        return None
    before_ns, after_ns = (sum(kernel.step_ns or 0 for kernel in side) for side in (removed, added))
    change: Change = judge(Times(before_ns, after_ns, spread), None)
    return KernelChange(
        **asdict(change),
        name=added[0].name,
        before_name=removed[0].name,
        basis="step",
        before_launches=_launches(*removed),
        after_launches=_launches(*added),
    )


def _parts(before: list[Part], after: list[Part]) -> list[PartChange]:
    old, new = ({part.name: part.time_ns for part in side} for side in (before, after))
    return [PartChange(name, old.get(name, 0), new.get(name, 0)) for name in old | new] if old and new else []


def _lines(before: Run, after: Run) -> list[PartChange]:
    """An edit moves lines, so they are matched by their text. An edited line shows as one gone and one new."""
    if any((run.python_lines_pct or 0) < _LEAST_KNOWN_PCT for run in (before, after)):
        return []
    names, old, new = {}, Counter[object](), Counter[object]()
    for run, times_ns in ((before, old), (after, new)):
        for line in reversed(run.python_lines):
            key = line.text or (line.file, line.line)
            names[key] = f"{line.file}:{line.line}  {line.text or ''}".rstrip()
            times_ns[key] += line.cost_ns
    least_ns = _LEAST_CHANGE * max(run.loop.step_ns for run in (before, after) if run.loop)
    changes = [
        PartChange(name, old[key], new[key]) for key, name in names.items() if abs(old[key] - new[key]) >= least_ns
    ]
    return sorted(changes, key=lambda one: -abs(one.before_ns - one.after_ns))[:_MOST_LINES]
