"""Profile GPU code on a real GPU, from a laptop that has none.

Names load on first use, so that the command line starts without them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chisel.analysis.changes import Moved
    from chisel.analysis.compare import Comparison, KernelChange, Side, Unpaired
    from chisel.api import analyze, bench, diff, load_run, profile, run, verify
    from chisel.contest import Bench, Case, Launched, Mismatch, Speedup, Stage, Timing
    from chisel.errors import ChiselError, InputError, TargetError, UsageError
    from chisel.records import (
        Configuration,
        Copies,
        Failure,
        Finding,
        Gpu,
        Kernel,
        Line,
        Operator,
        Profile,
        Range,
        Rented,
        Roofline,
        Run,
        Source,
        Steady,
    )
    from chisel.variants import Best, Search, Variant

__version__ = "0.1.0"

__all__ = [
    "Bench",
    "Best",
    "Case",
    "ChiselError",
    "Comparison",
    "Configuration",
    "Copies",
    "Failure",
    "Finding",
    "Gpu",
    "InputError",
    "Kernel",
    "KernelChange",
    "Launched",
    "Line",
    "Mismatch",
    "Moved",
    "Operator",
    "Profile",
    "Range",
    "Rented",
    "Roofline",
    "Run",
    "Search",
    "Side",
    "Source",
    "Speedup",
    "Stage",
    "Steady",
    "TargetError",
    "Timing",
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
}


def __dir__() -> list[str]:
    return sorted([*__all__, *(name for name in globals() if name.startswith("__"))])


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'chisel' has no attribute {name!r}")
    module = "errors" if name.endswith("Error") else "records" if name[0].isupper() else "api"
    return getattr(import_module(f"chisel.{_HOMES.get(name, module)}"), name)
