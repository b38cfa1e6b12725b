"""Python source for a call of a PyTorch function and its plain arguments."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Any, Callable, Iterator

import torch

Write = Callable[[Any], str]
_SPACES = {"torch.Tensor": torch.Tensor, "F": torch.nn.functional, "torch": torch}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "eq": "=="}


class Unwritable(Exception):
    """Its text says why, as a clause about the module."""


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)
    elif dataclasses.is_dataclass(value):
        yield from tensors_in([getattr(value, one.name) for one in dataclasses.fields(value)])


def call(func: Any, args: list[Any], kwargs: dict[str, Any], write: Write) -> str:
    if func.__name__ == "__get__":
        return f"{write(args[0])}.{func.__self__.__name__}"
    owner, _, name = _public_name(func).rpartition(".")
    if name in ("__getitem__", "__setitem__"):
        parts = args[1] if isinstance(args[1], tuple) and len(args[1]) > 1 else [args[1]]
        indexed = f"{write(args[0])}[{', '.join(_index(part, write) for part in parts)}]"
        return " = ".join([indexed, *map(write, args[2:])])
    words = [*map(write, args), *(f"{key}={write(value)}" for key, value in kwargs.items() if key != "_stacklevel")]
    if owner != "torch.Tensor":
        return f"{owner}.{name}({', '.join(words)})"
    if name in _SIGNS and len(args) == len(words) == 2:
        return f" {_SIGNS[name]} ".join(words)
    return f"{words[0]}.{name}({', '.join(words[1:])})"


def _public_name(func: Any) -> str:
    """PyTorch's own table may give an alias, such as spmm for mm, so it comes last."""
    own = func.__name__
    for prefix, space in _SPACES.items():
        if getattr(space, own, None) is func:
            return f"{prefix}.{own}"
    name = torch.overrides.resolve_name(func) or own
    if not name.startswith(("torch.", "aten.")):
        raise Unwritable(f"it calls {name}, which is not one of PyTorch's functions")
    return f"torch.ops.{name}" if name.startswith("aten.") else str(name)


def _index(part: Any, write: Write) -> str:
    if not isinstance(part, slice):
        return write(part)
    ends = (part.start, part.stop) if part.step is None else (part.start, part.stop, part.step)
    return ":".join("" if end is None else write(end) for end in ends)


def literal(value: Any, write: Write) -> str:
    """`write` is for the parts of a list."""
    if isinstance(value, (list, tuple)):
        parts = ", ".join(map(write, value))
        return f"[{parts}]" if isinstance(value, list) else f"({parts}{',' if len(value) == 1 else ''})"
    if value is None or isinstance(value, (bool, str, complex, torch.dtype, torch.memory_format, torch.layout)):
        return repr(value)
    if isinstance(value, numbers.Integral):
        return repr(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
    if value is Ellipsis:
        return "..."
    raise Unwritable(f"it passes a {type(value).__name__} to one of PyTorch's functions")
