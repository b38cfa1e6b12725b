"""Converts ncu's metrics to the names in model/counter_names.py, from whichever of them a report holds.

A few further names serve only the diagnosis, and are not stored.
"""

import math
from collections.abc import Iterator

from chisel.analysis.kernel import sass
from chisel.model.counters import RawLaunch

_ELAPSED, _ACTIVE = ".avg.pct_of_peak_sustained_elapsed", ".avg.pct_of_peak_sustained_active"
_SECTOR_BYTES = 32

# Each counter's names on the raw page, followed by its name on the details page.
_DIRECT = {
    "compute_pct": ("sm__throughput" + _ELAPSED, "Compute (SM) Throughput [%]"),
    "memory_pct": ("gpu__compute_memory_throughput" + _ELAPSED, "Memory Throughput [%]"),
    "dram_pct": ("gpu__dram_throughput" + _ELAPSED, "dram__throughput" + _ELAPSED, "DRAM Throughput [%]"),
    "l2_pct": ("lts__throughput" + _ELAPSED, "L2 Cache Throughput [%]"),
    "l1_pct": ("l1tex__throughput" + _ELAPSED, "l1tex__throughput" + _ACTIVE, "L1/TEX Cache Throughput [%]"),
    "issue_pct": ("sm__issue_active" + _ELAPSED, "smsp__issue_active" + _ACTIVE, "Issue Slots Busy [%]"),
    "fma_pct": ("sm__pipe_fma_cycles_active" + _ELAPSED, "sm__pipe_fma_cycles_active" + _ACTIVE),
    "fp64_pct": ("sm__pipe_fp64_cycles_active" + _ELAPSED, "sm__pipe_fp64_cycles_active" + _ACTIVE),
    "special_pct": ("sm__inst_executed_pipe_xu" + _ELAPSED, "sm__inst_executed_pipe_xu" + _ACTIVE),
    "tensor_pct": ("sm__pipe_tensor_cycles_active" + _ELAPSED, "sm__pipe_tensor_cycles_active" + _ACTIVE),
    "atomic_pct": ("lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed",),
    "mean_atomic_pct": ("lts__d_atomic_input_cycles_active" + _ELAPSED,),
    "l1_hit_pct": ("l1tex__t_sector_hit_rate.pct", "L1/TEX Hit Rate [%]"),
    "l2_hit_pct": ("lts__t_sector_hit_rate.pct", "L2 Hit Rate [%]"),
    "instructions": ("inst_executed", "smsp__inst_executed.sum", "Executed Instructions [inst]"),
    "occupancy_pct": ("sm__warps_active" + _ACTIVE, "Achieved Occupancy [%]"),
    "occupancy_limit_pct": ("sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy [%]"),
    "multiprocessors": ("launch__sm_count", "device__attribute_multiprocessor_count", "# SMs [SM]"),
    "waves": ("launch__waves_per_multiprocessor", "Waves Per SM"),
    "cycles": ("sm__cycles_elapsed.avg", "gpc__cycles_elapsed.max", "Elapsed Cycles [cycle]"),
    "active_cycles": ("sm__cycles_active.avg", "SM Active Cycles [cycle]"),
    "lanes": ("smsp__thread_inst_executed_pred_on_per_inst_executed.ratio", "Avg. Not Predicated Off Threads Per Warp"),
    "blocks_by_registers": ("launch__occupancy_limit_registers", "Block Limit Registers [block]"),
    "blocks_by_shared": ("launch__occupancy_limit_shared_mem", "Block Limit Shared Mem [block]"),
    "blocks_by_warps": ("launch__occupancy_limit_warps", "Block Limit Warps [block]"),
    "blocks_by_slots": ("launch__occupancy_limit_blocks", "Block Limit SM [block]"),
    "wavefronts": ("memory_l1_wavefronts_shared", "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"),
    "excess_wavefronts": (
        "derived__memory_l1_wavefronts_shared_excessive",
        "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    ),
    "stall_memory_pct": ("stall_memory_pct",),
    "stall_barrier_pct": ("stall_barrier_pct",),
    "has_source_rules": ("Branch Efficiency [%]",),  # with that section, ncu would have mentioned any waste
    "fp64_ratio": ("device__attribute_single_to_double_precision_perf_ratio",),
}
_STALLS = {
    "memory": ("long_scoreboard",),
    "shared": ("short_scoreboard",),
    "queue": ("lg_throttle", "mio_throttle", "tex_throttle", "drain"),
    "barrier": ("barrier",),
    "math": ("math_pipe_throttle", "wait"),
}
_TENSOR_SOURCES = {
    "tensor_fp16": ("fp16", "bf16_dst_fp32"),
    "tensor_tf32": ("tf32_dst_fp32",),
    "tensor_fp8": ("fp8_sparsity_off", "fp8_sparsity_on"),
    "tensor_int8": ("int8",),
    "tensor_fp64": ("fp64",),
}


def neutral_name(metric: str) -> str | None:
    return next((name for name, keys in _DIRECT.items() if metric in keys), None)


def neutral(launch: RawLaunch) -> dict[str, float]:
    values = launch.values
    found = {name: values[key] for name, keys in _DIRECT.items() for key in reversed(keys) if key in values}
    if launch.duration_ns:
        found["duration_ns"] = launch.duration_ns
    for part in (_traffic(values, found), _stalls(values), _accesses(values), _flops(values, found)):
        found.update(part)
    if "thread_inst_executed_true" in values and found.get("instructions"):
        found.setdefault("lanes", values["thread_inst_executed_true"] / found["instructions"])
    counted = sass.totals(launch.instructions) if launch.instructions else {}
    found |= counted | {name: value for name, value in found.items() if name.startswith("flops_tensor")}
    found.update(list(_ratios(found)))
    # Tensor cores did work that we cannot count, so the remaining FLOPs would be mistaken for the total.
    if found.get("tensor_pct", 0) > 5 and not any(found.get(f"flops_{name}") for name in _TENSOR_SOURCES):
        found = {name: value for name, value in found.items() if not name.startswith("flops_")}
    return {name: value for name, value in found.items() if math.isfinite(value) and value >= 0}


def _ratios(found: dict[str, float]) -> Iterator[tuple[str, float]]:
    for name, part, whole in (
        ("multiprocessors_active_pct", "active_cycles", "cycles"),
        ("bank_conflict_pct", "excess_wavefronts", "wavefronts"),
        ("load_efficiency_pct", "ideal_load_sectors", "load_sectors"),
        ("store_efficiency_pct", "ideal_store_sectors", "store_sectors"),
    ):
        if part in found and found.get(whole):
            yield name, min(100.0, 100 * found[part] / found[whole])
    if "lanes" in found:
        yield "active_lanes_pct", 100 * found["lanes"] / 32


def _traffic(values: dict[str, float], found: dict[str, float]) -> Iterator[tuple[str, float]]:
    if "dram__bytes_read.sum" in values and "dram__bytes_write.sum" in values:
        yield "dram_bytes", values["dram__bytes_read.sum"] + values["dram__bytes_write.sum"]
    elif "dram__bytes.sum" in values:
        yield "dram_bytes", values["dram__bytes.sum"]
    elif rate := values.get("dram__bytes.sum.per_second") or values.get("Memory Throughput [byte/s]"):
        yield from [("dram_bytes", rate * found["duration_ns"] / 1e9)] if "duration_ns" in found else []


def _stalls(values: dict[str, float]) -> Iterator[tuple[str, float]]:
    """Returns the stall shares from sampling, or else from the warp state counters."""
    for prefix, suffix in (
        ("smsp__pcsamp_warps_issue_stalled_", ""),
        ("smsp__average_warps_issue_stalled_", "_per_issue_active.ratio"),
    ):
        reasons = {
            name.removeprefix(prefix).removesuffix(suffix): value
            for name, value in values.items()
            if name.startswith(prefix) and name.endswith(suffix) and not name.endswith("_not_issued")
        }
        if len(reasons) >= 10 and (total := sum(reasons.values())):  # a few of them are no whole to take shares of
            for name, own in _STALLS.items():
                yield f"stall_{name}_pct", 100 * sum(reasons.get(reason, 0) for reason in own) / total
            return
    if total := values.get("smsp__average_warp_latency_per_inst_issued.ratio", 0):
        for name, own in _STALLS.items():
            keys = [f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio" for reason in own]
            if all(key in values for key in keys):
                yield f"stall_{name}_pct", min(100, 100 * sum(values[key] for key in keys) / total)


def _accesses(values: dict[str, float]) -> Iterator[tuple[str, float]]:
    for kind, short in (("load", "ld"), ("store", "st")):
        used = values.get(f"smsp__sass_average_data_bytes_per_sector_mem_global_op_{short}.ratio")
        if share := values.get(f"smsp__sass_average_data_bytes_per_sector_mem_global_op_{short}.pct"):
            used = share * _SECTOR_BYTES / 100
        sectors = values.get(f"l1tex__t_sectors_pipe_lsu_mem_global_op_{short}.sum")
        requests = values.get(f"l1tex__t_requests_pipe_lsu_mem_global_op_{short}.sum")
        if used and sectors:
            # A broadcast uses 4 bytes of its one sector, and could not do with fewer sectors.
            yield from (
                (f"{kind}_sectors", sectors),
                (f"ideal_{kind}_sectors", max(requests or 0, sectors * used / _SECTOR_BYTES)),
            )
        elif used:
            yield f"{kind}_efficiency_pct", 100 * used / _SECTOR_BYTES
        elif sectors and requests and sectors > 16 * requests:  # more than the widest access needs
            yield from ((f"{kind}_sectors", sectors), (f"ideal_{kind}_sectors", 16 * requests))
    sums = {
        "local_instructions": ("smsp__sass_inst_executed_op_local_{}.sum", "sass__inst_executed_local_{}s"),
        "local_sectors": ("l1tex__t_sectors_pipe_lsu_mem_local_op_{}.sum",),
    }
    for name, patterns in sums.items():
        for pattern in reversed(patterns):
            keys = [pattern.format(word) for word in (("load", "store") if pattern.endswith("{}s") else ("ld", "st"))]
            yield from [(name, sum(values[key] for key in keys))] if all(key in values for key in keys) else []
    loads = [values.get(f"smsp__sass_inst_executed_op_{space}_ld.sum") for space in ("global", "shared")]
    if None not in loads:
        yield "load_instructions", sum(filter(None, loads))
    if "memory_l2_theoretical_sectors_local" in values:
        yield "local_sectors", values["memory_l2_theoretical_sectors_local"]
    if "memory_l1_wavefronts_shared_ideal" in values and "memory_l1_wavefronts_shared" in values:
        yield "excess_wavefronts", values["memory_l1_wavefronts_shared"] - values["memory_l1_wavefronts_shared_ideal"]
    if "memory_l2_theoretical_sectors_global_ideal" in values and "memory_l2_theoretical_sectors_global" in values:
        yield "moved_bytes", values["memory_l2_theoretical_sectors_global"] * _SECTOR_BYTES
        yield "ideal_bytes", values["memory_l2_theoretical_sectors_global_ideal"] * _SECTOR_BYTES
    if values.get("Local Memory Spilling Requests"):
        yield "local_instructions", values["Local Memory Spilling Requests"]


def _flops(values: dict[str, float], found: dict[str, float]) -> Iterator[tuple[str, float]]:
    def executed(operation: str) -> float | None:
        name = f"smsp__sass_thread_inst_executed_op_{operation}_pred_on.sum"
        rate = values.get(f"{name}.per_cycle_elapsed")
        cycles = values.get("smsp__cycles_elapsed.avg") or found.get("cycles")
        return values.get(
            name, values.get(name.replace("smsp", "sm"), rate * cycles if rate is not None and cycles else None)
        )

    for precision, letter, width in (("fp64", "d", 1), ("fp32", "f", 1), ("fp16", "h", 2)):
        add, multiply, fused = (executed(letter + operation) for operation in ("add", "mul", "fma"))
        if add is not None and multiply is not None and fused is not None:
            yield f"flops_{precision}", width * (add + multiply + 2 * fused)
            yield from ((f"fused_{precision}", fused), (f"unfused_{precision}", add + multiply))
    for precision, sources in _TENSOR_SOURCES.items():
        counts = [values[key] for source in sources if (key := f"sm__ops_path_tensor_src_{source}.sum") in values]
        if counts:
            yield f"flops_{precision}", sum(counts)
