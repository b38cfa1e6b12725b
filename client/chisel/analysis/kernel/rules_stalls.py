"""Causes by which a kernel leaves the GPU's units idle."""

import math
from collections.abc import Iterator

from chisel.analysis.kernel.launch_counters import CandidateFinding, LaunchCounters
from chisel.model.units import amount, duration, percent, size

_TENSOR_WORK = 0.1  # kernels that feed tensor cores trade occupancy and barriers for large tiles, on purpose


def suspicions(kernel: LaunchCounters, at_roof: bool) -> Iterator[CandidateFinding]:
    if kernel.share("tensor") < 0.7:
        yield from _grid(kernel)
    if not at_roof and kernel.has_throughput and kernel.share("tensor") < _TENSOR_WORK:
        for rule in (_low_occupancy, _barrier, _latency):
            yield from rule(kernel)


def _headroom(kernel: LaunchCounters, share: float) -> float:
    return kernel.bounded(share, kernel.arithmetic, kernel.share("dram"))


def _grid(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    blocks, count, waves = kernel.blocks, round(kernel["multiprocessors"]), kernel["waves"]
    if not (blocks and count):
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
    if blocks < 0.9 * count:
        evidence = (
            f"{amount(blocks, 'block')} for {count} multiprocessors: {percent(1 - blocks / count)} of them get no work."
        )
        yield CandidateFinding(
            "small_grid", _headroom(kernel, 1 - blocks / count * min(1.0, 2 * waves or 1)), evidence, advice
        )
    elif active is not None and blocks > count and waves < 6 and 1 - active - kernel.overhead >= 0.15:
        evidence = (
            f"Multiprocessors have work for only {percent(active)} of the time: "
            f"the last of its {blocks:,} blocks run alone"
        )
        evidence += f" ({waves:.2f} waves)." if waves else "."
        yield CandidateFinding(
            "tail_wave", _headroom(kernel, 1 - active - kernel.overhead), evidence, _tail_advice(kernel)
        )
    elif 0 < waves < 0.4 and kernel.busiest < 0.5:
        evidence = f"Its {blocks:,} blocks fill only {percent(waves)} of the GPU, too few warps to hide latency."
        yield CandidateFinding("small_grid", _headroom(kernel, 1 - waves), evidence, advice)
    elif 1 < waves < 3 and kernel.busiest < 0.6 and kernel["occupancy_pct"] < 0.8 * kernel["occupancy_limit_pct"]:
        evidence = (
            f"Its {blocks:,} blocks make {waves:.2f} waves, so the last wave "
            f"runs on a GPU that is {percent(waves % 1)} full."
        )
        yield CandidateFinding(
            "tail_wave", _headroom(kernel, 1 - waves / math.ceil(waves)), evidence, _tail_advice(kernel)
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
    if name not in kernel or kernel[name] > 40 or 0 < kernel["waves"] < 0.9 or kernel.busiest >= 0.6:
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
    evidence = f"Occupancy is {percent(achieved or limit)}" + f", capped at {percent(limit)} by {reason}" * bool(reason)
    evidence += f". No unit is more than {percent(kernel.busiest)} busy."
    yield CandidateFinding("low_occupancy", _headroom(kernel, 1 - (achieved or limit)), evidence, advice)


def _barrier(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    if (waiting := kernel.share("stall_barrier")) >= 0.25:
        evidence = f"Warps spend {percent(waiting)} of their time waiting at a barrier for the rest of their block."
        advice = "Spread the work before the barrier over all warps, reduce with warp shuffles, or use smaller blocks."
        yield CandidateFinding("barrier_wait", _headroom(kernel, waiting), evidence, advice)


def _latency(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    waiting = kernel.share("stall_memory")
    if waiting >= 0.4:
        evidence = f"Warps wait for memory {percent(waiting)} of the time"
        evidence += f", yet DRAM is only {percent(kernel.share('dram'))} busy." if "dram_pct" in kernel else "."
        advice = (
            "Have more bytes in flight for each thread: 16-byte loads, "
            "several independent loads before the first use, no pointer chains."
        )
        yield CandidateFinding("memory_latency", _headroom(kernel, waiting), evidence, advice)
