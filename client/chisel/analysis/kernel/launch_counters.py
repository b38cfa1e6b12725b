"""One launch's counters, with the questions that every rule of the diagnosis asks of them."""

import math
import re
from dataclasses import dataclass

from chisel.model.timeline import Shape

ATTAINABLE = 0.92  # no unit sustains more of its peak
_LIBRARY = re.compile(r"nvjet|xmma|cublas|cudnn|cutlass::Kernel|^Cijk_|^(ampere|turing|volta)_")
_LAUNCH_NS = 2500  # what an empty kernel takes under the counters


@dataclass(frozen=True)
class LaunchCounters:
    counters: dict[str, float]
    shape: Shape
    vendor: str | None = None
    name: str = ""

    def __contains__(self, name: str) -> bool:
        return name in self.counters

    def __getitem__(self, name: str) -> float:
        """Returns 0 for a counter that was not measured, which triggers no finding."""
        return self.counters.get(name, 0.0)

    def share(self, *names: str) -> float:
        """The highest of these percentages, from 0 to 1."""
        return max(self[f"{name}_pct"] for name in names) / 100

    @property
    def is_from_library(self) -> bool:
        """A vendor's matrix product or convolution, whose launch the user cannot change."""
        return bool(_LIBRARY.search(self.name))

    @property
    def blocks(self) -> int | None:
        return math.prod(self.shape.grid) if self.shape.grid else None

    @property
    def threads(self) -> int | None:
        return math.prod(self.shape.block) if self.shape.block else None

    @property
    def arithmetic(self) -> float:
        """How busy the busiest math unit is. ncu's compute throughput also counts issuing loads."""
        names = [name for name in ("issue", "fma", "fp64", "special", "tensor") if f"{name}_pct" in self]
        return self.share(*names) if names else self.share("compute")

    @property
    def busiest(self) -> float:
        return max(self.arithmetic, self.share("dram", "l1", "l2", "memory"))

    @property
    def has_throughput(self) -> bool:
        return any(f"{name}_pct" in self for name in ("compute", "memory", "dram", "issue"))

    @property
    def needed_dram(self) -> float:
        """DRAM's load, counting only the bytes that the program asked for."""
        if self["ideal_bytes"] and self["dram_bytes"]:
            return self.share("dram") * min(1.0, self["ideal_bytes"] / self["dram_bytes"])
        efficiencies = [self[name] for name in ("load_efficiency_pct", "store_efficiency_pct") if name in self]
        return self.share("dram") * min(efficiencies, default=100) / 100

    @property
    def memory_matters(self) -> bool:
        """Whether memory may be the limit. This is assumed if no throughput was measured."""
        stalled = self.share("stall_memory") + self.share("stall_queue") + self.share("stall_shared")
        return self.share("dram", "l1", "l2", "memory") >= 0.5 or stalled >= 0.4 or not self.has_throughput

    @property
    def overhead(self) -> float:
        return min(1.0, _LAUNCH_NS / self["duration_ns"]) if self["duration_ns"] else 0.0

    def headroom(self, share: float) -> float:
        """Bounds what filling idle units could save, by the arithmetic and the DRAM traffic that stay."""
        return self.bounded(share, self.arithmetic, self.share("dram"))

    def bounded(self, share: float, *remaining: float) -> float:
        """Limits a possible saving by the time that the remaining, useful work takes."""
        return max(0.0, min(share, 0.99, 1 - max((self.overhead, *(load / ATTAINABLE for load in remaining)))))
