"""The records that a comparison of two runs is made of."""

from dataclasses import asdict, dataclass, field

from chisel.analysis.compare.counter_changes import Moved
from chisel.model.codec import Json


@dataclass(frozen=True)
class Side:
    """One of the two runs."""

    run_id: str
    directory: str
    status: str
    gpu: str | None


@dataclass(frozen=True, kw_only=True)
class Change:
    """Two times, and the verdict on them: faster, slower, same or inconclusive."""

    verdict: str = "inconclusive"
    reason: str  # where noise_pct comes from, or why there is no verdict
    before_ns: int | None = None
    after_ns: int | None = None
    change_pct: float | None = None  # positive is slower; None, like speedup, if a run failed
    speedup: float | None = None
    noise_pct: float | None = None
    for_equal_launches: bool = False  # the times are as measured, but the change allows for their counts


@dataclass(frozen=True, kw_only=True)
class KernelChange(Change):
    name: str
    before_name: str
    basis: str = "launch"  # the times are of a median `launch`, the `mean` one, the `total` of all, or one `step`
    before_launches: int
    after_launches: int
    counters: list[Moved] = field(default_factory=list)  # the likeliest explanation first
    resources: list[Moved] = field(default_factory=list)  # registers, shared memory, grid and block
    findings_gone: list[str] = field(default_factory=list)
    findings_new: list[str] = field(default_factory=list)
    operator: str | None = None  # that launches a library's kernel, with its shapes


@dataclass(frozen=True)
class PartChange:
    """A phase, a category of kernels or a Python line, with its time in one step of each run."""

    name: str
    before_ns: int
    after_ns: int


@dataclass(frozen=True)
class Unpaired:
    """A kernel that only one run has."""

    name: str
    launches: int
    median_ns: int | None
    total_ns: int | None
    operator: str | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison(Change):
    """Its own times and verdict are those of all steady kernels together, for the same amount of work."""

    before: Side
    after: Side
    kernels: list[KernelChange]  # those that both runs have; the one that takes most time first
    added: list[Unpaired]
    removed: list[Unpaired]
    replacement: KernelChange | None  # all added kernels against all removed ones, if there are both
    steady_state: Change | None  # with copies and idle time; None unless both runs did about the same work
    findings_gone: list[str]  # of the timeline
    findings_new: list[str]
    warnings: list[str]
    step: Change | None = None  # None unless both runs have a loop
    is_by_step: bool = False  # all times and counts of kernels are then for one step
    phases: list[PartChange] = field(default_factory=list)
    categories: list[PartChange] = field(default_factory=list)
    python_lines: list[PartChange] = field(default_factory=list)  # GPU and idle time; the largest changes first
    status: str = "ok"  # or regressed, once it is held against a limit
    limit_pct: float | None = None
    regressions: list[KernelChange] = field(default_factory=list)
    source_diff: str | None = None  # from store.sources, since it takes reading files

    @property
    def gpus_differ(self) -> bool:
        return bool(self.before.gpu and self.after.gpu and self.before.gpu != self.after.gpu)

    def to_json(self) -> Json:
        return asdict(self)
