"""Launches with too few blocks or warps to fill the GPU."""

import math
from collections.abc import Iterator

from chisel.analysis.causes.base import CandidateFinding, KernelCause
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.source_lines import launch_line
from chisel.model.units import amount, duration, percent, size


def _grid(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    blocks, count, waves = kernel.blocks, round(kernel["multiprocessors"]), kernel["waves"]
    if not (blocks and count) or kernel.share("tensor") >= 0.7:
        return
    active = kernel.share("multiprocessors_active") if "multiprocessors_active_pct" in kernel else None
    advice = (
        "Launch more blocks: less work for each thread, smaller blocks, a split of the longest dimension, or a batch."
    )
    if kernel.is_from_library:
        advice = "The problem is too small for this GPU. Batch several into one call, or make it larger."
    if kernel.overhead > 0.4:
        advice = (
            f"At {duration(kernel['duration_ns'])} it is mostly launch cost. Fuse it with its neighbours, or batch it."
        )
    if kernel.is_one_of_many and not kernel.is_from_library:
        advice = (
            "The program launches it many times. If those launches are independent, merge them into one grid. If each "
            "needs the one before, more blocks cannot help: run several problems at once, use smaller tiles, or do "
            "all steps in one cooperative kernel or CUDA graph."
        )
    if blocks < 0.9 * count:
        evidence = (
            f"{amount(blocks, 'block')} for {count} multiprocessors: {percent(1 - blocks / count)} of them get no work."
        )
        yield CandidateFinding(
            "small_grid", kernel.headroom(1 - blocks / count * min(1.0, 2 * waves or 1)), evidence, advice
        )
    elif active is not None and blocks > count and waves < 6 and 1 - active - kernel.overhead >= 0.15:
        evidence = (
            f"Multiprocessors have work for only {percent(active)} of the time: "
            f"the last of its {blocks:,} blocks run alone"
        )
        evidence += f" ({waves:.2f} waves)." if waves else "."
        yield CandidateFinding(
            "tail_wave", kernel.headroom(1 - active - kernel.overhead), evidence, _tail_advice(kernel)
        )
    elif 0 < waves < 0.4 and kernel.busiest < 0.5:
        evidence = f"Its {blocks:,} blocks fill only {percent(waves)} of the GPU, too few warps to hide latency."
        yield CandidateFinding("small_grid", kernel.headroom(1 - waves), evidence, advice)
    elif 1 < waves < 3 and kernel.busiest < 0.6 and kernel["occupancy_pct"] < 0.8 * kernel["occupancy_limit_pct"]:
        evidence = (
            f"Its {blocks:,} blocks make {waves:.2f} waves, so the last wave "
            f"runs on a GPU that is {percent(waves % 1)} full."
        )
        yield CandidateFinding(
            "tail_wave", kernel.headroom(1 - waves / math.ceil(waves)), evidence, _tail_advice(kernel)
        )


def _tail_advice(kernel: LaunchCounters) -> str:
    return (
        f"Make the grid a multiple of the {kernel['multiprocessors']:.0f} multiprocessors, with a grid-stride loop, "
        "or use many smaller blocks. If some blocks have more work than others, split those."
    )


def _low_occupancy(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    achieved, limit = kernel.share("occupancy"), kernel.share("occupancy_limit")
    if kernel.is_from_library:
        return  # it was tuned that way
    name = "occupancy_pct" if "occupancy_pct" in kernel else "occupancy_limit_pct"
    # Blocks of one warp use up the block slots at half the warps, and larger ones cost nothing.
    is_one_warp = 0 < (kernel.threads or 0) <= 32
    is_capped_by_slots = is_one_warp and 0 < limit <= 0.5 and kernel.share("stall_memory") >= 0.5
    if name not in kernel or kernel[name] > (50 if is_capped_by_slots else 40):
        return
    if 0 < kernel["waves"] < 0.9 or kernel.busiest >= 0.6:
        return
    if kernel.blocks and kernel.blocks < 4 * kernel["multiprocessors"] and "waves" not in kernel:
        return  # the grid is too small to tell
    limits = {
        kind: kernel[f"blocks_by_{kind}"] for kind in ("slots", "registers", "shared") if f"blocks_by_{kind}" in kernel
    }
    limiter = min(limits, key=limits.__getitem__, default=None) if limit <= 0.5 else None
    reason, advice = {
        "shared": (
            f"{size(kernel.shape.shared_bytes)} of shared memory a block",
            "Use less shared memory in a block, or give a block more threads.",
        ),
        "registers": (
            f"{kernel.shape.registers} registers a thread",
            "Use fewer registers: smaller tiles, less unrolling, or __launch_bounds__.",
        ),
        "slots": (f"blocks of only {kernel.threads} threads", "Use blocks of 128 to 512 threads."),
        None: ("", "Use blocks of 128 to 512 threads with even work, and fewer registers and less shared memory."),
    }[limiter]
    evidence = f"Occupancy is {percent(achieved or limit)}" + (
        f", capped at {percent(limit)} by {reason}" if reason else ""
    )
    evidence += f". No unit is more than {percent(kernel.busiest)} busy."
    yield CandidateFinding("low_occupancy", kernel.headroom(1 - (achieved or limit)), evidence, advice)


CAUSES = (
    KernelCause("small_grid", "Small grid", _grid, launch_line),
    KernelCause("tail_wave", "Tail wave", _grid, launch_line, symptom_of=("atomic_contention",)),
    KernelCause(
        "low_occupancy",
        "Low occupancy",
        _low_occupancy,
        launch_line,
        symptom_of=("small_grid", "tail_wave", "atomic_contention"),
        needs_idle_units=True,
    ),
)
