"""Inputs for each stage. What the user's own maker does not provide is derived from its standard inputs."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator

import torch

from chisel_probes.bench import tensors
from chisel_probes.bench.forms import Subject, reseed

_LARGE, _LARGE_IN_HALVES, _SMALL, _SMALL_IN_HALVES, _CONSTANT = 1e4, 100.0, 1e-3, 1e-2, 3.0


class NotApplicable(Exception):
    pass


class Draws:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._on_device = subject, subject.device.type != "cpu"
        self._last: list[Any] = []

    def draw(self, shape: tuple[int, ...] | None, dtype: torch.dtype | None, kind: str, seed: int) -> Any:
        """`kind` is standard, large, small, signed, constant, nan or inf."""
        mode = {"large": "extreme", "nan": "nan_inf"}.get(kind, "standard")
        if mode != "standard":
            with contextlib.suppress(Exception):  # a maker need not know that mode
                made = self._make(shape, dtype, mode, seed)
                floats = _floats(made)
                if any(_peak(tensor) >= 50 if kind == "large" else tensor.float().isnan().any() for tensor in floats):
                    return made
        made = self._make(shape, dtype, "standard", seed)
        if kind == "standard":
            return self._unlike_the_last(made)
        if not _floats(made):
            raise NotApplicable("no input holds floating-point numbers")
        if kind == "signed" and all((tensor.float() < 0).any() for tensor in _floats(made)):
            raise NotApplicable("")
        if kind in ("nan", "inf"):
            target = max(_floats(made), key=lambda tensor: tensor.numel())
            values = ["nan"] if kind == "nan" else ["inf", "-inf"]
            return tensors.mapped(made, lambda tensor: _planted(tensor, values) if tensor is target else tensor)
        return _changed(made, _CHANGES[kind])

    def _make(self, shape: tuple[int, ...] | None, dtype: torch.dtype | None, mode: str, seed: int) -> Any:
        """On the GPU if the maker allows, since the CPU draws a gigabyte in seconds."""
        device = self._subject.device
        if self._on_device:
            with contextlib.suppress(Exception), _own_seeds_ignored(seed), device:
                return tensors.mapped(self._subject.make(shape, dtype, mode), lambda tensor: tensor.to(device))
        with _own_seeds_ignored(seed):
            made = self._subject.make(shape, dtype, mode)
        self._on_device = False
        return tensors.mapped(made, lambda tensor: tensor.to(device))

    def _unlike_the_last(self, made: Any) -> Any:
        """The same inputs twice would let a candidate remember its answer."""
        marks = [tensors.raw(tensor)[:: tensor.numel() // 509 + 1].cpu().tolist() for tensor in tensors.among(made)]
        is_repeat, self._last = marks == self._last, marks
        return _changed(made, lambda tensor: tensor.double() * (0.5 + float(torch.rand(())) / 2)) if is_repeat else made


@contextlib.contextmanager
def _own_seeds_ignored(seed: int) -> Iterator[None]:
    reseed(seed)
    places = [(torch, "manual_seed"), (torch.cuda, "manual_seed"), (torch.cuda, "manual_seed_all")]
    real = [getattr(*place) for place in places]
    for owner, name in places:
        setattr(owner, name, lambda _: torch.default_generator)
    try:
        yield
    finally:
        for (owner, name), function in zip(places, real):
            setattr(owner, name, function)


def _floats(tree: Any) -> list[torch.Tensor]:
    return [tensor for tensor in tensors.among(tree) if tensor.is_floating_point() and tensor.numel()]


def _peak(tensor: torch.Tensor) -> float:
    return float(tensor.float().nan_to_num(0.0, 0.0, 0.0).abs().max())


def _changed(tree: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    return tensors.mapped(tree, lambda tensor: _like(tensor, change(tensor)) if _floats(tensor) else tensor)


def _like(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor).copy_(values)


def _scaled_to(tensor: torch.Tensor, full: float, half: float) -> torch.Tensor:
    is_half = tensor.element_size() < 4
    return tensor.double() * ((half if is_half else full) / (_peak(tensor) or 1.0))


def _planted(tensor: torch.Tensor, values: list[str]) -> torch.Tensor:
    flat = tensor.double().reshape(-1).clone()
    for value in values:
        flat[int(torch.randint(len(flat), (), device="cpu"))] = float(value)
    return _like(tensor, flat.view(tensor.shape))


_CHANGES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "large": lambda tensor: _scaled_to(tensor, _LARGE, _LARGE_IN_HALVES),
    "small": lambda tensor: _scaled_to(tensor, _SMALL, _SMALL_IN_HALVES),
    "signed": lambda tensor: tensor.double() * (torch.randint_like(tensor.double(), 2) * 2 - 1),
    "constant": lambda tensor: torch.tensor(_CONSTANT),
}
