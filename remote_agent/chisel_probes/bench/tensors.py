"""Tensors inside lists and dictionaries, and their description as JSON. Nothing is ever unpickled."""

from __future__ import annotations

import collections
import functools
from typing import Any, Callable, Iterable, Iterator

import torch

from chisel_probes.bench.results import Json


def leaves(tree: Any, label: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, (list, tuple, dict)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(item, f"{label}[{key!r}]")
    else:
        yield label, tree


def among(tree: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def mapped(tree: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: mapped(item, change) for key, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        items = [mapped(item, change) for item in tree]
        return items if isinstance(tree, list) else getattr(tree, "_make", tuple)(items)
    return change(tree) if isinstance(tree, torch.Tensor) else tree


def cast(tree: Any, dtype: torch.dtype) -> Any:
    return mapped(tree, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).rpartition(".")[2]


def dtype_of(name: str) -> torch.dtype:
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"this PyTorch has no dtype {name}")
    return dtype


def layout(tensor: torch.Tensor) -> Json:
    reach = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride())) if tensor.numel() else 0
    known = {"dtype": name_of(tensor.dtype), "shape": list(tensor.shape), "stride": list(tensor.stride())}
    return {**known, "bytes": reach * tensor.element_size()}


def total_bytes(layouts: Iterable[Json]) -> int:
    return sum(known["bytes"] for known in layouts)


def raw(tensor: torch.Tensor) -> torch.Tensor:
    """The bytes from its first element to its last."""
    reach = layout(tensor)["bytes"] // tensor.element_size()
    return tensor.detach().resolve_conj().resolve_neg().as_strided((reach,), (1,)).view(torch.uint8)


def from_raw(data: torch.Tensor, known: Json) -> torch.Tensor:
    return data[: known["bytes"]].view(dtype_of(known["dtype"])).as_strided(known["shape"], known["stride"])


def encode(tree: Any) -> Any:
    """Without its tensors, which follow in the order of `among`."""
    if isinstance(tree, dict):
        return {"dict": [[key, encode(item)] for key, item in tree.items()]}
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return {"record": [[key, encode(item)] for key, item in zip(tree._fields, tree)]}
    if isinstance(tree, (list, tuple)):
        return {"list" if isinstance(tree, list) else "tuple": [encode(item) for item in tree]}
    if isinstance(tree, (torch.Tensor, torch.dtype)):
        return {"tensor": None} if isinstance(tree, torch.Tensor) else {"dtype": name_of(tree)}
    if tree is None or isinstance(tree, (bool, int, float, str)):
        return tree
    raise TypeError(f"an input is a {type(tree).__name__}; use tensors, numbers, strings, and lists of them")


def decode(tree: Any, found: Iterator[torch.Tensor]) -> Any:
    if not isinstance(tree, dict):
        return tree
    ((kind, content),) = tree.items()
    if kind in ("tensor", "dtype"):
        return next(found) if kind == "tensor" else dtype_of(content)
    if kind in ("dict", "record"):
        named = {key: decode(item, found) for key, item in content}
        return named if kind == "dict" else _record(tuple(named))(**named)
    items = [decode(item, found) for item in content]
    return items if kind == "list" else tuple(items)


@functools.lru_cache(maxsize=None)
def _record(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Inputs", fields)


def describe(layouts: list[Json]) -> str:
    named = [f"{known['dtype']}[{','.join(map(str, known['shape']))}]" for known in layouts]
    return ", ".join(named[:8]) + (f" and {len(named) - 8} more" if len(named) > 8 else "") or "no tensor"
