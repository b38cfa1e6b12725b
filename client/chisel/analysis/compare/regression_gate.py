"""--fail-if-slower: whether a comparison shows a regression, and when it can show nothing."""

import math
from dataclasses import fields, replace

from chisel.analysis.compare.changes import Change, Comparison, KernelChange
from chisel.errors import UsageError

ALL_KERNELS = "all kernels"
STEADY_STATE = "steady state"
STEP = "step"


def check_limit(limit_pct: float | None) -> None:
    if limit_pct is not None and not 0 <= limit_pct < math.inf:
        raise UsageError(f"A limit of {limit_pct:g}% cannot be applied.", "Give a percentage of 0 or more, such as 5.")


def hold(comparison: Comparison, limit_pct: float) -> Comparison:
    """Applies the limit. A change fails only if it is beyond both the limit and the noise."""
    _check_decidable(comparison)
    changes = [*comparison.kernels, *filter(None, [comparison.replacement])]
    beyond = [change for change in changes if (change.change_pct or 0) > limit_pct]
    if not any(change.verdict == "slower" for change in beyond) and (comparison.change_pct or 0) > limit_pct:
        beyond.append(_whole(comparison, comparison, ALL_KERNELS))  # new kernels may add time
    if (steady := comparison.steady_state) and (steady.change_pct or 0) > limit_pct:
        beyond.append(_whole(comparison, steady, STEADY_STATE))
    if (step := comparison.step) and step.verdict == "faster":
        beyond = []  # a fix may well slow one kernel, or add some, and still shorten the step
    elif step and (step.change_pct or 0) > limit_pct:
        beyond.insert(0, _whole(comparison, step, STEP))
    regressions = [change for change in beyond if change.verdict == "slower"]
    warnings = list(comparison.warnings)
    if beyond and not regressions:
        warnings.append(
            f"Some times grew by more than {limit_pct:g}%, but within the noise, so they pass. "
            "More launches, traced in both runs, may narrow it."
        )
    status = "regressed" if regressions else "ok"
    return replace(comparison, status=status, limit_pct=limit_pct, regressions=regressions, warnings=warnings)


def _check_decidable(comparison: Comparison) -> None:
    """Raises if the runs could not show a regression, since such a check must not pass."""
    before, after = comparison.before, comparison.after
    for side in (after, before):
        if side.status != "ok":
            raise UsageError(
                f"Run {side.run_id} has the status {side.status}, so its times decide nothing.",
                "Make it succeed first. Without --fail-if-slower, `chisel diff` shows what it recorded.",
            )
    if comparison.gpus_differ:
        raise UsageError(
            f"These runs are from different GPUs, {before.gpu} and {after.gpu}, so neither is a regression.",
            "Profile both versions on one GPU, or leave out --fail-if-slower.",
        )
    changes = (*comparison.kernels, comparison.replacement, comparison.step)
    if all(change is None or change.change_pct is None for change in changes):
        raise UsageError("These runs have no times to compare.", "Profile both with a trace, as `chisel profile` does.")


def _whole(comparison: Comparison, change: Change, name: str) -> KernelChange:
    return KernelChange(
        **{entry.name: getattr(change, entry.name) for entry in fields(Change)},
        name=name,
        before_name=name,
        basis="total",
        before_launches=sum(kernel.before_launches for kernel in comparison.kernels)
        + sum(kernel.launches for kernel in comparison.removed),
        after_launches=sum(kernel.after_launches for kernel in comparison.kernels)
        + sum(kernel.launches for kernel in comparison.added),
    )
