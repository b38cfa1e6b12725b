"""Inputs for each stage. What the user's own maker does not provide is derived from its standard inputs."""

from __future__ import annotations

import contextlib
import random
import sys
import zlib
from typing import Any, Callable, Iterator

import torch

from chisel_probes.bench import tensors
from chisel_probes.bench.forms import EntryPoint, reseed

_LARGE, _LARGE_IN_HALVES, _SMALL, _SMALL_IN_HALVES, _CONSTANT = 1e4, 100.0, 1e-3, 1e-2, 3.0
_PIECE = 1 << 24


class NotApplicable(Exception):
    pass


class InputMaker:
    def __init__(self, subject: EntryPoint) -> None:
        self._subject, self._on_device = subject, subject.device.type != "cpu" and not subject.chooses_devices
        self._last: list[Any] = []

    def draw(self, shape: tuple[int, ...] | None, dtype: torch.dtype | None, kind: str, seed: int) -> Any:
        """`kind` is standard, large, small, signed, constant, nan or inf."""
        mode = {"large": "extreme", "nan": "nan_inf"}.get(kind, "standard")
        if mode != "standard":
            with contextlib.suppress(Exception):  # a maker need not know that mode
                made = self._make(shape, dtype, mode, seed)
                if any(_peak(one) >= 50 if kind == "large" else _has(one, torch.isnan) for one in _floats(made)):
                    return made
                del made  # there may be no room for it beside the next
        made = self._make(shape, dtype, "standard", seed)
        if kind == "standard":
            return self._unlike_the_last(made)
        if not _floats(made):
            raise NotApplicable("no input holds floating-point numbers")
        if kind == "signed" and all(_has(tensor, lambda values: values < 0) for tensor in _floats(made)):
            raise NotApplicable("")
        if kind in ("nan", "inf"):
            return _planted(made, ["nan"] if kind == "nan" else ["inf", "-inf"])
        return _changed(made, _CHANGES[kind])

    def _make(self, shape: tuple[int, ...] | None, dtype: torch.dtype | None, mode: str, seed: int) -> Any:
        """On the GPU if the maker allows, since the CPU draws a gigabyte in seconds."""
        device = self._subject.device
        if self._on_device:
            try:
                with _own_seeds_ignored(seed), device:
                    return tensors.mapped(self._subject.make(shape, dtype, mode), lambda tensor: tensor.to(device))
            except Exception as error:
                if type(error).__name__ == "OutOfMemoryError":  # the CPU would take minutes to find that out too
                    raise
        with _own_seeds_ignored(seed):
            made = self._subject.make(shape, dtype, mode)
        self._on_device = False
        return tensors.mapped(made, lambda tensor: tensor.to(device))

    def _unlike_the_last(self, made: Any) -> Any:
        """The same inputs twice would let a candidate remember its answer."""
        last, self._last = self._last, marks(made)
        factor = 0.5 + float(torch.rand((), device="cpu")) / 2
        return _changed(made, lambda values, *_: values * factor) if last == self._last else made


def _mark(tensor: torch.Tensor) -> int:
    return zlib.crc32(bytes(tensors.raw(tensor)[:: tensor.numel() // 509 | 1].cpu().tolist()))


def marks(tree: Any) -> list[int]:
    """A number for each tensor, which changes with its values."""
    return [_mark(tensor) for tensor in tensors.among(tree)]


class _Unseedable(torch.Generator):  # type: ignore[misc]
    def manual_seed(self, seed: int) -> Any:
        return super().manual_seed(random.getrandbits(60))


@contextlib.contextmanager
def _own_seeds_ignored(seed: int) -> Iterator[None]:
    reseed(seed)
    stand_ins: list[tuple[Any, str, Any]] = [(torch, "Generator", _Unseedable), (random, "seed", lambda *_: None)]
    seeders = ((torch, "manual_seed"), (torch.cuda, "manual_seed"), (torch.cuda, "manual_seed_all"))
    stand_ins += [(owner, name, lambda _: torch.default_generator) for owner, name in seeders]
    if numpy := sys.modules.get("numpy.random"):
        make = numpy.default_rng
        stand_ins += [
            (numpy, "seed", lambda *_: None),
            (numpy, "default_rng", lambda *_, **__: make(random.getrandbits(60))),
        ]
    real = [getattr(owner, name) for owner, name, _ in stand_ins]
    for stand_in in stand_ins:
        setattr(*stand_in)
    try:
        yield
    finally:
        for (owner, name, _), function in zip(stand_ins, real):
            setattr(owner, name, function)


def _floats(tree: Any) -> list[torch.Tensor]:
    return [tensor for tensor in tensors.among(tree) if tensor.is_floating_point() and tensor.numel()]


def _peak(tensor: torch.Tensor) -> float:
    return max(float(piece.float().nan_to_num(0.0, 0.0, 0.0).abs().max()) for piece in _pieces(tensor))


def _has(tensor: torch.Tensor, wanted: Callable[[torch.Tensor], torch.Tensor]) -> bool:
    return any(wanted(piece.float()).any() for piece in _pieces(tensor))


def _pieces(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """A temporary of the whole tensor's size may not fit."""
    pieces: tuple[torch.Tensor, ...] = tensor.reshape(-1).split(_PIECE)
    return pieces


def _changed(tree: Any, change: Callable[[torch.Tensor, float, bool], torch.Tensor]) -> Any:
    """Transforms each value alone and leaves zeros and masks, so that strides, symmetry and sparsity are kept."""

    def changed(tensor: torch.Tensor) -> torch.Tensor:
        if not _floats(tensor):
            return tensor
        span = tensors.raw(tensor).view(tensor.dtype)
        if len(span) > 1 and not any(
            (_is_plain(piece.double()) & (piece.double() != 1)).any() for piece in _pieces(span)
        ):
            return tensor
        result, peak = torch.empty_like(span), _peak(span)
        for piece, place in zip(_pieces(span), _pieces(result)):
            values = piece.double()
            place.copy_(torch.where(_is_plain(values), change(values, peak, tensor.element_size() < 4), values))
        return result.as_strided(tensor.shape, tensor.stride())

    return tensors.mapped(tree, changed)


def _is_plain(values: torch.Tensor) -> torch.Tensor:
    return (values != 0) & values.isfinite()


def _planted(tree: Any, values: list[str]) -> Any:
    """Puts the special values into the largest tensor."""
    target = max(_floats(tree), key=lambda tensor: tensor.numel())
    copy = tensors.from_raw(tensors.raw(target).clone(), tensors.layout(target))
    for value in values:
        copy[tuple(random.randrange(size) for size in copy.shape)] = float(value)
    return tensors.mapped(tree, lambda tensor: copy if tensor is target else tensor)


# Each takes some values, the tensor's largest magnitude, and whether they are of under 32 bits.
_CHANGES: dict[str, Callable[[torch.Tensor, float, bool], torch.Tensor]] = {
    "large": lambda values, peak, is_half: values * ((_LARGE_IN_HALVES if is_half else _LARGE) / (peak or 1)),
    "small": lambda values, peak, is_half: values * ((_SMALL_IN_HALVES if is_half else _SMALL) / (peak or 1)),
    "signed": lambda values, peak, _: values - peak / 2,
    "constant": lambda values, *_: torch.full_like(values, _CONSTANT),
}
