"""Whether a problem fits the device, and which smaller one would."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

import torch

from chisel_probes.bench import tensors
from chisel_probes.bench.results import HarnessError, Json

LARGE_BYTES = 2 << 30  # from here on, tensors stay on the GPU, and a side holds none between its calls
COPIES_WITH_FLOAT64 = 8


def copies(spec: Json) -> int:
    """Of the inputs and outputs: the shared inputs, each side's shared outputs, and the running side's own."""
    return len(spec["sides"]) + 1


def input_bytes(make: Callable[[], Any]) -> int | None:
    """Draws inputs that have shapes and no memory. Returns None for a maker that needs their values."""
    with contextlib.suppress(Exception), torch.device("meta"):
        return tensors.total_bytes(map(tensors.layout, tensors.among(make())))
    return None


def smaller(make: Callable[[], Any], constants: dict[str, Any], share: float) -> str | None:
    """Returns a NAME=VALUE with which the inputs take at most this share of their bytes. A batch is tried first."""
    whole = input_bytes(make) or 0
    numbers = [name for name, value in constants.items() if type(value) is int and value > 1]
    for name in sorted(numbers, key=lambda name: ("batch" not in name.lower(), -constants[name])):
        original = constants[name]
        try:
            while whole and constants[name] > 1:
                constants[name] //= 2
                if (input_bytes(make) or whole) <= share * whole:
                    return f"{name}={constants[name]}"
        finally:
            constants[name] = original
    return None


def refusal(spec: Json, moved_bytes: int, free_bytes: int, setting: str | None) -> HarnessError:
    message = (
        f"Its tensors take {moved_bytes / 1e9:,.1f} GB or more. Checking needs {copies(spec)} times that, and "
        f"{'the GPU' if spec['device'] == 'cuda' else 'this machine'} has {free_bytes / 1e9:,.1f} GB free."
    )
    how = "a smaller --shape" if spec["form"] == "run" else "a smaller size with --set NAME=VALUE"
    return HarnessError(
        "target_failed", "too_large", message, f"Pass --set {setting}." if setting else f"Give it {how}."
    )
