"""Compares one case's outputs with the reference's, and with float64 where the two differ."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Callable, Dict, Optional

import torch

from chisel_probes.bench import tensors, tolerance
from chisel_probes.bench.results import Json, Rejected, Results
from chisel_probes.bench.tolerance import Tolerance

Outputs = Dict[str, torch.Tensor]
Exact = Callable[[], Optional[Outputs]]
_HOSTILE = ("large", "small", "signed", "constant")
_FEW_ELEMENTS = 64
_PLANTED = 2


class OutputChecker:
    def __init__(self, spec: Json, results: Results) -> None:
        self._atol, self._rtol, self._results = spec["atol"], spec["rtol"], results
        self._sizes: dict[str, float] = {}  # of each output under standard inputs
        self._seen: dict[bool, set[tuple[float, ...]]] = {True: set(), False: set()}
        self._dtypes: list[torch.dtype] = []
        self._size_now: dict[str, float] = {}
        self._is_coarse = False

    def learn(self, kind: str, draw: Json, expected: Outputs, is_usual_shape: bool) -> None:
        """Call it with the reference's outputs, before any side's are examined."""
        self._dtypes = [tensors.dtype_of(known["dtype"]) for known in draw["layouts"]]
        self._size_now = {label: tolerance.typical(tensor) for label, tensor in expected.items()}
        for label, tensor in expected.items():
            if kind == "standard":
                # One sum can cancel to nearly nothing, while its error stays that of its terms.
                earlier = self._sizes.get(label, 0.0) if tensor.numel() < _FEW_ELEMENTS else 0.0
                self._sizes[label] = max(earlier, self._size_now[label])
        if is_usual_shape and kind not in ("nan", "inf") and len(self._seen[kind == "standard"]) < 2:
            self._seen[kind == "standard"].add(tuple(map(_fingerprint, expected.values())))
        self._is_coarse = not any(one.is_floating_point() and one.numel() >= _FEW_ELEMENTS for one in expected.values())

    def depends_on_inputs(self) -> bool:
        """A count, a flag or a rounded mean may be the same for all standard inputs."""
        return len(self._seen[True] | (self._seen[False] if self._is_coarse else set())) > 1

    def examine(self, kind: str, actual: Outputs, expected: Outputs, exact: Exact) -> None:
        for label, wanted in expected.items():
            allowed = self._tolerance(kind, label, wanted)
            is_all_ties = kind == "constant" and not wanted.is_floating_point()
            mask = tolerance.wrong(actual[label], wanted, allowed) if wanted.numel() and not is_all_ties else None
            if mask is not None and kind in ("nan", "inf") and wanted.is_floating_point():
                mask = self._beyond_reordering(kind, mask, actual[label].reshape(-1), wanted.reshape(-1))
            if mask is not None and mask.any():
                truth = (exact() or {}).get(label)
                if truth is not None and truth.shape == wanted.shape:
                    mask = self._second_opinion(kind, mask, actual[label], wanted, truth, allowed)
                if mask.any():
                    element = tolerance.worst(actual[label], wanted, mask, allowed)
                    raise Rejected("incorrect", "returned wrong values", output=label, **element)

    def _beyond_reordering(
        self, kind: str, mask: torch.Tensor, actual: torch.Tensor, wanted: torch.Tensor
    ) -> torch.Tensor:
        """The order of operations decides between NaN and Inf, and whether 0 * Inf is ever computed."""
        if not mask.any():
            return mask
        is_lost, should_be_lost = (~one.float().isfinite() for one in (actual, wanted))
        mask = mask & ~(is_lost & should_be_lost)
        if kind == "nan":  # it may spread less far, but must not vanish
            return mask & ~should_be_lost if (is_lost & should_be_lost).any() else mask
        mask = mask & ~wanted.float().isnan()
        if tolerance.count(mask & is_lost) > _PLANTED or ((mask & is_lost).any() and len(mask) < _FEW_ELEMENTS):
            self._results.warn("An infinite input makes NaN or Inf of outputs that the reference keeps finite.")
            return mask & ~is_lost
        return mask

    def _tolerance(self, kind: str, label: str, wanted: torch.Tensor) -> Tolerance:
        usual_size = self._sizes.get(label, 0.0)
        size, share = max(usual_size, self._size_now[label]), tolerance.usual([*self._dtypes, wanted.dtype])
        if kind in _HOSTILE:  # they look for overflow and assumptions, and make any sum ill-conditioned
            share = min(10 * share, max(2 * share, 1e-3))
        default = Tolerance(share * size, share, may_overflow=kind == "large")
        if self._atol is None and self._rtol is None:
            return default
        growth = size / usual_size if usual_size else 1.0
        given = Tolerance(
            default.atol if self._atol is None else self._atol * growth,
            default.rtol if self._rtol is None else self._rtol,
            default.may_overflow,
        )
        if kind != "standard":
            given = replace(given, atol=max(given.atol, default.atol), rtol=max(given.rtol, default.rtol))
        if size and wanted.is_floating_point() and _lets_zeros_pass(wanted, given):
            self._results.warn(
                f"Zeros would pass under the given tolerances, since a typical value of {label} is "
                f"{usual_size or size:.2g}. The usual tolerances were used instead."
            )
            return default
        return given

    def _second_opinion(
        self,
        kind: str,
        mask: torch.Tensor,
        actual: torch.Tensor,
        wanted: torch.Tensor,
        truth: torch.Tensor,
        allowed: Tolerance,
    ) -> torch.Tensor:
        """Accepts an element that is about as near to the float64 result as the reference's elements are."""
        if wanted.is_floating_point():
            rounded = truth.to(wanted.dtype)
            truth = torch.where(rounded.double().isinf(), rounded.double(), truth.double())
        is_given = kind == "standard" and not (self._atol is None and self._rtol is None)
        slack = 0.0 if is_given else min(4 * tolerance.largest_gap(wanted, truth), 0.05 * tolerance.typical(truth))
        mask = mask & tolerance.wrong(actual, truth, replace(allowed, atol=allowed.atol + slack))
        if kind in _HOSTILE and wanted.is_floating_point():
            # Where rounding alone flips some of the reference's own results, it flips others of the candidate's.
            theirs = tolerance.count(tolerance.wrong(wanted, truth, allowed))
            if theirs <= wanted.numel() / 10 and tolerance.count(mask) <= 4 * theirs:
                return mask & ~actual.reshape(-1).double().isfinite()
        return mask

    def errors(self, actual: Outputs, expected: Outputs, exact: Outputs) -> tuple[float, float] | None:
        """The candidate's and the reference's, for the output where it is worst. None if float64 adds nothing."""
        found = []
        for label, wanted in expected.items():
            truth = exact.get(label)
            is_finer = truth is not None and truth.dtype == torch.float64 != wanted.dtype and wanted.is_floating_point()
            if truth is not None and is_finer and truth.shape == wanted.shape and wanted.numel():
                size = self._sizes.get(label, 0.0)
                ours, theirs = (tolerance.relative_error(one, truth, size) for one in (actual[label], wanted))
                limit = tolerance.error_limit([*self._dtypes, wanted.dtype], theirs)
                accepted = (self._rtol or 0.0) + ((self._atol or 0.0) / size if size else 0.0)
                if ours > max(limit, min(accepted, 0.9)):
                    everywhere = torch.ones(wanted.numel(), dtype=torch.bool, device=wanted.device)
                    element = tolerance.worst(actual[label], truth, everywhere, Tolerance(size, 1.0))
                    element.update(allowed_error=None, wrong_elements=None)
                    problem = (
                        f"is less precise than the reference: its error against float64 is {ours:.2g}, not {theirs:.2g}"
                    )
                    raise Rejected("incorrect", problem, output=label, **element)
                found.append((ours, theirs))
        return max(found, default=None)


def check_form(report: Json, wanted: Json) -> dict[str, Json]:
    """Returns the side's outputs under the reference's labels, since a list of one stands for a tensor."""
    if touched := sorted(set(report["changed"]) - set(wanted["changed"])):
        raise Rejected("invalid", f"wrote to input {touched[0]} or past its end, and the reference does not")
    ours, theirs = ([known for known in side["outputs"] if "output" in known["label"]] for side in (report, wanted))
    if len(ours) != len(theirs):
        raise Rejected("incorrect", f"returned {len(ours)} tensors, and the reference {len(theirs)}")
    by_label = {known["label"]: known for known in report["outputs"]}
    if not all(known["label"] in by_label for known in theirs):
        by_label.update((other["label"], known) for known, other in zip(ours, theirs))
    for other in wanted["outputs"]:
        label, known = other["label"], by_label.get(other["label"])
        if known is None:
            raise Rejected("incorrect", f"left {label} as it was, and the reference changes it", output=label)
        mismatch = functools.partial(Rejected, "incorrect", output=label)
        if (known["dtype"], known["shape"]) != (other["dtype"], other["shape"]):
            raise mismatch(f"returned {tensors.describe([known])}, and the reference {tensors.describe([other])}")
        if known["device"] != other["device"]:
            raise mismatch(f"returned a tensor on {known['device']}, and the reference one on {other['device']}")
        is_view = known["is_lazy"] or (known["view_of"] is not None and known["view_of"] not in wanted["changed"])
        if is_view and not other["is_lazy"] and other["view_of"] is None:
            raise Rejected("invalid", "returned a view, where the reference writes a new tensor", output=label)
    return {other["label"]: by_label[other["label"]] for other in wanted["outputs"]}


def _lets_zeros_pass(wanted: torch.Tensor, given: Tolerance) -> bool:
    """Whether the tolerance would accept zeros nearly everywhere. A few peaks among small values prove little."""
    values = tolerance.sample(wanted)
    values = values[values != 0]
    return float(tolerance.wrong(torch.zeros_like(values), values, given).sum()) < 0.01 * len(values)


def _fingerprint(tensor: torch.Tensor) -> float:
    flat = tensor.reshape(-1)[: 1 << 26].double().nan_to_num(7.0, 11.0, 13.0)
    return float((flat * torch.linspace(1, 2, len(flat), dtype=torch.float64, device=flat.device)).sum())
