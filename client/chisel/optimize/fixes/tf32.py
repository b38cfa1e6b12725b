"""Runs fp32 matrix products on tensor cores, with 10 bits of mantissa."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes import base
from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    yield from base.setting(file, 'torch.set_float32_matmul_precision("high")')


FIX = Fix("tf32", "TF32", "tf32_is_off", _propose, rounding="tf32", needs_gpu=True, unless=("bf16",))
