"""What a profile is made of. Units are in the names, and None means "not measured"."""

from dataclasses import dataclass, field
from typing import Self

from chisel.model import validate
from chisel.model.codec import Json

Dimensions = tuple[int, int, int]
HEALTHY = ("at_memory_roof", "at_compute_roof", "gpu_busy")  # the causes that are no fault


@dataclass(frozen=True)
class Source:
    file: str
    line: int
    text: str | None = None
    module: str | None = None  # the innermost forward method, such as Attention.forward
    library: str | None = None  # the file and line within a library that this line called


@dataclass(frozen=True, kw_only=True)
class PythonLine(Source):
    """What one line does in a step, or in the whole trace if the program has no step."""

    gpu_ns: int  # of the kernels and copies that it launches, outside the backward pass
    backward_gpu_ns: int  # of those that compute its gradients
    idle_ns: int  # for which the GPU is idle while the host is on it
    launches: float
    syncs: float

    @property
    def cost_ns(self) -> int:
        return self.gpu_ns + self.backward_gpu_ns + self.idle_ns


@dataclass(frozen=True)
class ModuleTime:
    """Every module of one class at one place in the model's tree, with all that it calls."""

    path: list[str]  # classes, from the outermost in
    gpu_ns: int
    backward_gpu_ns: int
    launches: float


@dataclass(frozen=True)
class Finding:
    cause: str
    evidence: str
    advice: str
    saving_ns: int | None = None
    source: Source | None = None
    rank: int | None = None  # in a job with several, the one that it is about

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return validate.record(data, cls)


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
    """Every launch of one full name. The shape is that of its first configuration."""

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
    counters: dict[str, float] = field(default_factory=dict)  # of the diagnosed launch; see counter_names.py
    roofline: Roofline | None = None
    lines: list[Line] = field(default_factory=list)
    step_launches: float | None = None  # in one step of the loop
    step_ns: int | None = None
    is_sweep: bool = False  # its configurations solve one problem, and the first is the fastest
    operator: str | None = None  # with its shapes, that launches most of a library's kernel
    launched_from: list[Source] = field(default_factory=list)  # the Python lines that have most of its time

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return validate.record(data, cls)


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
    flops_per_s: float | None = None  # of a matrix product whose shapes are known
    share_of_peak_pct: float | None = None  # for its inputs' type
