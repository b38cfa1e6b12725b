"""The probe's dealings with torch.compile: hiding from it, and asking it why it broke graphs and compiled again."""

from __future__ import annotations

import contextlib
import re
import sys
from types import CodeType
from typing import Any, Iterable, Iterator

from chisel_probes.lines import functions

_MOST_NOTES = 50


def hide_probe(torch: Any, *others: str) -> None:
    """Dynamo would try to compile every function that runs within a compiled call, and fail the program with ours.

    `others` are modules of ours outside this package.
    Raises AttributeError for a PyTorch that has the compiler, but neither of the two ways to tell it.
    """
    if not hasattr(getattr(torch, "_C", None), "_dynamo"):
        return
    frames = torch._C._dynamo.eval_frame
    names = (f"{__package__}.", *others)
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(names)]
    for code in _code_in((value for module in modules for value in vars(module).values()), names):
        if hasattr(frames, "set_code_exec_strategy"):  # from 2.7 on, this covers what the code calls too
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(code)


def _code_in(values: Iterable[Any], names: tuple[str, ...]) -> Iterator[CodeType]:
    for value in values:
        if isinstance(value, CodeType):
            yield value
            yield from _code_in(value.co_consts, names)
        elif str(getattr(value, "__module__", "")).startswith(names):
            function = getattr(value, "__wrapped__", value)
            inner = vars(value).values() if isinstance(value, type) else [getattr(function, "__code__", None)]
            yield from _code_in(inner, names)


def notes() -> dict[str, list[tuple[str, int, str]]]:
    """Returns the file, line and reason of each graph break, and of the last recompilation of each function."""
    records, found = sys.modules.get("torch._dynamo.utils"), {}
    with contextlib.suppress(AttributeError, LookupError, TypeError):  # they are private to PyTorch
        breaks = [_graph_break(one) for one in records.graph_break_reasons] if records else []
        found["graph_breaks"] = list(dict.fromkeys(breaks))[:_MOST_NOTES]
        failures = sorted(records.guard_failures.items(), key=lambda item: -len(item[1])) if records else []
        found["recompiles"] = [
            (_path(code.co_filename), code.co_firstlineno, _gist(reasons[-1]))
            for code, reasons in failures[:_MOST_NOTES]
            if reasons
        ]
    return found


def _graph_break(record: Any) -> tuple[str, int, str]:
    own = [frame for frame in record.user_stack if functions.users_path(frame.filename)]
    frame = (own or record.user_stack)[-1]
    return _path(frame.filename), frame.lineno or 0, _gist(record.reason)


def _path(file: str) -> str:
    return functions.users_path(file) or functions.within_packages(file)


def _gist(reason: object) -> str:
    """Keeps the first line, without its number and comment. A text that the program compared may be a secret."""
    line = re.sub(r"^\d+/\d+: |\s+#.*", "", str(reason).strip().split("\n")[0])
    return re.sub(r"""== b?['"].*""", "== (a text)", line).strip()[:200]
