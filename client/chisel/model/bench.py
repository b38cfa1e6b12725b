"""The records of `verify` and `bench`: what the correctness checks found, and what was timed."""

from dataclasses import dataclass, field
from typing import Any, Self

from chisel.model import validate
from chisel.model.codec import Json

STAGES = ("standard", "unaligned", "extreme", "nan_inf", "precision", "timed")
REJECTED = ("incorrect", "invalid")


@dataclass(frozen=True)
class Stage:
    name: str
    state: str  # passed, failed, skipped or not_reached
    calls: int = 0  # that were checked
    note: str | None = None  # why it, or a part of it, was skipped


@dataclass(frozen=True)
class Mismatch:
    """Where a candidate failed. The element is the worst one; a crash or a wrong shape has none."""

    stage: str
    input: str
    problem: str
    output: str | None = None
    index: list[int] | None = None
    expected: str | None = None  # as text, since JSON has no NaN
    actual: str | None = None
    allowed_error: float | None = None
    wrong_elements: int | None = None
    elements: int | None = None


@dataclass(frozen=True)
class Launched:
    """A kernel, copy or memset that a timed call ran."""

    name: str
    launches: float  # in one call
    time_ns: int  # in one call
    registers: int | None = None
    shared_bytes: int | None = None
    spill_bytes: int | None = None  # a thread's local memory


@dataclass(frozen=True)
class Timing:
    """One side of one case. A trial's time is the median of its calls."""

    median_ns: int
    spread_pct: float | None  # the trials' standard deviation over their mean
    wall_ns: int | None  # with the host's share
    trials_ns: list[int]
    kernels: list[Launched] = field(default_factory=list)


@dataclass(frozen=True)
class Speedup:
    """The geometric mean of the trials' ratios, with its 95% interval. One trial has no interval."""

    verdict: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None


@dataclass(frozen=True)
class Case:
    """One shape and dtype."""

    name: str
    inputs: str
    error: float | None = None  # relative, root mean square, against float64
    reference_error: float | None = None
    candidate: Timing | None = None
    reference: Timing | None = None
    baseline: Timing | None = None
    speedup: Speedup | None = None
    calls_per_trial: int | None = None
    floor_ns: int | None = None
    bound: str | None = None  # memory or compute
    share_of_peak_pct: float | None = None  # floor_ns over the candidate's time

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return validate.record(data, cls)


@dataclass(frozen=True)
class Bench:
    candidate: str
    source: str  # its copy, under the run's sources/
    device: str  # the GPU's name, or the processor's
    timer: str | None  # device, wall or self-reported; None if nothing was timed
    against: str | None  # reference or baseline
    problem: str | None  # a hash of the reference's code
    seed: int | None
    stages: list[Stage]
    cases: list[Case]
    mismatch: Mismatch | None = None
    speedup: Speedup | None = None  # over all cases
    conditions: dict[str, Any] = field(default_factory=dict)  # the GPU's state while it was timed
    geomean_ns: int | None = None  # of the candidate's times, over all cases

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return validate.record(data, cls)


@dataclass(frozen=True)
class Problem:
    """One pair of a suite. It has no verdict if it was not reached, or if its reference fails."""

    name: str
    candidate: str
    reference: str | None
    verdict: str | None = None
    speedup: float | None = None
    time_ns: int | None = None  # the candidate's; over several cases, their geometric mean
    device: str | None = None
    is_regression: bool = False  # it is beyond --fail-if-slower
    message: str | None = None  # why it was rejected, or has no verdict
    warnings: list[str] = field(default_factory=list)
    key: str | None = None  # a hash of its files and options
    run_id: str | None = None  # of the interrupted run that reached its verdict


@dataclass(frozen=True)
class Suite:
    problems: list[Problem]
    fast_p: dict[str, float]  # by p: the share of the decided problems that are right and over p times as fast
    unpaired: int  # references that have no candidate
