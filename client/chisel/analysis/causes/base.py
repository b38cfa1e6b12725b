"""What a cause is: its name and title, how it is detected, what it is a symptom of, and how its line is found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.source_lines import KernelCode
from chisel.analysis.timeline.gpu_time import GpuTime
from chisel.model.counters import Place
from chisel.model.profile import Finding, Source


@dataclass(frozen=True)
class CandidateFinding:
    cause: str
    share: float  # the most of the kernel's time that a fix could save
    evidence: str
    advice: str


@dataclass(frozen=True)
class Cause:
    name: str  # in JSON, where it never changes
    title: str


@dataclass(frozen=True)
class KernelCause(Cause):
    """A cause that the counters of one launch show."""

    detect: Callable[[LaunchCounters], Iterable[CandidateFinding]]  # causes that exclude each other may share one
    find_line: Callable[[KernelCode], Place | None]
    symptom_of: tuple[str, ...] = ()  # it is dropped when one of these is found with at least half its share
    needs_idle_units: bool = False  # it is not looked for in a kernel that saturates a unit or uses tensor cores
    is_rewrite: bool = False  # any other cause is listed before it


@dataclass(frozen=True)
class TimelineCause(Cause):
    """A cause that a trace of the whole program shows."""

    detect: Callable[[GpuTime], Finding | None]
    find_line: Callable[[GpuTime], Source | None] = lambda time: None
    explains: Callable[[GpuTime], tuple[str, ...]] = lambda time: ()  # the causes whose time it counts as its own
