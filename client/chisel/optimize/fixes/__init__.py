"""The registry of fixes, in the order in which they are tried. Compiling comes last, so that it is paid for once."""

from importlib.metadata import entry_points

from chisel import plugins
from chisel.optimize.fixes import (
    bf16,
    channels_last,
    cuda_graphs,
    cudnn_benchmark,
    empty_cache,
    fused_optimizer,
    loader_workers,
    non_blocking,
    tf32,
    torch_compile,
)
from chisel.optimize.fixes.base import Fix

_MODULES = (
    loader_workers,
    empty_cache,
    bf16,
    tf32,
    channels_last,
    cudnn_benchmark,
    fused_optimizer,
    non_blocking,
    torch_compile,
    cuda_graphs,
)
BUILT_IN: dict[str, Fix] = {module.FIX.name: module.FIX for module in _MODULES}
_GROUP = "chisel.fixes"


def chosen(names: tuple[str, ...]) -> list[Fix]:
    """Returns the named fixes, or else all. Those of plug-ins come before the ones that compile."""
    every = [*BUILT_IN, *sorted(entry_points(group=_GROUP).names - BUILT_IN.keys())]
    wanted = sorted(set(names or every), key=lambda name: every.index(name) if name in every else -1)
    return sorted((plugins.find(name, BUILT_IN, Fix, _GROUP, "fix") for name in wanted), key=lambda fix: fix.compiles)
