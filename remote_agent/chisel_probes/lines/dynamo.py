"""Hides the probe from torch.compile, which would try to compile every function that runs within a compiled call."""

from __future__ import annotations

import sys
from types import CodeType
from typing import Any, Iterable, Iterator


def hide_probe(torch: Any) -> None:
    """Raises AttributeError for a PyTorch that has a compiler, but neither of the two ways to tell it."""
    if not hasattr(getattr(torch, "_C", None), "_dynamo"):
        return
    frames = torch._C._dynamo.eval_frame
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    for code in _code_in(value for module in modules for value in vars(module).values()):
        if hasattr(frames, "set_code_exec_strategy"):  # from 2.7 on, this covers what the code calls too
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(code)


def _code_in(values: Iterable[Any]) -> Iterator[CodeType]:
    for value in values:
        if isinstance(value, CodeType):
            yield value
            yield from _code_in(value.co_consts)
        elif str(getattr(value, "__module__", "")).startswith(f"{__package__}."):
            function = getattr(value, "__wrapped__", value)
            inner = vars(value).values() if isinstance(value, type) else [getattr(function, "__code__", None)]
            yield from _code_in(inner)
