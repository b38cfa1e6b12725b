"""Has cuDNN time its algorithms for each shape of convolution, and keep the fastest."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes import base
from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    yield from base.lightning_arguments(file, benchmark="True")
    yield from base.setting(file, "torch.backends.cudnn.benchmark = True")


# cuDNN's convolutions use TF32 by default, so another algorithm rounds differently by that much.
FIX = Fix("cudnn_benchmark", "cudnn.benchmark", "untuned_convolutions", _propose, rounding="tf32", needs_gpu=True)
