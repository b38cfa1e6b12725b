"""When two tensors agree. Tolerances go by the size of the expected values, so zeros never pass for small ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Iterator

import torch

from chisel_probes.bench.results import Json

# Each is rtol, and also atol as a share of a typical value.
_BY_DTYPE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 2e-2}
_OF_EIGHT_BITS = 0.25
_CHUNK = 1 << 24
_SAMPLE = 65521
_NEAR_OVERFLOW = 0.97
_LEAST_ERROR_LIMIT = {torch.float32: 3e-5}  # a plain loop over a million terms stays under it, and TF32 does not


@dataclass
class Tolerance:
    atol: float
    rtol: float
    may_overflow: bool = False  # the largest numbers and infinity count as equal


def usual(dtypes: list[torch.dtype]) -> float:
    """Returns the tolerance of the coarsest dtype."""
    return max((_BY_DTYPE.get(one, _OF_EIGHT_BITS) for one in dtypes if one.is_floating_point), default=1e-4)


def error_limit(dtypes: list[torch.dtype], reference_error: float) -> float:
    least = max(_LEAST_ERROR_LIMIT.get(one, torch.finfo(one).eps) for one in dtypes if one.is_floating_point)
    return max(least, 3 * reference_error)


def real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def sample(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.reshape(-1)
    step = len(flat) // _SAMPLE + 1
    while step > 1 and math.gcd(step, len(flat)) > 1:  # or it would see only some columns
        step += 1
    return flat[::step].double()


def typical(tensor: torch.Tensor) -> float:
    """For normal values, about their deviation. A mask of -1e9 or a few peaks do not raise it."""
    sizes = sample(tensor).abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    if not len(sizes):
        return 0.0
    return min(float(sizes.square().mean().sqrt()), 3 * float(sizes.kthvalue(len(sizes) // 4 + 1).values))


def wrong(actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    """A flat mask. What is not finite must be the same."""
    if not actual.is_floating_point():
        return actual.reshape(-1) != expected.reshape(-1).to(actual.dtype)
    masks, limits = [], torch.finfo(actual.dtype)
    for got, wanted in _chunks(actual, expected):
        right = (got - wanted).abs() <= (wanted.abs() * tolerance.rtol + max(tolerance.atol, limits.tiny))
        right = torch.where(wanted.isfinite(), right, (got == wanted) | (got.isnan() & wanted.isnan()))
        if tolerance.may_overflow:
            top = _NEAR_OVERFLOW * limits.max
            right |= ((got >= top) & (wanted >= top)) | ((got <= -top) & (wanted <= -top))
        masks.append(~right)
    return torch.cat(masks)


def count(mask: torch.Tensor) -> int:
    """A sum of the whole would first copy it, at eight bytes an element."""
    return sum(int(piece.sum()) for piece in mask.split(_CHUNK))


def largest_gap(first: torch.Tensor, second: torch.Tensor) -> float:
    return max(float((one - other).abs().nan_to_num(0.0, 0.0).max()) for one, other in _chunks(first, second))


def relative_error(actual: torch.Tensor, exact: torch.Tensor, least_size: float) -> float:
    """The root mean square of the error, over that of the values."""
    squares = total = 0.0
    for got, wanted in _chunks(actual, exact):
        squares += float((got - wanted).nan_to_num(0.0, 0.0, 0.0).square().sum())
        total += float(wanted.nan_to_num(0.0, 0.0, 0.0).square().sum())
    total = max(total, least_size**2 * exact.numel())
    return math.sqrt(squares / total) if 0 < total < math.inf else 0.0


def worst(actual: torch.Tensor, expected: torch.Tensor, mask: torch.Tensor, tolerance: Tolerance) -> Json:
    """Of the wrong elements, the one furthest outside its tolerance."""
    best, place, start = -1.0, 0, 0
    for got, wanted in _chunks(actual, expected):
        excess = (got - wanted).abs() / (wanted.abs() * tolerance.rtol + tolerance.atol + 1e-300)
        excess = excess.nan_to_num(math.inf, math.inf).masked_fill(~mask[start : start + len(got)], -1.0)
        if float(excess.max()) > best:
            best, place = float(excess.max()), start + int(excess.argmax())
        start += len(got)
    got, wanted = (tensor.reshape(-1)[place].item() for tensor in (actual, expected))
    index = []
    for size in reversed(actual.shape):
        place, within = divmod(place, size)
        index.append(within)
    is_near = isinstance(wanted, float) and math.isfinite(wanted)
    return {
        "index": index[::-1],
        **{
            name: f"{value:.9g}" if isinstance(value, float) else str(value)
            for name, value in (("expected", wanted), ("actual", got))
        },
        "allowed_error": tolerance.atol + tolerance.rtol * abs(wanted) if is_near else 0.0,
        "wrong_elements": count(mask),
        "elements": actual.numel(),
    }


def _chunks(first: torch.Tensor, second: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    for one, other in zip(first.reshape(-1).split(_CHUNK), second.reshape(-1).split(_CHUNK)):
        yield one.double(), other.double()
