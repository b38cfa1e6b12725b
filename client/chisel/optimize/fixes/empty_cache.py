"""Drops torch.cuda.empty_cache() from the loop, which makes the next step allocate all its memory again."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    for call in file.calls_of("empty_cache"):
        yield Change(call, file.without(call))


FIX = Fix("no_empty_cache", "no empty_cache()", "empties_the_cache", _propose)
