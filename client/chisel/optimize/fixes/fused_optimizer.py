"""Updates all parameters in one kernel."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes import base
from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    for call in file.calls_of("Adam", "AdamW", "SGD"):
        # PyTorch refuses `foreach` beside `fused`.
        others = (
            {"foreach": "False"}
            if any(one.keyword and one.keyword.value == "foreach" for one in call.node.args)
            else {}
        )
        yield Change(call, file.with_keywords(call, {"fused": "True", **others}, positional=6))
    yield from base.trainer_arguments(file, optim='"adamw_torch_fused"')


FIX = Fix(
    "fused_optimizer",
    "fused optimizer",
    "unfused_optimizer",
    _propose,
    rounding="fp32",
    overrides={f"torch.optim.{name}": {"fused": True, "foreach": False} for name in ("Adam", "AdamW", "SGD")},
)
