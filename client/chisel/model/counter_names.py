"""The vendor-neutral names in Kernel.counters. A counter that was not measured is absent."""

from typing import Literal, NamedTuple


class Meaning(NamedTuple):
    title: str
    unit: Literal["%", "B", "ns", ""]
    better: Literal["higher", "lower"] | None = None


# The keys of peak rates, and with "flops_" in front, of counters.
PRECISIONS = (
    "fp64",
    "fp32",
    "fp16",
    "tensor_fp64",
    "tensor_fp32",
    "tensor_tf32",
    "tensor_fp16",
    "tensor_fp8",
    "tensor_int8",
)

_STALLS = {
    "memory": "waiting for global or local memory",
    "shared": "waiting for shared memory or special functions",
    "queue": "waiting for room in a memory queue",
    "barrier": "waiting at a barrier",
    "math": "waiting for a busy or slow math unit",
}

# All are for one launch.
COUNTERS = {
    "duration_ns": Meaning("time under the counters", "ns", "lower"),
    "compute_pct": Meaning("compute throughput", "%"),
    "memory_pct": Meaning("memory throughput", "%"),
    "dram_pct": Meaning("DRAM throughput", "%"),
    "l2_pct": Meaning("L2 throughput", "%"),
    "l1_pct": Meaning("L1 throughput", "%"),
    "issue_pct": Meaning("issue slots used", "%"),
    "fma_pct": Meaning("FMA units busy", "%"),
    "fp64_pct": Meaning("FP64 units busy", "%"),
    "special_pct": Meaning("special-function units busy", "%"),
    "tensor_pct": Meaning("tensor cores busy", "%", "higher"),
    "atomic_pct": Meaning("busiest atomic unit", "%", "lower"),
    "dram_bytes": Meaning("DRAM traffic", "B", "lower"),
    "l1_hit_pct": Meaning("L1 hit rate", "%", "higher"),
    "l2_hit_pct": Meaning("L2 hit rate", "%", "higher"),
    "load_efficiency_pct": Meaning("useful share of loaded sectors", "%", "higher"),
    "store_efficiency_pct": Meaning("useful share of stored sectors", "%", "higher"),
    "bank_conflict_pct": Meaning("shared-memory cycles lost to bank conflicts", "%", "lower"),
    "local_instructions": Meaning("local-memory accesses (spills)", "", "lower"),
    "scratch_bytes": Meaning("scratch memory a thread", "B", "lower"),
    "instructions": Meaning("warp instructions", "", "lower"),
    "active_lanes_pct": Meaning("active lanes", "%", "higher"),
    "occupancy_pct": Meaning("achieved occupancy", "%", "higher"),
    "occupancy_limit_pct": Meaning("theoretical occupancy", "%", "higher"),
    "multiprocessors": Meaning("multiprocessors", ""),
    "multiprocessors_active_pct": Meaning("time that multiprocessors had work", "%", "higher"),
    "waves": Meaning("waves of blocks", ""),
    **{f"stall_{name}_pct": Meaning(f"warps {title}", "%", "lower") for name, title in _STALLS.items()},
    **{f"flops_{name}": Meaning(f"{name.replace('_', ' ')} operations", "") for name in PRECISIONS},
}
