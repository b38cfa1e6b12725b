"""Python source for a call of a PyTorch function, for its plain arguments, and for a random tensor like a given one."""

from __future__ import annotations

import math
import numbers
from typing import Any, Callable

import torch

Write = Callable[[Any], str]
_SPACES = {"torch.Tensor": torch.Tensor, "F": torch.nn.functional, "torch": torch}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "eq": "=="}
_LEAST_DEVIATION = 0.02  # for a norm's weights of all ones, which a wrong kernel could otherwise ignore


class Unwritable(Exception):
    """Its text says why, as a clause about the module."""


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


def maker(tensor: torch.Tensor) -> str:
    """Returns the source of a random tensor with this one's shape, strides, dtype and range of values."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise Unwritable("it uses a tensor that is sharded, sparse or quantized")
    is_weight = isinstance(tensor, torch.nn.Parameter)
    stored = tensor.detach()[tuple(slice(0, None if step else 1) for step in tensor.stride())]
    text = _values(stored, is_weight)
    if not stored.is_contiguous():
        text = f"torch.empty_strided({tuple(stored.shape)}, {stored.stride()}, dtype={stored.dtype}).copy_({text})"
    elif stored.dtype not in (torch.float32, torch.int64):
        text += f".to({stored.dtype})"
    return text if stored.shape == tensor.shape else f"{text}.expand({tuple(tensor.shape)})"


def _values(tensor: torch.Tensor, is_weight: bool) -> str:
    shape = tuple(tensor.shape)
    if tensor.is_complex() or not tensor.numel():
        return f"torch.{'randn' if tensor.numel() else 'empty'}({shape}, dtype={tensor.dtype})"
    values = tensor.float() if tensor.is_floating_point() else tensor.long()
    low, high = values.min().item(), values.max().item()
    if not is_weight and low < high and tensor.numel() > 2 and ((is_high := values == high) | (values == low)).all():
        is_causal = tensor.dim() > 1 and shape[-2] > 1 and torch.equal(is_high, torch.ones_like(is_high).tril())
        is_ahead = tensor.dim() > 1 and shape[-2] > 1 and torch.equal(~is_high, torch.ones_like(is_high).tril())
        high, low = (low, high) if is_ahead else (high, low)
        share = is_high.float().mean().item()
        where = f"torch.ones({shape}).tril().bool()" if is_causal or is_ahead else f"torch.rand({shape}) < {share:.2g}"
        return f"torch.where({where}, {literal(high, repr)}, {literal(low, repr)})"
    if not tensor.is_floating_point():
        # A negative label, such as -100, means that it is ignored. Those in between would be out of range.
        return f"torch.randint({values[values >= 0].min().item() if high >= 0 else low}, {high + 1}, {shape})"
    finite = values.nan_to_num(0, 0, 0).double()
    mean, deviation = finite.mean().item(), finite.std(unbiased=False).item() or _LEAST_DEVIATION
    return f"torch.normal({mean:#.3g}, {deviation:#.3g}, {shape})" + (".abs()" if low >= 0 and high > 0 else "")
