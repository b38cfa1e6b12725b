"""Causes by which a kernel keeps a unit busy with work that it does not need."""

from collections.abc import Iterator

from chisel.analysis.kernel.launch_counters import CandidateFinding, LaunchCounters
from chisel.model.units import percent, size

COALESCE = (
    "Have neighbouring threads (threadIdx.x) touch neighbouring addresses: swap the indices, "
    "or keep each field in an array of its own. For a transpose, turn a tile in shared memory."
)
_MATMUL_FLOPS_PER_BYTE = 16
_TENSOR_SPEED_UP = 7  # TF32 over FP32 on the data-centre GPUs; half precision gains more


def suspicions(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    for rule in (
        _uncoalesced,
        _bank_conflicts,
        _local_memory,
        _divergence,
        _atomics,
        _double_precision,
        _no_tensor_cores,
    ):
        yield from rule(kernel)


def _uncoalesced(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    kinds = [kind for kind in ("load", "store") if f"{kind}_efficiency_pct" in kernel]
    all_sectors = kernel["load_sectors"] + kernel["store_sectors"] + kernel["local_sectors"] + kernel["wavefronts"]
    if not kinds and kernel["ideal_bytes"] < 0.75 * kernel["moved_bytes"] and kernel.memory_matters:
        used = kernel["ideal_bytes"] / kernel["moved_bytes"]
        evidence = (
            f"Global accesses move {1 / max(used, 1 / 32):.1f}x what is needed. "
            "They may be stores: only ncu's source page tells."
        )
        yield CandidateFinding(
            "uncoalesced_loads", kernel.bounded(1 - used, kernel.needed_dram, kernel.arithmetic), evidence, COALESCE
        )
    for kind in kinds if kernel.memory_matters else ():
        used = kernel.share(f"{kind}_efficiency")
        if used > 0.75:
            continue
        if kernel[f"{kind}_sectors"]:
            wasted = (1 - used) * kernel[f"{kind}_sectors"] / all_sectors
        else:  # how they compare is not known; nearly every kernel loads more than it stores
            wasted = (1 - used) * (0.5 if kind == "store" and kernel["load_efficiency_pct"] else 1)
            wasted *= not (kind == "store" and 0 < kernel["load_efficiency_pct"] <= 75)
        evidence = (
            f"Global {kind}s use {32 * used:.1f} of each sector's 32 bytes, "
            f"so they move {1 / max(used, 1 / 32):.1f}x what is needed."
        )
        if kernel[f"{kind}_sectors"]:
            evidence += f" The excess is {percent(wasted)} of the kernel's memory transactions."
        # A store to part of a sector costs more than its share, so the bound is the time that the useful work needs.
        bound = kernel.bounded(1 if wasted >= 0.5 else wasted, kernel.needed_dram, kernel.arithmetic)
        yield CandidateFinding(f"uncoalesced_{kind}s", bound, evidence, COALESCE)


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
    advice = (
        "Pad each row by one element ([32][33]), or swizzle the column with the row, "
        "so that a warp's lanes fall into different banks."
    )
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
    evidence += f", {percent(of_traffic)} of its memory transactions" * bool(others)
    evidence += f" ({kernel.shape.registers} registers a thread)." if kernel.shape.registers else "."
    time = of_traffic if kernel.memory_matters else of_instructions
    # Its address arithmetic goes too, so only the floating-point work is sure to stay.
    yield CandidateFinding(
        "local_memory",
        kernel.bounded(time, kernel.needed_dram, kernel.share("fma", "tensor", "fp64")),
        evidence,
        advice,
    )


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


def _atomics(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    advice = (
        "Combine first, within the warp or the block, and add once for all; "
        "or keep several copies of the counters and sum them at the end."
    )
    busiest, mean = kernel.share("atomic"), kernel.share("mean_atomic")
    if busiest >= 0.2 and busiest >= 4 * mean:
        evidence = (
            "Atomics queue on a few addresses: the busiest L2 slice has "
            f"{busiest / max(mean, 0.001):.0f}x the mean load of them."
        )
        yield CandidateFinding(
            "atomic_contention",
            kernel.bounded(1 - mean / busiest, kernel.share("dram"), kernel.arithmetic),
            evidence,
            advice,
        )
        return
    repeats = kernel["shared_atomic_retries"] + kernel["atomic_wavefronts"]
    first_tries = kernel["shared_atomics"] - kernel["shared_atomic_retries"]
    if (
        first_tries > 0
        and repeats >= 2 * first_tries
        and kernel.share("stall_shared") + kernel.share("stall_queue") >= 0.3
    ):
        evidence = (
            f"A warp's atomic on shared memory takes {1 + repeats / first_tries:.1f} turns, "
            "because its lanes hit the same addresses."
        )
        yield CandidateFinding(
            "atomic_contention",
            kernel.bounded(repeats / (repeats + first_tries), kernel.share("dram")),
            evidence,
            advice,
        )


def _double_precision(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    """Float data that is computed in double. A kernel on double data is left alone, unless the GPU is poor at it."""
    if "conversions" in kernel:
        # The maths library loads its tables as doubles, so what is stored says more than what is loaded.
        is_narrow = not kernel["wide_loads"] or (kernel["stores"] > 0 and not kernel["wide_stores"])
        on_floats = is_narrow or kernel["conversions"] >= 0.05 * kernel["fp64_instructions"]
        is_accident = kernel["conversions"] > 0 and on_floats
    else:
        is_accident = kernel.share("special") >= 0.02 or kernel["flops_fp32"] > 0.02 * kernel["flops_fp64"]
    if not (kernel["flops_fp64"] or kernel.share("fp64") >= 0.02) or not (is_accident or kernel["fp64_ratio"] >= 16):
        return
    converting = kernel.share("special") * is_accident
    evidence = f"The FP64 units are {percent(kernel.share('fp64'))} busy"
    evidence += (
        f", and the unit that converts between float and double {percent(converting)}." if converting >= 0.1 else "."
    )
    evidence += f" This GPU runs FP32 {kernel['fp64_ratio']:.0f}x as fast." * bool(kernel["fp64_ratio"])
    advice = (
        "Write constants with an f (0.5f), and call sinf, expf and powf: "
        "one double constant makes the whole expression double."
    )
    if not is_accident:
        advice = "Use float if its precision will do, or a GPU with fast FP64."
    time = max(kernel.share("fp64"), converting)
    if time >= 0.3:
        yield CandidateFinding("double_precision", kernel.bounded(time, kernel.share("dram")), evidence, advice)


def _no_tensor_cores(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    """A matrix product is nearly all multiply-adds, on operands that are loaded and used many times over."""
    fused, others = (kernel[f"{kind}_fp32"] + kernel[f"{kind}_fp16"] for kind in ("fused", "unfused"))
    flops = kernel["flops_fp32"] + kernel["flops_fp16"]
    uses_them = kernel.share("tensor") >= 0.05 or any(
        name.startswith("flops_tensor") and kernel[name] for name in kernel.counters
    )
    loads = 32 * kernel["load_instructions"]
    is_product = fused >= 9 * others and loads >= max(fused / 32, kernel["dram_bytes"]) and flops >= 1e7
    if (
        uses_them
        or not is_product
        or "dram_bytes" not in kernel
        or flops < _MATMUL_FLOPS_PER_BYTE * kernel["dram_bytes"]
    ):
        return
    is_half = kernel["flops_fp16"] > kernel["flops_fp32"]
    if kernel.share("fma") >= 0.6 and not is_half:
        return  # as good as FP32 gets: going on costs precision, which is the user's choice
    evidence = (
        f"It looks like a matrix product ({flops / max(1, kernel['dram_bytes']):,.0f} FLOPs a byte, "
        "nearly all multiply-adds), and the tensor cores are idle."
    )
    advice = (
        "Use cuBLAS, wmma, CUTLASS or tl.dot, with half or bfloat16 inputs, or TF32 for floats. "
        "Without them, compute a tile of results in each thread's registers."
    )
    yield CandidateFinding(
        "tensor_cores_unused",
        kernel.bounded(1, kernel.share("dram"), kernel.share("fma") / _TENSOR_SPEED_UP),
        evidence,
        advice,
    )
