"""Kernels that keep a unit busy with work that better code would not do."""

import re
from collections.abc import Iterator

from chisel.analysis.causes.base import CandidateFinding, KernelCause
from chisel.analysis.kernel import sass
from chisel.analysis.kernel.launch_counters import SATURATED_CACHE, LaunchCounters
from chisel.analysis.source_lines import by_instruction
from chisel.model.units import percent, size

_BUSY = 0.6
_FETCHED_AGAIN = 4  # times the bytes that come from DRAM
_LOADS_WITH_A_TILE = 0.25  # for each multiply-add, with 8 x 8 results in a thread's registers
_WASTE = ("uncoalesced_loads", "uncoalesced_stores", "bank_conflicts", "local_memory", "atomic_contention")


def _has_tiny_threads(kernel: LaunchCounters) -> bool:
    """Whether each thread handles one narrow value. The overhead then falls on several units, and saturates none."""
    threads = (kernel.blocks or 0) * (kernel.threads or 0)
    is_busy = kernel.share("issue") >= 0.4 and kernel.share("stall_memory") < 0.4
    # DRAM's bytes also count stores, and the loads through TMA or textures that no instruction's sectors show.
    is_tiny = 0 < kernel.global_bytes <= 2.1 * threads and 0 < kernel["dram_bytes"] <= 4.2 * threads
    could_be_leaner = not kernel.is_from_library and (kernel.floating_point_share or 0) < 0.4
    return is_busy and is_tiny and could_be_leaner and 0.05 <= kernel.share("dram") < 0.3


def _instruction_overhead(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    """A hash also runs on integers alone. So this needs a kernel that mainly moves data, or one that idles lanes."""
    issue, lanes = kernel.share("issue"), kernel.share("active_lanes")
    useful = kernel.floating_point_share
    if kernel.share("fma", "fp64") >= _BUSY * issue or kernel.share("tensor") >= 0.3:
        return
    is_wasteful = (useful or 0) < 0.25 and (0 < lanes < 0.85 or (useful is not None and kernel.share("dram") >= 0.1))
    has_tiny_threads = _has_tiny_threads(kernel)
    if not (has_tiny_threads or (issue >= _BUSY and is_wasteful)):
        return
    evidence = f"Its issue slots are {percent(issue)} busy, but DRAM only {percent(kernel.share('dram'))}."
    if useful is not None:
        evidence += f" Only {percent(useful)} of its instructions are floating-point arithmetic."
    if has_tiny_threads:
        evidence += " A thread moves at most 4 bytes, which is all that its indexing and reducing serve."
    fixes = []
    # An integer division goes through the special-function unit, as a reciprocal and two conversions.
    divides = (
        kernel["divisions"] > 0.01 * kernel["instructions"]
        if "divisions" in kernel
        else kernel.share("special") >= 0.25
    )
    if divides:
        evidence += (
            f" The special-function unit, which integer division needs, is {percent(kernel.share('special'))} busy."
        )
        fixes.append("replace / and % of a variable with shifts and masks, constants or a 2-D grid")
    if 0 < lanes < 0.85:
        evidence += f" On average {32 * (1 - lanes):.0f} of a warp's 32 lanes do nothing."
        fixes.append("give the work to neighbouring threads, so that whole warps drop out")
    fixes.append("let each thread handle several elements, with 16-byte accesses")
    advice = f"Spend fewer instructions on each element: {'; '.join(fixes)}."
    share = kernel.bounded(1, kernel.share("dram"), issue * (useful or 0))
    yield CandidateFinding("instruction_overhead", share, evidence, advice)


def lacks_reuse(kernel: LaunchCounters) -> bool:
    """Whether a cache is saturated by values that are loaded many times over."""
    if kernel.share("l1", "l2") < SATURATED_CACHE or kernel.share("dram") >= 0.4 or "dram_bytes" not in kernel:
        return False
    if kernel.is_matrix_product_of_halves or (kernel.uses_tensor_cores and not kernel.feeds_tensor_cores_from_global):
        return False
    return _through_the_cache(kernel) >= max(1, _FETCHED_AGAIN * kernel["dram_bytes"])


def _through_the_cache(kernel: LaunchCounters) -> float:
    return (kernel.is_bound_by_l2 and kernel.global_bytes) or kernel.loaded_bytes


def _low_reuse(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    if not lacks_reuse(kernel):
        return
    load, loaded = kernel.share("l1", "l2"), _through_the_cache(kernel)
    through = "L2 is" if kernel.is_bound_by_l2 else "L1 and shared memory are"
    evidence = f"{through} {percent(load)} busy, and DRAM only {percent(kernel.share('dram'))}. "
    evidence += f"Its threads load at least {size(loaded)}, of which {size(kernel['dram_bytes'])} come from DRAM."
    advice = "Compute several neighbouring results in each thread, and keep the values that they share in registers."
    if kernel.feeds_tensor_cores_from_global:
        advice = "Let a block's warps share tiles of both inputs in shared memory, and load the fragments from those."
    elif kernel.is_matrix_product:
        each = kernel.loaded_bytes / 4 / kernel["fused_fp32"]
        advice = "Compute a tile of results in each thread, such as 8 x 8, so that each loaded value is used 8 times."
        lacks_a_tile = each > 2 * _LOADS_WITH_A_TILE
        if lacks_a_tile:
            evidence += f" It makes {each:.1f} loads for each multiply-add, "
            evidence += f"where a tile in registers needs {_LOADS_WITH_A_TILE}."
        if not kernel["wavefronts"]:
            staging = "Stage tiles of both inputs in shared memory."
            advice = f"{staging} Then c{advice[1:]}" if lacks_a_tile else staging
    share = kernel.bounded(1, kernel.share("dram"), kernel.share("fma", "tensor"))
    yield CandidateFinding("low_reuse", share, evidence, advice)


CAUSES = (
    KernelCause(
        "instruction_overhead",
        "Instruction overhead",
        _instruction_overhead,
        by_instruction(opcodes=re.compile(rf"(?!{sass.ARITHMETIC.pattern})")),
        symptom_of=(*_WASTE, "divergence", "double_precision"),
    ),
    KernelCause(
        "low_reuse",
        "Low reuse",
        _low_reuse,
        by_instruction(opcodes=re.compile(rf"LDS|{sass.LOADS.pattern}")),
        symptom_of=_WASTE,
    ),
)
