"""Warps that wait at a barrier or for memory. Both are usually symptoms of another cause."""

from collections.abc import Iterator

from chisel.analysis.causes.base import CandidateFinding, KernelCause
from chisel.analysis.kernel import sass
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.source_lines import by_stall
from chisel.model.units import percent

_TRAFFIC = ("uncoalesced_loads", "uncoalesced_stores", "local_memory", "atomic_contention")
_SATURATED_L2 = 0.78  # more loads in flight would only queue there
_GRID = ("small_grid", "tail_wave", "low_occupancy")


def _barrier(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    if (waiting := kernel.share("stall_barrier")) >= 0.25:
        evidence = f"Warps spend {percent(waiting)} of their time waiting at a barrier for the rest of their block."
        advice = "Spread the work before the barrier over all warps, reduce with warp shuffles, or use smaller blocks."
        yield CandidateFinding("barrier_wait", kernel.headroom(waiting), evidence, advice)


def _latency(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    waiting = kernel.share("stall_memory")
    if waiting >= 0.4 and kernel.share("l2") < _SATURATED_L2:
        evidence = f"Warps wait for memory {percent(waiting)} of the time"
        evidence += f", yet DRAM is only {percent(kernel.share('dram'))} busy." if "dram_pct" in kernel else "."
        advice = (
            "Have more bytes in flight for each thread: 16-byte loads, "
            "several independent loads before the first use, no pointer chains."
        )
        yield CandidateFinding("memory_latency", kernel.headroom(waiting), evidence, advice)


CAUSES = (
    KernelCause(
        "barrier_wait",
        "Barrier wait",
        _barrier,
        by_stall("barrier", sass.awaited_barrier),
        symptom_of=(*_TRAFFIC, "bank_conflicts", "double_precision", "instruction_overhead"),
        needs_idle_units=True,
    ),
    KernelCause(
        "memory_latency",
        "Memory latency",
        _latency,
        by_stall("long_sb", sass.awaited_load),
        symptom_of=(
            *_TRAFFIC,
            *_GRID,
            "barrier_wait",
            "divergence",
            "tensor_cores_unused",
            "low_reuse",
            "instruction_overhead",
        ),
        needs_idle_units=True,
    ),
)
