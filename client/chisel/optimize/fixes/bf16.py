"""Runs the forward pass, and the loss after it, under autocast to bfloat16."""

import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes import base
from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    torch, imports = file.torch()
    header = f'with {torch}.autocast("{device}", dtype={torch}.bfloat16):'
    for call in (*base.model_calls(file), *file.calls_of("generate")):
        if (statement := call.statement) is None or re.search(r"\.backward\(|\byield\b", file.code(statement)):
            continue
        siblings = getattr(call.parents[call.parents.index(statement) - 1], "body", ())
        following = siblings[siblings.index(statement) + 1 :]
        losses = itertools.takewhile(lambda one: _assigns_a_loss(file, one), following)
        edits = file.within([statement, *losses], header)
        # Later code gets the type that it had. NumPy, for one, has no bfloat16.
        as_before = () if _assigns_a_loss(file, statement) else (file.following(call, ".float()"),)
        yield Change(
            base.GENERATE if call.typed.endswith(".generate") else call, edits and [*imports, *edits], as_before
        )
    yield from base.trainer_arguments(file, bf16="True")
    yield from base.lightning_arguments(file, precision='"bf16-mixed"')


def _assigns_a_loss(file: "PythonFile", statement: object) -> bool:
    inner = getattr(statement, "body", None)
    is_single = isinstance(inner, list | tuple) and len(inner) == 1
    return bool(is_single and inner and re.match(r"\w*loss\w* *[+*/]?= ", file.code(inner[0])))


_CAUTION = "Outputs within a tuple or a dictionary are now bfloat16, and need .float() before .numpy()."
FIX = Fix("bf16", "bf16 autocast", "fp32_model", _propose, rounding="bf16", caution=_CAUTION)
