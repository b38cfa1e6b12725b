"""Runs the source that was written for a module: on the call's own inputs, and on the random ones."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from chisel_probes.capture.source import Unwritable, tensors_in

_TOLERANCE = 0.02  # the same kernels run, but atomics add in another order
_UNLIKELY_INTEGER = 101  # fits every integer dtype


class _FillingEmpty(TorchFunctionMode):  # type: ignore[misc]
    """Memory that the module has freed may still hold the right values."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if "empty" in getattr(func, "__name__", ""):
            result.fill_(float("nan") if result.is_floating_point() else _UNLIKELY_INTEGER)
        return result


def _run(body: list[str], inputs: dict[str, torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    space: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
    exec("\n    ".join([f"def replay({', '.join(inputs)}):", *body]), space)
    with torch.no_grad(), torch.autocast(device.type, enabled=False), _FillingEmpty():
        return list(tensors_in(space["replay"](**inputs)))


def check(body: list[str], inputs: dict[str, torch.Tensor], outputs: list[torch.Tensor]) -> None:
    """An extension writes to tensors unseen, and then the source gives something else."""
    for got, wanted in zip(_run(body, inputs, outputs[0].device), (one.detach() for one in outputs)):
        size = float(wanted.nan_to_num(0, 0, 0).abs().mean()) if wanted.is_floating_point() else 0
        try:
            torch.testing.assert_close(got, wanted, equal_nan=True, rtol=size and _TOLERANCE, atol=size * _TOLERANCE)
        except AssertionError:
            raise Unwritable("PyTorch's functions alone give another result, so it has kernels of its own") from None


def takes_random_inputs(body: list[str], makers: dict[str, str], outputs: list[torch.Tensor]) -> bool:
    device = outputs[0].device
    try:
        again = _run(body, {name: eval(maker, {"torch": torch}).to(device) for name, maker in makers.items()}, device)
        is_finite = all(got.isfinite().all() or not real.isfinite().all() for got, real in zip(again, outputs))
    except (RuntimeError, IndexError, ValueError):
        return False
    if [one.shape for one in again] != [one.shape for one in outputs]:
        raise Unwritable("the shape of its result depends on its tensors' values")
    return is_finite
