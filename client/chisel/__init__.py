"""Profile GPU code on a real GPU, from a laptop that has none.

Names load on first use, so that the command line starts without them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chisel.analyses import Analysis, Curves, Heatmap, Table
    from chisel.analysis.changes import Moved
    from chisel.analysis.compare import Comparison, KernelChange, Side, Unpaired
    from chisel.api import analyze, bench, diff, load_run, profile, run, verify
    from chisel.contest import Bench, Case, Launched, Mismatch, Speedup, Stage, Timing
    from chisel.ending import Failure
    from chisel.errors import ChiselError, InputError, TargetError, UsageError
    from chisel.measurements import (
        Configuration,
        Copies,
        Finding,
        Kernel,
        Line,
        Operator,
        Range,
        Roofline,
        Source,
        Steady,
    )
    from chisel.memory.tool import MemoryTool
    from chisel.profilers.flags import Flags
    from chisel.profilers.launch import Launch
    from chisel.profilers.profiler import Profiler
    from chisel.recording import Buffer, Recording, Traced, Traffic
    from chisel.records import Gpu, Profile, Rented, Run
    from chisel.variants import Best, Search, Variant

__version__ = "0.1.0"

__all__ = [
    "Analysis",
    "Bench",
    "Best",
    "Buffer",
    "Case",
    "ChiselError",
    "Comparison",
    "Configuration",
    "Copies",
    "Curves",
    "Failure",
    "Finding",
    "Flags",
    "Gpu",
    "Heatmap",
    "InputError",
    "Kernel",
    "KernelChange",
    "Launch",
    "Launched",
    "Line",
    "MemoryTool",
    "Mismatch",
    "Moved",
    "Operator",
    "Profile",
    "Profiler",
    "Range",
    "Recording",
    "Rented",
    "Roofline",
    "Run",
    "Search",
    "Side",
    "Source",
    "Speedup",
    "Stage",
    "Steady",
    "Table",
    "TargetError",
    "Timing",
    "Traced",
    "Traffic",
    "Unpaired",
    "UsageError",
    "Variant",
    "analyze",
    "bench",
    "diff",
    "load_run",
    "profile",
    "run",
    "verify",
]
_HOMES = {
    **dict.fromkeys(("Comparison", "KernelChange", "Moved", "Side", "Unpaired"), "analysis.compare"),
    **dict.fromkeys(("Bench", "Case", "Launched", "Mismatch", "Speedup", "Stage", "Timing"), "contest"),
    **dict.fromkeys(("Best", "Search", "Variant"), "variants"),
    **dict.fromkeys(("Analysis", "Curves", "Heatmap", "Table"), "analyses"),
    **dict.fromkeys(("Buffer", "Recording", "Traced", "Traffic"), "recording"),
    **dict.fromkeys(("Configuration", "Copies", "Finding", "Kernel", "Line"), "measurements"),
    **dict.fromkeys(("Operator", "Range", "Roofline", "Source", "Steady"), "measurements"),
    "MemoryTool": "memory.tool",
    "Profiler": "profilers.profiler",
    "Flags": "profilers.flags",
    "Launch": "profilers.launch",
    "Failure": "ending",
}


def __dir__() -> list[str]:
    return sorted([*__all__, *(name for name in globals() if name.startswith("__"))])


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'chisel' has no attribute {name!r}")
    module = "errors" if name.endswith("Error") else "records" if name[0].isupper() else "api"
    return getattr(import_module(f"chisel.{_HOMES.get(name, module)}"), name)
