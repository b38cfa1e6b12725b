"""One launch's counters, with the questions that every rule of the diagnosis asks of them."""

import math
import re
from dataclasses import dataclass

from chisel.model.timeline import Shape
from chisel_agent.pick_kernels import LIBRARY

ATTAINABLE = 0.92  # no unit sustains more of its peak
SATURATED_CACHE = 0.75
_MATMUL_FLOPS_PER_BYTE = 16
_LAUNCH_NS = 2500  # what an empty kernel takes under the counters


@dataclass(frozen=True)
class LaunchCounters:
    counters: dict[str, float]
    shape: Shape
    vendor: str | None = None
    name: str = ""
    is_one_of_many: bool = False  # the program launches it again and again, each time on a small part of the problem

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
        """Whether its code and its launch are not the user's to change."""
        return bool(LIBRARY.search(self.name))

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
    def floating_point_share(self) -> float | None:
        """The share of its instructions that are floating-point arithmetic, if its FLOPs were counted."""
        if "flops_fp32" not in self or not self["instructions"]:
            return None
        threads = sum(self[f"{kind}_fp{bits}"] for kind in ("fused", "unfused") for bits in (16, 32, 64))
        return min(1.0, threads / (self["lanes"] or 32) / self["instructions"])

    @property
    def has_tensor_flops(self) -> bool:
        return any(self[name] for name in self.counters if "flops_tensor" in name)

    @property
    def uses_tensor_cores(self) -> bool:
        return self.share("tensor") >= 0.05 or self.has_tensor_flops

    @property
    def global_bytes(self) -> float:
        """What its global loads ask of the caches, without the waste of uncoalesced ones."""
        return 32 * self["ideal_load_sectors"]

    @property
    def loaded_bytes(self) -> float:
        """The least that its threads load, from shared memory too. A load that is not known to be wide counts as 4."""
        return max(4 * 32 * self["load_instructions"], self.global_bytes)

    @property
    def is_bound_by_l2(self) -> bool:
        """Shared memory's traffic then costs nothing more, since it never reaches L2."""
        return self.share("l2") >= max(SATURATED_CACHE, self.share("l1"))

    @property
    def feeds_tensor_cores_from_global(self) -> bool:
        """A fragment's rows are shorter than a cache line, so only a tile in shared memory makes such loads whole."""
        uses_shared_memory = self["wavefronts"] or self.shape.shared_bytes
        return self.has_tensor_flops and self.global_bytes > 0 and not uses_shared_memory

    @property
    def is_matrix_product(self) -> bool:
        """That is nearly all multiply-adds, on operands that are loaded and used many times over."""
        fused, others = (self[f"{kind}_fp32"] + self[f"{kind}_fp16"] for kind in ("fused", "unfused"))
        flops, loads = self["flops_fp32"] + self["flops_fp16"], self.loaded_bytes / 4
        is_reused = "dram_bytes" in self and flops >= max(1e7, _MATMUL_FLOPS_PER_BYTE * self["dram_bytes"])
        return is_reused and fused >= 9 * others and loads >= max(fused / 32, self["dram_bytes"])

    @property
    def is_matrix_product_of_halves(self) -> bool:
        """Tensor cores then cost no precision."""
        has_halves = (
            self["half_loads"] or self["flops_fp16"] > self["flops_fp32"] or re.search("half|bfloat16", self.name)
        )
        return self.is_matrix_product and bool(has_halves)

    @property
    def is_transpose(self) -> bool:
        return "transpos" in self.name.lower() or (self.floating_point_share == 0 and self.share("dram") >= 0.05)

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
