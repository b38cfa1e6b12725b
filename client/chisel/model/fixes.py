"""What `chisel try` found. None means "not measured"."""

from dataclasses import dataclass

from chisel.model.profile import Source

RESULT, PATCH = "try.json", "fixes.patch"


@dataclass(frozen=True, kw_only=True)
class TriedFix:
    """One fix, on top of those that were kept before it."""

    name: str
    title: str
    verdict: str  # bench's: faster, slower, same, inconclusive, incorrect, or invalid for a crash or a hang
    is_kept: bool  # it is in the patch
    speedup: float | None = None
    step_ns: int | None = None
    changes_numerics: bool
    source: Source | None = None
    remark: str  # how its results compare, or why it is not kept
    caution: str | None = None  # about what a short trial cannot see
    startup_s: float | None = None  # how much longer the program takes to reach its lasting speed
    repaid_after_steps: int | None = None
    peak_memory_bytes: int | None = None  # that PyTorch had allocated on the GPU


@dataclass(frozen=True, kw_only=True)
class Trials:
    """The original program against the patched one."""

    device: str
    count: int  # how often the program was started
    step_ns: int  # of the original
    least_step_ns: int | None = None  # among all of the original's trials
    most_step_ns: int | None = None
    patched_step_ns: int | None = None
    peak_memory_bytes: int | None = None
    patched_peak_memory_bytes: int | None = None
    low: float | None = None  # the 95% interval of the speedup
    high: float | None = None
    is_confirmed: bool = False  # by fresh runs of the two, in turn; otherwise the figure is from the search itself
    is_complete: bool = False  # every fix that the program's symptoms called for was tried
