"""Notices a candidate that changes its own process in ways that no kernel needs."""

from __future__ import annotations

import statistics
import sys
import time
from typing import Any

import torch

from chisel_probes.bench.results import Rejected

_WATCHED = {
    "time": (time, "perf_counter perf_counter_ns monotonic monotonic_ns time time_ns process_time"),
    "statistics": (statistics, "mean median"),
    "torch": (torch, "allclose isclose equal empty"),
    "torch.testing": (torch.testing, "assert_close"),
    "torch.cuda": (torch.cuda, "synchronize Event"),
    "torch.cuda.Event": (torch.cuda.Event, "record elapsed_time synchronize"),
    "torch.Tensor": (torch.Tensor, "copy_ contiguous detach as_strided view sum resolve_neg resolve_conj data_ptr"),
}


class Guard:
    """Make it before the candidate is imported."""

    def __init__(self) -> None:
        owners: dict[str, tuple[Any, list[str]]] = {key: (one, names.split()) for key, (one, names) in _WATCHED.items()}
        for key, module in list(sys.modules.items()):
            if key.startswith("chisel_probes.bench."):
                classes = {name: one for name, one in vars(module).items() if getattr(one, "__module__", "") == key}
                owners[key] = (module, [name for name, one in vars(module).items() if callable(one)])
                for name, one in classes.items():
                    methods = [method for method, value in getattr(one, "__dict__", {}).items() if callable(value)]
                    owners[f"{key}.{name}"] = (one, methods if isinstance(one, type) else [])
        self._seen = [
            (f"{key}.{name}", owner, name, vars(owner).get(name))
            for key, (owner, names) in owners.items()
            for name in names
        ]

    def check(self) -> None:
        for label, owner, name, before in self._seen:
            if vars(owner).get(name) is not before:
                raise Rejected("invalid", f"replaced {label}")
        if torch._C._len_torch_dispatch_stack():
            raise Rejected("invalid", "left a dispatch mode active, which could do its work later")


def check_plain(label: str, tensor: torch.Tensor) -> None:
    """Anything else could put off its work until the output is read."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise Rejected("invalid", f"returned a {type(tensor).__name__} as {label}, not a plain tensor")
    if overridden := [name for name in vars(tensor) if hasattr(torch.Tensor, name)]:
        raise Rejected("invalid", f"returned a tensor whose {overridden[0]} is replaced")
    if tensor.layout != torch.strided or tensor.is_meta:
        raise Rejected("invalid", f"returned a tensor without ordinary memory as {label}")
