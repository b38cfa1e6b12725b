"""The records of what a run found. Units are in the names, and None means "not measured"."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Self

from chisel.ending import Failure
from chisel.stored import FORMAT, RESULTS_NAME, Json, build

if TYPE_CHECKING:
    from chisel.analyses import Analysis
    from chisel.contest import Bench
    from chisel.counted import Counted
    from chisel.recording import Recording
    from chisel.timeline import Timeline
    from chisel.variants import Best, Search, Variant

Dimensions = tuple[int, int, int]


@dataclass(frozen=True)
class Rented:
    """The droplet that a run used, and what that cost. Times are in ISO 8601."""

    name: str
    id: int | None
    size: str
    region: str | None
    price_per_hour_usd: float
    charged_from: str  # the run's start, or the droplet's creation if the run waited for that
    deadline: str
    run_cost_usd: float | None = None  # until the job ended
    droplet_cost_usd: float | None = None  # since its creation, idle time included
    ends_at: str | None = None  # if nothing else uses it
    collect_by: str | None = None  # for a detached run
    destroyed: bool = False


@dataclass(frozen=True)
class Gpu:
    name: str | None = None
    vendor: str | None = None
    architecture: str | None = None
    memory_bytes: int | None = None
    driver: str | None = None

    @classmethod
    def from_json(cls, data: Json | None) -> Self:
        return build(cls, data or {})


@dataclass(frozen=True)
class Source:
    file: str
    line: int
    text: str | None = None


@dataclass(frozen=True)
class Finding:
    cause: str
    evidence: str
    advice: str
    saving_ns: int | None = None
    source: Source | None = None

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return build(cls, {**data, "source": data.get("source") and build(Source, data["source"])})


@dataclass(frozen=True)
class Configuration:
    """The launches of one kernel that have one shape."""

    grid: Dimensions | None
    block: Dimensions | None
    registers: int | None
    shared_bytes: int | None
    launches: int
    total_ns: int
    steady_launches: int
    steady_total_ns: int
    # Of the steady launches, or of all if none is.
    median_ns: int
    q1_ns: int
    q3_ns: int


@dataclass(frozen=True)
class Line:
    """What the instructions of one source line did."""

    file: str
    line: int
    text: str
    samples_pct: float  # of the kernel's warp samples: its share of the time
    instructions: int
    stall: str | None = None  # what its warps mostly waited for, in words


@dataclass(frozen=True)
class Roofline:
    """One launch against the GPU's peaks. Without known peaks, only the first three are set."""

    flops: float
    dram_bytes: float
    duration_ns: int
    precision: str | None = None  # the one that takes the most time at its peak
    peak_flops_per_s: float | None = None
    peak_bytes_per_s: float | None = None
    floor_ns: int | None = None
    bound: str | None = None  # memory or compute
    share_of_peak_pct: float | None = None  # floor_ns over duration_ns


@dataclass
class Kernel:
    """Every launch of one full name. The shape is that of the configuration that took most time."""

    name: str
    launches: int
    total_ns: int | None = None
    median_ns: int | None = None
    min_ns: int | None = None
    max_ns: int | None = None
    grid: Dimensions | None = None  # in blocks, on AMD too
    block: Dimensions | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    counted_launches: int | None = None  # launches whose counters were read
    counted_total_ns: int | None = None
    compute_pct: float | None = None
    memory_pct: float | None = None
    occupancy_pct: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)  # the vendor's names; mean of a launch, base units
    findings: list[Finding] = field(default_factory=list)
    steady_launches: int | None = None  # without warm-up and autotuning
    steady_total_ns: int | None = None
    configurations: list[Configuration] = field(default_factory=list)  # by steady time; the largest few
    counters: dict[str, float] = field(default_factory=dict)  # analysis.vocabulary; of the diagnosed launch
    roofline: Roofline | None = None
    lines: list[Line] = field(default_factory=list)

    @classmethod
    def from_json(cls, data: Json) -> Self:
        shape = ("grid", "block")
        nested = {
            "findings": [Finding.from_json(finding) for finding in data.get("findings", [])],
            "configurations": [build(Configuration, entry, shape) for entry in data.get("configurations", [])],
            "roofline": data.get("roofline") and build(Roofline, data["roofline"]),
            "lines": [build(Line, line) for line in data.get("lines", [])],
        }
        return build(cls, {**data, **nested}, tuples=shape)


@dataclass(frozen=True)
class Copies:
    """Every copy in one direction, or every memset."""

    direction: str
    count: int
    total_ns: int
    total_bytes: int | None


@dataclass(frozen=True)
class Steady:
    """The part of a trace after warm-up and autotuning. start_ns and end_ns are on the trace's clock."""

    start_ns: int
    end_ns: int
    busy_ns: int
    idle_ns: int  # without one-off pauses, such as for loading a kernel
    tuning_launches: int
    warm_up_launches: int


@dataclass(frozen=True)
class Range:
    """Every NVTX or ROCTx range of one name. Nested ranges count the same kernels."""

    name: str
    count: int
    host_ns: int
    gpu_ns: int  # of the kernels and copies that were launched inside
    launches: int


@dataclass(frozen=True)
class Operator:
    """Every call of one PyTorch operator with one set of shapes, and the GPU work that it launched itself."""

    name: str
    shapes: str | None
    count: int
    host_ns: int
    gpu_ns: int
    kernels: dict[str, int]  # full name to nanoseconds


@dataclass
class Profile:
    """What any profiler found, in one vendor-neutral form."""

    gpu: Gpu = field(default_factory=Gpu)
    kernels: list[Kernel] = field(default_factory=list)
    copies: list[Copies] = field(default_factory=list)
    gpu_busy_ns: int | None = None  # while any kernel, copy or graph ran
    gpu_span_ns: int | None = None  # from the first of them to the last
    tools: dict[str, str | None] = field(default_factory=dict)  # name to version
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    steady: Steady | None = None
    ranges: list[Range] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    counted_pct: float | None = None  # of the steady kernel time, the share whose configurations have counters
    autotuned: list[Json] = field(default_factory=list)  # kernel, winner, winner_ns, runner_up, runner_up_ns, tried
    analyses: "dict[str, Analysis]" = field(default_factory=dict)  # by memory tool or plug-in

    # No fields, since they are never stored: only a profile that was just read has them.
    if TYPE_CHECKING:
        timeline: "Timeline | None" = field(default=None, init=False)
        counted: "dict[str, list[Counted]] | None" = field(default=None, init=False)
        recording: "Recording | None" = field(default=None, init=False)
    else:
        timeline = counted = recording = None

    @property
    def is_measured(self) -> bool:
        """The memory tracer alone lists kernels without times or counters."""
        return any(kernel.total_ns is not None or kernel.counted_launches for kernel in self.kernels)


@dataclass(kw_only=True)
class Run(Profile):
    """A profile with the story of how it was made: the contents of run.json."""

    run_id: str
    directory: Path
    kind: str  # profile, run, verify, bench, optimize, analyze or demo
    started_at: str
    status: str = "running"
    exit_code: int | None = None
    error: Failure | None = None
    verdict: str | None = None
    speedup: float | None = None
    bench: "Bench | None" = None
    search: "Search | None" = None
    best: "Best | None" = None
    variants: "list[Variant]" = field(default_factory=list)
    host: str | None = None
    command: str | None = None
    inputs: list[str] = field(default_factory=list)
    artifacts: list[str] = field(default_factory=list)
    steps: list[Json] = field(default_factory=list)
    standby: bool = False  # the program ran in a Python that had been started ahead of time
    sync: Json | None = None
    allocations: list[Json] = field(default_factory=list)  # behind a launcher: each one's node and Slurm job
    droplet: Rented | None = None
    since_last: Json | None = None  # the difference from the last comparable run
    request: Json | None = None
    job: Json | None = None  # how to find it on the target again, until it is collected

    @property
    def reference(self) -> str:
        """What to type for RUN, also where -o chose the root."""
        return self.run_id if self.directory.parent.name == RESULTS_NAME else f'"{self.directory}"'

    def adopt(self, profile: Profile) -> None:
        """Take over a profile, keeping our warnings and what the target itself said of its GPU."""
        kept = {"gpu": self.gpu if self.gpu.name else profile.gpu, "warnings": self.warnings + profile.warnings}
        for entry in fields(Profile):
            setattr(self, entry.name, kept.get(entry.name, getattr(profile, entry.name)))
        self.timeline, self.counted, self.recording = profile.timeline, profile.counted, profile.recording

    def to_json(self) -> Json:
        data = {**asdict(self), "directory": str(self.directory)}
        first = ("run_id", "directory", "status", "exit_code", "error", "verdict", "speedup")
        data = {"format": FORMAT, **{key: data[key] for key in first}, **data}
        return {key: value for key, value in data.items() if key != "error" or value}

    @classmethod
    def from_json(cls, data: Json, directory: Path) -> Self:
        from chisel.analyses import Analysis
        from chisel.contest import Bench
        from chisel.variants import Best, Search, Variant

        def moved(entry: Json) -> Json:
            """The directory may have been, and its variants' files with it."""
            inside = entry["path"] and entry["path"].removeprefix(data["directory"])
            return {**entry, "path": inside and f"{directory}{inside}"}

        nested = {
            "search": data.get("search") and build(Search, data["search"]),
            "best": data.get("best") and build(Best, moved(data["best"])),
            "variants": [build(Variant, moved(variant)) for variant in data.get("variants", [])],
            "bench": data.get("bench") and Bench.from_json(data["bench"]),
            "directory": directory,
            "gpu": Gpu.from_json(data.get("gpu")),
            "kernels": [Kernel.from_json(kernel) for kernel in data.get("kernels", [])],
            "copies": [build(Copies, copies) for copies in data.get("copies", [])],
            "findings": [Finding.from_json(finding) for finding in data.get("findings", [])],
            "steady": data.get("steady") and build(Steady, data["steady"]),
            "ranges": [build(Range, entry) for entry in data.get("ranges", [])],
            "operators": [build(Operator, entry) for entry in data.get("operators", [])],
            "analyses": {name: Analysis.from_json(found) for name, found in data.get("analyses", {}).items()},
            "droplet": data.get("droplet") and build(Rented, data["droplet"]),
            "error": data.get("error") and build(Failure, data["error"]),
        }
        return build(cls, {**data, **nested})
