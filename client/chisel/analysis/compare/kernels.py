"""Two runs, kernel by kernel: what changed, by how much, and whether that is more than noise."""

from dataclasses import asdict, replace
from typing import NamedTuple

from chisel.analysis.compare import counter_changes, noise
from chisel.analysis.compare.changes import Change, Comparison, KernelChange, Side, Unpaired
from chisel.analysis.compare.match_kernels import pair
from chisel.analysis.compare.noise import Noise, Timing
from chisel.model.profile import Kernel
from chisel.model.run import Run
from chisel.model.timeline import threads

_SAME_COUNT = 0.1  # where the steady state begins may differ by a few launches


class Times(NamedTuple):
    before_ns: float
    after_ns: float
    noise: Noise
    measured_ns: tuple[float, float] | None = None  # where the two above may be scaled to equal launches

    @property
    def shown_ns(self) -> tuple[float, float]:
        return self.measured_ns or (self.before_ns, self.after_ns)


class _Pair(NamedTuple):
    change: KernelChange
    total: Times | None = None  # of its steady launches
    repeats: float | None = None  # how many times as often the later run launches it for the same work


def compare(before: Run, after: Run) -> Comparison:
    failed = next((run for run in (after, before) if run.status != "ok"), None)
    fault = f"run {failed.run_id} has the status {failed.status}" if failed else None
    old = {kernel.name: kernel for kernel in before.kernels}
    names = pair(old, (kernel.name for kernel in after.kernels))
    both = [(old[names[new.name]], new) for new in after.kernels if new.name in names]
    pairs = [_pair(*kernels, before, after, fault) for kernels in both]
    if steps := _other_steps(pairs):
        pairs = [_pair(*kernels, before, after, fault, steps) for kernels in both]
    pairs.sort(key=lambda entry: -max(entry.total[:2]) if entry.total else 0)
    paired = set(names.values())
    removed = [kernel for kernel in before.kernels if kernel.name not in paired]
    added = [kernel for kernel in after.kernels if kernel.name not in names]
    repeats, is_mixed = _usual_repeats(pairs), _methods_differ(before, after)
    # A counter pass sees only some kernels and launches, so against a trace it has no totals.
    gone, come = ([], []) if is_mixed else (_timings(removed, before), _timings(added, after))
    unpaired_repeats = repeats
    if len(removed) == len(added) == len(gone) == len(come) == 1 and removed[0].launches == added[0].launches:
        unpaired_repeats *= come[0].launches / gone[0].launches  # only the warm-up can differ
    steady_gone, steady_come = ([timing for timing in side if timing.is_steady] for side in (gone, come))
    shares = [*filter(None, (_share(entry, repeats) for entry in pairs))]
    shares += _unpaired_times(steady_gone, steady_come, unpaired_repeats)
    replaced = _sum(_unpaired_times(steady_gone or gone, steady_come or come, unpaired_repeats))
    unjudged = fault or ("the runs were not timed the same way" if is_mixed else None)
    traced = before.gpu_span_ns is not None and after.gpu_span_ns is not None and not fault
    return Comparison(
        **asdict(judge(_sum(shares), fault if shares else unjudged)),
        before=_side(before),
        after=_side(after),
        kernels=[entry.change for entry in pairs],
        added=[_unpaired(kernel, after) for kernel in added],
        removed=[_unpaired(kernel, before) for kernel in removed],
        replacement=_replacement(removed, added, replaced, unjudged),
        steady_state=None if unjudged else _steady_state(before, after, pairs, repeats),
        findings_gone=counter_changes.only_in(before.findings, after.findings, others_were_sought=traced),
        findings_new=counter_changes.only_in(after.findings, before.findings, others_were_sought=traced),
        warnings=warnings_of(before, after, repeats) + _recut_warnings(pairs),
    )


def _pair(old: Kernel, new: Kernel, before: Run, after: Run, fault: str | None, steps: float | None = None) -> _Pair:
    first, second = noise.timing(old, before), noise.timing(new, after)
    if not (first and second):
        return _Pair(explained(judge(None, fault), old, new, fault))
    counts, measured_ns = (first.launches, second.launches), (first.total_ns, second.total_ns)
    if first.under_counters != second.under_counters or old.launches == new.launches:
        second = replace(second, launches=first.launches)  # the counts differ, if at all, only in what was seen
    if first.under_counters != second.under_counters:
        first, second = _under_counters(old, first), _under_counters(new, second)
    each = Times(*noise.launch_times(first, second), noise.between(first, second))
    total = Times(first.total_ns, second.total_ns, noise.of_totals(first, second), measured_ns)
    is_repeated = about_equal(first.launches, second.launches) or about_equal(counts[1] / counts[0], steps or 0)
    is_recut = not is_repeated and _is_recut(old, new, counts, each, total)
    change = explained(judge(total if is_recut else each, fault), old, new, fault)
    basis = "total" if is_recut else "mean" if noise.by_means(first, second) else "launch"
    change = replace(change, basis=basis, before_launches=counts[0], after_launches=counts[1])
    if not (first.is_steady or second.is_steady):
        return _Pair(change)
    return _Pair(change, total, None if is_recut else second.launches / first.launches)


def _share(entry: _Pair, usual_repeats: float) -> Times | None:
    """Returns a kernel's part of the total. With equally many steps, extra launches count as extra work."""
    if entry.total is None:
        return None
    repeats = entry.repeats or usual_repeats
    if about_equal(usual_repeats, 1) and not about_equal(repeats, 1):
        return entry.total
    return entry.total._replace(after_ns=entry.total.after_ns / repeats)


def _under_counters(kernel: Kernel, timing: Timing) -> Timing:
    """Compares times that were both taken under the counters, if the traced kernel has such a time too."""
    if timing.under_counters or not (kernel.counted_total_ns and kernel.counted_launches):
        return timing
    launch_ns = kernel.counted_total_ns / kernel.counted_launches
    counted = replace(timing, samples=kernel.counted_launches, spread_ns=None, under_counters=True)
    return replace(counted, launch_ns=launch_ns, mean_ns=launch_ns)


def _is_recut(old: Kernel, new: Kernel, counts: tuple[int, int], each: Times, total: Times) -> bool:
    """Whether different launch counts mean that the same work is split differently, and not repeated more often."""
    verdicts = {times.noise.verdict(times.before_ns, times.after_ns) for times in (each, total)}
    in_all = threads(old) * counts[0], threads(new) * counts[1]
    return verdicts == {"faster", "slower"} or (all(in_all) and about_equal(*in_all))


def _other_steps(pairs: list[_Pair]) -> float | None:
    """Returns the ratio of the runs' step counts, if most kernel time agrees on it and some kernels are split anew."""
    recut_ns = sum(entry.total.before_ns for entry in pairs if entry.total and not entry.repeats)
    repeated_ns = sum(entry.total.before_ns for entry in pairs if entry.total and entry.repeats)
    return _usual_repeats(pairs) if 0 < recut_ns <= repeated_ns else None


def _steady_state(before: Run, after: Run, pairs: list[_Pair], repeats: float) -> Change | None:
    if not (before.steady and after.steady and about_equal(repeats, 1)):
        return None
    before_ns, after_ns = (steady.busy_ns + steady.idle_ns for steady in (before.steady, after.steady))
    slack = abs(repeats - 1)
    if pairs and (largest := pairs[0].change).basis == "total":
        slack += 1 / min(largest.before_launches, largest.after_launches)  # a steady state omits the first round
    spread = noise.of_steady_states(before.steady, after.steady, slack)
    return judge(Times(before_ns, after_ns, spread), None) if before_ns and after_ns else None


def about_equal(one: float, other: float) -> bool:
    return abs(one - other) <= _SAME_COUNT * max(one, other)


def _usual_repeats(pairs: list[_Pair]) -> float:
    """Returns the ratio of the runs' step counts, judged by the kernels that take most of the time."""
    weighted = sorted((entry.repeats, entry.total.before_ns) for entry in pairs if entry.repeats and entry.total)
    left_ns = sum(time_ns for _, time_ns in weighted) / 2
    for repeats, time_ns in weighted:
        if (left_ns := left_ns - time_ns) <= 0:
            return repeats
    return 1.0


def _timings(kernels: list[Kernel], run: Run) -> list[Timing]:
    return [timing for kernel in kernels if (timing := noise.timing(kernel, run))]


def _methods_differ(before: Run, after: Run) -> bool:
    return len({timing.under_counters for run in (before, after) for timing in _timings(run.kernels[:1], run)}) > 1


def _unpaired_times(gone: list[Timing], come: list[Timing], repeats: float) -> list[Times]:
    return [
        *(Times(timing.total_ns, 0, _noise_alone(timing)) for timing in gone),
        *(Times(0, timing.total_ns / repeats, _noise_alone(timing), (0, timing.total_ns)) for timing in come),
    ]


def _noise_alone(timing: Timing) -> Noise:
    """Returns the noise of a total with no counterpart, by comparing it with the total without stray launches."""
    return noise.of_totals(timing, timing if timing.is_uneven else replace(timing, mean_ns=timing.launch_ns))


def _sum(parts: list[Times]) -> Times | None:
    before_ns, after_ns = sum(part.before_ns for part in parts), sum(part.after_ns for part in parts)
    if not (before_ns and after_ns):
        return None
    earlier = noise.of_sum([(part.before_ns, part.noise) for part in parts])
    later = noise.of_sum([(part.after_ns, part.noise) for part in parts])
    measured_ns = sum(part.shown_ns[0] for part in parts), sum(part.shown_ns[1] for part in parts)
    return Times(before_ns, after_ns, max(earlier, later, key=lambda side: side.band), measured_ns)


def judge(times: Times | None, fault: str | None) -> Change:
    if times is None or not (times.before_ns and times.after_ns):
        return Change(reason=fault or "a run has no times")
    before_ns, after_ns, spread, _ = times
    earlier_ns, later_ns = map(round, times.shown_ns)
    if fault:
        return Change(reason=fault, before_ns=earlier_ns, after_ns=later_ns)
    return Change(
        verdict=spread.verdict(before_ns, after_ns),
        reason=spread.reason,
        before_ns=earlier_ns,
        after_ns=later_ns,
        for_equal_launches=abs(earlier_ns - before_ns) + abs(later_ns - after_ns) > 1,
        change_pct=round(100 * (after_ns / before_ns - 1), 3),
        speedup=round(before_ns / after_ns, 6),
        noise_pct=round(100 * spread.band, 3),
    )


def explained(change: Change, old: Kernel, new: Kernel, fault: str | None) -> KernelChange:
    sought = bool(old.counters and new.counters) and not fault
    resources = counter_changes.resources(old, new)
    return KernelChange(
        **asdict(change),
        name=new.name,
        before_name=old.name,
        before_launches=old.launches,
        after_launches=new.launches,
        counters=counter_changes.counters(old, new) if resources or change.verdict != "same" else [],
        resources=resources,
        findings_gone=counter_changes.only_in(old.findings, new.findings, others_were_sought=sought),
        findings_new=counter_changes.only_in(new.findings, old.findings, others_were_sought=sought),
    )


def _replacement(
    removed: list[Kernel], added: list[Kernel], times: Times | None, fault: str | None
) -> KernelChange | None:
    """Compares the removed kernels with the added ones. Counters are compared only if each side has one kernel."""
    if not (removed and added):
        return None
    old, new = removed[0], added[0]
    if len(removed) > 1 or len(added) > 1:
        old, new = (Kernel(side[0].name, sum(kernel.launches for kernel in side)) for side in (removed, added))
    return replace(explained(judge(times, fault), old, new, fault), basis="total")


def _unpaired(kernel: Kernel, run: Run) -> Unpaired:
    if (timing := noise.timing(kernel, run)) is None:
        return Unpaired(kernel.name, kernel.launches, None, None)
    return Unpaired(kernel.name, timing.launches, round(timing.launch_ns), round(timing.total_ns))


def _side(run: Run) -> Side:
    return Side(run.run_id, str(run.directory), run.status, run.gpu.name)


def warnings_of(before: Run, after: Run, repeats: float = 1) -> list[str]:
    warnings = [
        f"Run {run.run_id} has the status {run.status}, so no change in time is judged."
        for run in (before, after)
        if run.status != "ok"
    ]
    if before.gpu.name and after.gpu.name and before.gpu.name != after.gpu.name:
        warnings.append(f"These runs are from different GPUs: {before.gpu.name} and {after.gpu.name}.")
    elif not (before.gpu.name and after.gpu.name):
        warnings.append("A run does not name its GPU. Make sure that both are from the same kind.")
    if _methods_differ(before, after):
        warnings.append("One run was timed under the counters and the other in a trace. Profile both the same way.")
    if not about_equal(repeats, 1):
        which, factor = ("later", repeats) if repeats > 1 else ("earlier", 1 / repeats)
        often = f"{factor:,.0f}" if factor >= 100 else f"{factor:.3g}"
        warnings.append(
            f"The {which} run launches its kernels {often} times as often. "
            "Kernels are compared for equal launches, and copies and idle time not at all."
        )
    return warnings


def _recut_warnings(pairs: list[_Pair]) -> list[str]:
    """Warns where a kernel has one shape, since a different split then looks the same as a different step count."""
    recut = (entry.change for entry in pairs if entry.change.basis == "total")
    if all(any(moved.name == "grid" for moved in change.resources) for change in recut):
        return []
    return [
        "A kernel's launches changed in number and in length, so its totals are compared. "
        "That holds only if both runs did the same work."
    ]
