"""The records of `optimize`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Variant:
    """One version of the candidate. v0 is the original."""

    id: str
    parent: str | None
    round: int
    idea: str  # in its proposer's words
    path: str | None  # None if the reply held no usable file
    verdict: str | None = None  # against the original, which itself is `correct`; None until it is measured
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    time_ns: int | None = None  # the geometric mean over the cases
    share_of_peak_pct: float | None = None  # of the case furthest from its floor
    bottleneck: str | None = None  # the first cause of its longest kernel
    problem: str | None = None  # why it was rejected
    constants: dict[str, str] = field(default_factory=dict)  # of --tune
    input_tokens: int | None = None
    output_tokens: int | None = None


@dataclass(frozen=True)
class Best:
    """The winner, as it was measured again. If no variant was confirmed, it is the original with a speedup of 1."""

    id: str
    path: str
    speedup: float
    low: float | None = None
    high: float | None = None
    time_ns: int | None = None


@dataclass(frozen=True)
class Search:
    candidate: str
    proposer: str
    key: str  # a hash of the files and options: the same command finds its interrupted search by it
    stopped_by: str | None = None  # proposals, time, cost, tokens, no_gain, roofline or exhausted
    elapsed_s: float = 0.0
    gpu_cost_usd: float | None = None
    droplets: dict[str, list[float]] = field(
        default_factory=dict
    )  # each one's price, and from when until when it counts
    input_tokens: int | None = None
    output_tokens: int | None = None
