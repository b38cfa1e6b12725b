"""Compiles the model in place, which keeps the keys of its checkpoints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes import base
from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    yield from base.once_for_the_model(file, lambda torch: "compile()", needs_torch=False)
    yield from base.trainer_arguments(file, torch_compile="True")


FIX = Fix("compile", "torch.compile", "eager_model", _propose, rounding="tf32", compiles=True)
