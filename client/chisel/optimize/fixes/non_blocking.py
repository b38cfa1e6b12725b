"""Lets the host go on while a batch is copied to the GPU."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    for call in file.calls_of("to", "cuda"):
        # A line may also copy back, as in `.to("cpu")`, and the host would then read too early.
        others = [one for one in file.calls_of("to") if one.first <= call.last and call.first <= one.last]
        targets = {file.code(one.node.args[0].value) for one in others if one.node.args}
        is_a_helper = not call.outermost_loop and not targets.isdisjoint(call.parameters)  # it may go either way
        if len(targets) <= 1 and "cpu" not in "".join(targets) and not is_a_helper:
            yield Change(call, file.with_keywords(call, {"non_blocking": "True"}))


FIX = Fix("non_blocking", "non-blocking copies", "blocking_copies", _propose, needs_gpu=True)
