"""Warps whose lanes are not all active."""

from collections.abc import Iterator

from chisel.analysis.causes.base import CandidateFinding, KernelCause
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.source_lines import by_instruction
from chisel.model.units import percent


def _divergence(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    active, width = kernel.share("active_lanes"), 64 if kernel.vendor == "amd" else 32
    if "active_lanes_pct" not in kernel or active > 0.7:
        return
    waiting = kernel.share("stall_memory") + kernel.share("stall_barrier") + kernel.share("stall_queue")
    executing = (
        max(kernel.arithmetic, 1 - waiting)
        if "stall_memory_pct" in kernel or not kernel.has_throughput
        else kernel.arithmetic
    )
    evidence = f"On average {width * active:.1f} of a warp's {width} lanes are active."
    if kernel.arithmetic >= 0.6:
        evidence += f" Its {percent(kernel.arithmetic)} compute throughput is largely idle lanes."
    advice = (
        "Give a warp's threads the same path and trip count: branch on the warp's index, "
        "sort or compact the work, or use a select."
    )
    if kernel.threads and kernel.threads < width:
        advice = f"A block of {kernel.threads} threads cannot fill a warp. Use a multiple of {width}."
    yield CandidateFinding(
        "divergence", kernel.bounded((1 - active) * executing, kernel.share("dram")), evidence, advice
    )


CAUSES = (
    KernelCause(
        "divergence",
        "Divergence",
        _divergence,
        by_instruction(lambda item: 32 * item.executed - item.threads),
        symptom_of=("atomic_contention", "barrier_wait"),
    ),
)
