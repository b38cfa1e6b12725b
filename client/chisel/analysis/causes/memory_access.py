"""Causes in how a kernel accesses global, shared and local memory."""

from collections.abc import Iterator

from chisel.analysis.causes.base import CandidateFinding, KernelCause
from chisel.analysis.causes.wasted_work import lacks_reuse
from chisel.analysis.kernel import sass
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.source_lines import by_instruction
from chisel.model.units import percent, size

_NEIGHBOURS = "Have neighbouring threads (threadIdx.x) touch neighbouring addresses"
COALESCE = f"{_NEIGHBOURS}: swap the indices, or keep each field in an array of its own."


def _coalescing(kernel: LaunchCounters) -> str:
    if kernel.is_matrix_product:
        return (
            f"{_NEIGHBOURS}: let threadIdx.x choose the result's column, not its row. "
            "Then, or if both inputs run along the sum, stage tiles of them in shared memory."
        )
    return f"{COALESCE} For a transpose, turn a tile in shared memory." if kernel.is_transpose else COALESCE


def _uncoalesced(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    if not kernel.memory_matters:
        return
    kinds = [kind for kind in ("load", "store") if f"{kind}_efficiency_pct" in kernel]
    all_sectors = kernel["load_sectors"] + kernel["store_sectors"] + kernel["local_sectors"]
    all_sectors += 0 if kernel.is_bound_by_l2 else kernel["wavefronts"]
    if not kinds and kernel["ideal_bytes"] < 0.75 * kernel["moved_bytes"]:
        used = kernel["ideal_bytes"] / kernel["moved_bytes"]
        evidence = (
            f"Global accesses move {1 / max(used, 1 / 32):.1f}x what is needed. "
            "They may be stores: only ncu's source page tells."
        )
        yield CandidateFinding(
            "uncoalesced_loads",
            kernel.bounded(1 - used, kernel.needed_dram, kernel.arithmetic),
            evidence,
            _coalescing(kernel),
        )
    for kind in kinds:
        used = kernel.share(f"{kind}_efficiency")
        if used > 0.75 or (kind == "load" and kernel.feeds_tensor_cores_from_global and lacks_reuse(kernel)):
            continue
        evidence = (
            f"Global {kind}s use {32 * used:.1f} of each sector's 32 bytes, "
            f"so they move {1 / max(used, 1 / 32):.1f}x what is needed."
        )
        wasted = 1 - used
        if kernel[f"{kind}_sectors"]:
            wasted = wasted * kernel[f"{kind}_sectors"] / all_sectors
            evidence += f" The excess is {percent(wasted)} of the kernel's memory transactions."
        elif kind == "store" and kernel["load_efficiency_pct"]:
            # The stores' share is not known, and nearly every kernel loads more than it stores.
            wasted *= 0.5 if kernel["load_efficiency_pct"] > 75 else 0
        # A store to part of a sector costs more than its share, so the bound is the time that the useful work needs.
        bound = kernel.bounded(1 if wasted >= 0.5 else wasted, kernel.needed_dram, kernel.arithmetic)
        yield CandidateFinding(f"uncoalesced_{kind}s", bound, evidence, _coalescing(kernel))


def _bank_conflicts(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    lost = kernel.share("bank_conflict")
    if lost < 0.25:
        return
    # Shared memory serves one wavefront a cycle on each multiprocessor.
    cycles = kernel["cycles"] * kernel["multiprocessors"]
    time = (
        kernel["excess_wavefronts"] / cycles
        if cycles and kernel["excess_wavefronts"]
        else lost * (kernel.share("l1") or 1)
    )
    evidence = (
        f"Shared-memory accesses take {1 / max(1 - lost, 1 / 64):.1f}x "
        "their ideal cycles, because lanes meet in one bank."
    )
    advice = "Make a warp's lanes fall into different banks: pad each row of the shared array, or swizzle its columns."
    if kernel.is_transpose:
        advice = "Pad each row of the tile by one element, so that a column's elements fall into different banks."
    yield CandidateFinding(
        "bank_conflicts", kernel.bounded(time, kernel.share("dram"), kernel.arithmetic), evidence, advice
    )


def _local_memory(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    advice = (
        "Index private arrays only with constants (unroll the loop), or keep them in shared memory. "
        "If registers spill, keep fewer values alive, or loosen __launch_bounds__ or -maxrregcount."
    )
    if kernel["scratch_bytes"] and "local_instructions" not in kernel:
        evidence = (
            f"Each thread has {size(kernel['scratch_bytes'])} of scratch memory, "
            "for spills or arrays. Its traffic was not measured."
        )
        yield CandidateFinding("local_memory", kernel.bounded(1, kernel.arithmetic), evidence, advice)
    of_instructions = kernel["local_instructions"] / kernel["instructions"] if kernel["instructions"] else 0
    if "local_instructions" not in kernel and kernel["instructions"]:
        of_instructions = (
            kernel["local_sectors"] / 4 / kernel["instructions"]
        )  # four sectors hold a float for each lane
    if of_instructions < 0.01:
        return
    sectors = kernel["local_sectors"] or 4 * kernel["local_instructions"]
    others = (kernel["load_sectors"] + kernel["store_sectors"] or kernel["moved_bytes"] / 32) + kernel["wavefronts"]
    of_traffic = sectors / (sectors + others)
    evidence = f"{percent(of_instructions)} of its instructions go to local memory"
    if others:
        evidence += f", {percent(of_traffic)} of its memory transactions"
    evidence += f" ({kernel.shape.registers} registers a thread)." if kernel.shape.registers else "."
    time = of_traffic if kernel.memory_matters else of_instructions
    # A fix also removes the address arithmetic, so only the floating-point work is sure to stay.
    yield CandidateFinding(
        "local_memory",
        kernel.bounded(time, kernel.needed_dram, kernel.share("fma", "tensor", "fp64")),
        evidence,
        advice,
    )


CAUSES = (
    KernelCause(
        "uncoalesced_loads",
        "Uncoalesced loads",
        _uncoalesced,
        by_instruction(lambda item: item.sectors - item.ideal_sectors, sass.LOADS),
    ),
    KernelCause(
        "uncoalesced_stores",
        "Uncoalesced stores",
        _uncoalesced,
        by_instruction(lambda item: item.sectors - item.ideal_sectors, sass.STORES),
    ),
    KernelCause(
        "bank_conflicts",
        "Bank conflicts",
        _bank_conflicts,
        by_instruction(lambda item: item.wavefronts - item.ideal_wavefronts),
    ),
    KernelCause("local_memory", "Local memory", _local_memory, by_instruction(opcodes=sass.LOCAL)),
)
