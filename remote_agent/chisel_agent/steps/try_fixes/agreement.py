"""Whether a trial computed what the original program does, within a fix's rounding and the program's own variation."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, Dict, Iterator, NamedTuple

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
_BITS = {"fp32": 22, "tf32": 11, "bf16": 8}
_TIMES_ITS_OWN = 3
_LEAST_FOR_A_SPREAD = 8
_LEAST_STEPS = 3  # whose losses must agree, however chaotic the training
_MOST_MAGNIFIED = 0.5
_WITH_OTHER_BATCHES = 0.15  # for the mean loss


class Agreement(NamedTuple):
    is_right: bool | None  # None if it cannot be told
    remark: str
    has_other_batches: bool = False


class Reference:
    def __init__(self, first: Results, again: Results, control: Callable[..., Results]) -> None:
        """`control` runs the same program once more, with `other_seed` or `weight_bits`. It is called only at need."""
        self._results, self._is_repeatable = first, first.get("batch") == again.get("batch")
        self._own, self._control = _errors(first, again), functools.lru_cache(maxsize=None)(control)

    def check(self, results: Results, rounding: str | None) -> Agreement:
        if not (self._is_repeatable and self._own):
            why = "the program's batches differ from run to run" if self._own else "none could be read"
            return Agreement(None if rounding else True, f"results not compared: {why}")
        if results.get("batch") != self._results.get("batch"):
            return self._with_other_batches(results, rounding)
        errors = {**dict.fromkeys(self._own, math.inf), **_errors(self._results, results)}
        tolerances = dict(zip(_PARTS, _TOLERANCES[rounding]))
        beyond = {part: error for part, error in errors.items() if error > tolerances[part]}
        remark = f"within {rounding or 'fp32'}'s rounding" if any(errors.values()) else "identical"
        for excuse, allowed in self._variations(rounding, beyond):
            left = {part: error for part, error in beyond.items() if error > _TIMES_ITS_OWN * allowed.get(part, 0)}
            remark = excuse if left != beyond else remark
            if not (beyond := left):
                break
        if list(beyond) == ["losses"] and (steps := self._agreeing_steps(results, rounding)):
            ends_alike = _end_alike(self._results["losses"][0], results["losses"][0])
            said = f"its first {steps} losses agree; after that, this program magnifies any rounding"
            return Agreement(True, said) if ends_alike else Agreement(None, f"results not confirmed: {said}")
        for part, error in beyond.items():
            by = f"differ by {error:.2g} of their size" if math.isfinite(error) else "are missing or not finite"
            return Agreement(False, f"its {part} {by}")
        return Agreement(True, remark)

    def _variations(self, rounding: str | None, beyond: dict[str, float]) -> Iterator[tuple[str, dict[str, float]]]:
        """Yields the ways in which the program's results vary without any fix, the cheapest to measure first."""
        yield "within the program's own variation", self._own
        if not rounding or math.inf in beyond.values():
            return
        if self._results.get("is_random"):  # another type or kernel draws other numbers from the same seed
            yield "within the variation of its dropout", _errors(self._results, self._control(other_seed=True))
        # A deep model that is not yet trained magnifies any rounding. That excuses no change of its loss.
        if "losses" in self._own and beyond.get("outputs", 0) < _MOST_MAGNIFIED:
            blurred = {**_errors(self._results, self._control(weight_bits=_BITS[rounding])), "losses": 0.0}
            yield f"the loss agrees; this model magnifies {rounding}'s rounding, as it does any", blurred

    def _agreeing_steps(self, results: Results, rounding: str | None) -> int:
        """Training can be chaotic. Its losses then compare only as far as those with blurred weights keep to them."""
        if not (rounding or any(self._own.values())):
            return 0  # the program repeats itself exactly, and so must this
        (theirs,), (ours,), tolerance = self._results["losses"], results["losses"], _TOLERANCES[rounding][-1]
        (blurred,) = self._control(weight_bits=_BITS[rounding or "fp32"]).get("losses", [[]])
        count = min(len(theirs), len(ours), len(blurred))
        errors = (_error(theirs[: step + 1], blurred[: step + 1], False) for step in range(count))
        steps = next((step for step, error in enumerate(errors) if _TIMES_ITS_OWN * error > tolerance), 0)
        if steps < _LEAST_STEPS or not all(map(math.isfinite, ours)):
            return 0
        return steps if _error(theirs[:steps], ours[:steps], False) <= tolerance else 0

    def _with_other_batches(self, results: Results, rounding: str | None) -> Agreement:
        """A loader's workers draw their own random augmentations."""
        if rounding:
            return Agreement(None, "results not compared: it got another batch")
        pairs = list(zip(self._results["losses"][0], results["losses"][0]))
        theirs, ours = (math.fsum(pair[side] for pair in pairs if math.isfinite(pair[0])) for side in (0, 1))
        if not abs(theirs - ours) <= _WITH_OTHER_BATCHES * abs(theirs):
            return Agreement(False, "its batches differ, and so does the mean loss")
        return Agreement(True, "its batches are drawn differently" + ("; the mean loss agrees" if pairs else ""), True)


def _end_alike(theirs: list[float], ours: list[float]) -> bool:
    """Compares the mean of the last third of the steps that both have."""
    count = min(len(theirs), len(ours))
    one, other = (math.fsum(losses[2 * count // 3 : count]) for losses in (theirs, ours))
    return abs(one - other) <= _WITH_OTHER_BATCHES * abs(one)


def _errors(theirs: Results, ours: Results) -> dict[str, float]:
    """Returns the largest relative error among the tensors of each part that both have."""
    found, by_spread = {}, not any(theirs.get("losses", ()))
    for part in _PARTS:
        pairs = [(one, other) for one, other in zip(theirs.get(part, ()), ours.get(part, ())) if one and other]
        if part == "outputs":
            pairs += _decoded_alike(theirs, ours)
        if pairs:
            is_alike = part == "losses" or all(len(one) == len(other) for one, other in pairs)
            found[part] = max(_error(*pair, by_spread) for pair in pairs) if is_alike else math.inf
    return found


def _decoded_alike(theirs: Results, ours: Results) -> Iterator[tuple[list[float], list[float]]]:
    """Yields the outputs of `generate`'s first steps, until the two have chosen different tokens."""
    for one, other in zip(theirs.get("decoded", ()), ours.get("decoded", ())):
        if one["tokens"] != other["tokens"]:
            return
        yield from zip(one["outputs"], other["outputs"])


def _error(theirs: list[float], ours: list[float], by_spread: bool) -> float:
    """What is not finite in the original, such as a masked score, is left out.

    Without a loss, outputs are the result. Then an error counts against how much they vary, and not their size.
    """
    pairs = [(one, other) for one, other in zip(theirs, ours) if math.isfinite(one)]
    difference, size = math.hypot(*(one - other for one, other in pairs)), math.hypot(*(one for one, _ in pairs))
    if by_spread and len(pairs) >= _LEAST_FOR_A_SPREAD:
        mean = math.fsum(one for one, _ in pairs) / len(pairs)
        size = math.hypot(*(one - mean for one, _ in pairs)) or size
    if not math.isfinite(difference):
        return math.inf
    return difference / size if size else math.inf if difference else 0.0
