"""Where one GPU's time went in the steady state. gaps.py measures it, and the causes of a timeline read it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from chisel.model.profile import Steady
from chisel.model.timeline import Timeline


@dataclass
class Blame:
    """The idle time that is attributed to one cause."""

    time_ns: int = 0
    gaps: int = 0
    names: Counter[str] = field(default_factory=Counter)  # of API calls, or of the kernels that came next


@dataclass
class GpuTime:
    timeline: Timeline
    has_loop: bool
    has_calls: bool
    launches: int
    typical_ns: int
    copied_bytes: int  # in the whole trace, and of large copies only
    copying_ns: int
    collective_ns: int
    device: int | None  # if there are several
    blames: dict[str, Blame] = field(default_factory=lambda: defaultdict(Blame))
    steady: Steady = field(init=False)

    @property
    def whole_ns(self) -> int:
        return self.steady.busy_ns + self.steady.idle_ns

    def add(self, cause: str, more: Blame) -> None:
        if more.time_ns > 0:
            self.blames[cause].time_ns += more.time_ns
            self.blames[cause].gaps += more.gaps
            self.blames[cause].names.update(more.names)
