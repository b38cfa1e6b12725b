"""Keeps a model's images as NHWC, which tensor cores work on. Its inputs follow its weights' layout."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes import base
from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    yield from base.once_for_the_model(file, lambda torch: f"to(memory_format={torch}.channels_last)", needs_torch=True)


FIX = Fix(
    "channels_last",
    "channels_last",
    "nchw_convolutions",
    _propose,
    rounding="tf32",
    caution="Weights are no longer contiguous, which safetensors and .view() need them to be.",
    not_beside=r"safetensors|save_pretrained|parameters_to_vector|\bsave_state\(",
)
