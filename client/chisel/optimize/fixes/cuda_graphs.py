"""Compiles the model, and replays its launches as a CUDA graph."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes import base
from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    yield from base.once_for_the_model(file, lambda torch: 'compile(mode="reduce-overhead")', needs_torch=False)
    yield from base.trainer_arguments(file, torch_compile="True", torch_compile_mode='"reduce-overhead"')
    for call in file.calls_of("generate"):  # with a cache of a fixed size, it compiles its own decoding step
        yield Change(base.GENERATE, file.with_keywords(call, {"cache_implementation": '"static"'}))


FIX = Fix(
    "cuda_graphs",
    "torch.compile with CUDA graphs",
    "eager_model",
    _propose,
    rounding="tf32",
    needs_gpu=True,
    compiles=True,
    replaces="compile",
)
