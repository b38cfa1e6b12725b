"""Kernels that keep a unit busy with work that better code would not do."""

import re
from collections.abc import Iterator

from chisel.analysis.causes.base import CandidateFinding, KernelCause
from chisel.analysis.kernel import sass
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.source_lines import by_instruction
from chisel.model.units import percent, size

_BUSY = 0.6
_SATURATED_CACHE = 0.75
_FETCHED_AGAIN = 4  # times the bytes that come from DRAM
_LOADS_WITH_A_TILE = 0.25  # for each multiply-add, with 8 x 8 results in a thread's registers
_WASTE = ("uncoalesced_loads", "uncoalesced_stores", "bank_conflicts", "local_memory", "atomic_contention")


def _instruction_overhead(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    """A hash also runs on integers alone. So this needs a kernel that mainly moves data, or one that idles lanes."""
    issue, lanes = kernel.share("issue"), kernel.share("active_lanes")
    useful = kernel.floating_point_share
    if issue < _BUSY or kernel.share("fma", "fp64") >= _BUSY * issue or kernel.share("tensor") >= 0.3:
        return
    if (useful or 0) >= 0.25 or not (0 < lanes < 0.85 or (useful is not None and kernel.share("dram") >= 0.1)):
        return
    evidence = f"Its issue slots are {percent(issue)} busy, but DRAM only {percent(kernel.share('dram'))}."
    if useful is not None:
        evidence += f" Only {percent(useful)} of its instructions are floating-point arithmetic."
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


def _low_reuse(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    cache, load = max((("L2", kernel.share("l2")), ("L1", kernel.share("l1"))), key=lambda pair: pair[1])
    loads = 32 * kernel["load_instructions"]
    if load < _SATURATED_CACHE or kernel.share("dram") >= 0.4 or kernel.uses_tensor_cores or not loads:
        return
    if (
        4 * loads < _FETCHED_AGAIN * kernel["dram_bytes"]
        or "dram_bytes" not in kernel
        or kernel.is_matrix_product_of_halves
    ):
        return
    through = "L1 and shared memory are" if cache == "L1" else "L2 is"
    evidence = f"{through} {percent(load)} busy, and DRAM only {percent(kernel.share('dram'))}. "
    if kernel.is_matrix_product:
        each = loads / kernel["fused_fp32"]
        evidence += (
            f"It makes {each:.1f} loads for each multiply-add, where a tile in registers needs {_LOADS_WITH_A_TILE}."
        )
        advice = "Compute a tile of results in each thread, such as 8 x 8, so that each loaded value is used 8 times."
        if not kernel["wavefronts"]:
            advice = f"Stage tiles of both inputs in shared memory. Then c{advice[1:]}"
    else:
        evidence += (
            f"Its threads load at least {size(4 * loads)}, of which {size(kernel['dram_bytes'])} come from DRAM."
        )
        advice = (
            "Compute several neighbouring results in each thread, and keep the values that they share in registers."
        )
    yield CandidateFinding("low_reuse", kernel.bounded(1, kernel.share("dram"), kernel.share("fma")), evidence, advice)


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
