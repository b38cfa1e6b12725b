"""A program's repeated step, and each rank's share of a job on several GPUs. None means "not measured"."""

from dataclasses import dataclass, field

LITTLE_IDLE = 0.08  # where the GPU idles for less of a traced step, that step is as good as an untraced one


@dataclass(frozen=True)
class Part:
    """A phase of a step, or a category of kernels, with its time in one step."""

    name: str
    time_ns: int


@dataclass(frozen=True, kw_only=True)
class Loop:
    """The repeated step. Times and counts are means for one step."""

    steps: int  # those that were measured
    warm_up_steps: int
    other_steps: int = 0  # left out after the warm-up, for a one-off pause or for other work such as an evaluation
    found_by: str  # ranges, optimizer, period or module
    is_of_a_model: bool  # a loop over one or two kernels may be a benchmark's, and not the program's unit of work
    step_ns: int
    untraced_step_ns: int | None = None  # measured only where the GPU waits, since tracing adds little otherwise
    q1_ns: int
    q3_ns: int
    kernel_ns: int
    launches: float
    syncs: float | None = None
    phases: list[Part] = field(default_factory=list)  # they add up to step_ns
    categories: list[Part] = field(default_factory=list)  # they add up to kernel_ns

    @property
    def true_step_ns(self) -> int:
        """The best figure that there is for the step."""
        return self.untraced_step_ns or self.step_ns


@dataclass(frozen=True)
class Breakdown:
    """A stretch of one GPU's time. All but overlapped_communication_ns add up to span_ns."""

    span_ns: int
    compute_ns: int  # while any kernel ran that is not a collective
    overlapped_communication_ns: int  # the part of that in which a collective ran too
    exposed_communication_ns: int  # while a collective ran, and no other kernel
    copy_ns: int  # while only copies ran
    idle_ns: int


@dataclass(frozen=True, kw_only=True)
class Rank(Breakdown):
    """One GPU of a job, from its first work to its last."""

    rank: int
    host: str | None
    device: int
    busy_ns: int
    step: Breakdown | None = None  # the same for one step


@dataclass(frozen=True)
class Collective:
    """Every collective of one kind on the diagnosed rank, in the steady state. Its time includes waiting for others."""

    name: str
    count: int
    total_ns: int
    exposed_ns: int
    total_bytes: int | None  # of each call's larger buffer, as nccl-tests counts them
    bytes_per_s: float | None
