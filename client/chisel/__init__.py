"""Profile GPU code on a real GPU, from a laptop that has none.

Names load on first use, so that the command line starts without them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chisel.analysis.compare.changes import Comparison, KernelChange, Side, Unpaired
    from chisel.analysis.compare.counter_changes import Moved
    from chisel.analysis.memory.tool import MemoryTool
    from chisel.api import analyze, bench, diff, load_run, profile, run, try_fixes, verify
    from chisel.errors import ChiselError, InputError, TargetError, UsageError
    from chisel.model.bench import Bench, Case, Launched, Mismatch, Problem, Speedup, Stage, Suite, Timing
    from chisel.model.fixes import Trials, TriedFix
    from chisel.model.memory_trace import Buffer, Recording, Traced, Traffic
    from chisel.model.profile import (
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
    from chisel.model.run import Gpu, Profile, Rented, Run
    from chisel.model.search import Best, Search, Variant
    from chisel.model.sections import Analysis, Curves, Heatmap, Table
    from chisel.model.status import Failure
    from chisel.optimize.fixes.base import Change, Fix
    from chisel.profilers.base import Profiler
    from chisel.profilers.flags import Flags
    from chisel.profilers.launch import Launch

__version__ = "0.1.0"

__all__ = [
    "Analysis",
    "Bench",
    "Best",
    "Buffer",
    "Case",
    "Change",
    "ChiselError",
    "Comparison",
    "Configuration",
    "Copies",
    "Curves",
    "Failure",
    "Finding",
    "Fix",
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
    "Problem",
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
    "Suite",
    "Table",
    "TargetError",
    "Timing",
    "Traced",
    "Traffic",
    "Trials",
    "TriedFix",
    "Unpaired",
    "UsageError",
    "Variant",
    "analyze",
    "bench",
    "diff",
    "load_run",
    "profile",
    "run",
    "try_fixes",
    "verify",
]
_HOMES = {
    **dict.fromkeys(("Comparison", "KernelChange", "Moved", "Side", "Unpaired"), "analysis.compare.changes"),
    **dict.fromkeys(
        ("Bench", "Case", "Launched", "Mismatch", "Problem", "Speedup", "Stage", "Suite", "Timing"), "model.bench"
    ),
    **dict.fromkeys(("Best", "Search", "Variant"), "model.search"),
    **dict.fromkeys(("Analysis", "Curves", "Heatmap", "Table"), "model.sections"),
    **dict.fromkeys(("Buffer", "Recording", "Traced", "Traffic"), "model.memory_trace"),
    **dict.fromkeys(("Configuration", "Copies", "Finding", "Kernel", "Line"), "model.profile"),
    **dict.fromkeys(("Operator", "Range", "Roofline", "Source", "Steady"), "model.profile"),
    **dict.fromkeys(("TriedFix", "Trials"), "model.fixes"),
    **dict.fromkeys(("Change", "Fix"), "optimize.fixes.base"),
    "MemoryTool": "analysis.memory.tool",
    "Profiler": "profilers.base",
    "Flags": "profilers.flags",
    "Launch": "profilers.launch",
    "Failure": "model.status",
}


def __dir__() -> list[str]:
    return sorted([*__all__, *(name for name in globals() if name.startswith("__"))])


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'chisel' has no attribute {name!r}")
    module = "errors" if name.endswith("Error") else "model.run" if name[0].isupper() else "api"
    return getattr(import_module(f"chisel.{_HOMES.get(name, module)}"), name)
