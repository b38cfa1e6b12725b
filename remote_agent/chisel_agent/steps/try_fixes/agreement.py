"""Whether a trial computed what the original program does, within a fix's rounding and the program's own variation."""

from __future__ import annotations

import math
from typing import Any, Dict, NamedTuple

Results = Dict[str, Any]  # as chisel_probes/trial/results.py samples them

ROUNDINGS = (None, "fp32", "tf32", "bf16")  # the finest first
_PARTS = ("outputs", "gradients", "losses")
# The relative error that each allows in those parts. Errors grow through a deep model's backward pass, and over steps.
_TOLERANCES = {
    None: (1e-5, 1e-4, 0.01),
    "fp32": (1e-3, 0.01, 0.02),
    "tf32": (0.01, 0.1, 0.05),
    "bf16": (0.05, 0.3, 0.1),
}
_TIMES_ITS_OWN = 3
_WITH_OTHER_BATCHES = 0.15  # for the mean loss


class Agreement(NamedTuple):
    is_right: bool | None  # None if it cannot be told
    remark: str
    has_other_batches: bool = False


class Reference:
    def __init__(self, first: Results, again: Results, reseeded: Results | None) -> None:
        """Each is of the same program. `reseeded` is given if its model draws random numbers, as dropout does."""
        self._results, self._is_repeatable = first, first.get("batch") == again.get("batch")
        self._own = _errors(first, again)
        # Another type or kernel draws other numbers from the same seed.
        self._reseeded = _errors(first, reseeded) if reseeded else {}

    def check(self, results: Results, rounding: str | None) -> Agreement:
        if not (self._is_repeatable and self._own):
            why = "the program's batches differ from run to run" if self._own else "none could be read"
            return Agreement(None if rounding else True, f"results not compared: {why}")
        if results.get("batch") != self._results.get("batch"):
            return self._with_other_batches(results, rounding)
        errors, needs_own = _errors(self._results, results), False
        for part, tolerance in zip(_PARTS, _TOLERANCES[rounding]):
            if part in self._own:
                own = max(self._own[part], self._reseeded.get(part, 0) if rounding else 0)
                if (error := errors.get(part, math.inf)) > max(tolerance, _TIMES_ITS_OWN * own):
                    by = f"differ by {error:.2g} of their size" if math.isfinite(error) else "are missing or not finite"
                    return Agreement(False, f"its {part} {by}")
                needs_own |= error > tolerance
        if needs_own:
            return Agreement(
                True, "within the program's own variation" + (", as from dropout" if self._reseeded else "")
            )
        if not any(errors.values()):
            return Agreement(True, "identical")
        return Agreement(True, f"within {rounding or 'fp32'}'s rounding")

    def _with_other_batches(self, results: Results, rounding: str | None) -> Agreement:
        """A loader's workers draw their own random augmentations."""
        if rounding:
            return Agreement(None, "results not compared: it got another batch")
        pairs = list(zip(self._results["losses"][0], results["losses"][0]))
        theirs, ours = (math.fsum(pair[side] for pair in pairs if math.isfinite(pair[0])) for side in (0, 1))
        if not abs(theirs - ours) <= _WITH_OTHER_BATCHES * abs(theirs):
            return Agreement(False, "its batches differ, and so does the mean loss")
        return Agreement(True, "its batches are drawn differently" + ("; the mean loss agrees" if pairs else ""), True)


def _errors(theirs: Results, ours: Results) -> dict[str, float]:
    """Returns the largest relative error among the tensors of each part that both have."""
    found = {}
    for part in _PARTS:
        pairs = [(one, other) for one, other in zip(theirs.get(part, ()), ours.get(part, ())) if one and other]
        if pairs:
            is_alike = part == "losses" or all(len(one) == len(other) for one, other in pairs)
            found[part] = max(_error(*pair) for pair in pairs) if is_alike else math.inf
    return found


def _error(theirs: list[float], ours: list[float]) -> float:
    """What is not finite in the original, such as a masked score, is left out."""
    pairs = [(one, other) for one, other in zip(theirs, ours) if math.isfinite(one)]
    difference, size = math.hypot(*(one - other for one, other in pairs)), math.hypot(*(one for one, _ in pairs))
    if not math.isfinite(difference):
        return math.inf
    return difference / size if size else math.inf if difference else 0.0
