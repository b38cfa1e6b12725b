"""Converts rocprofv3's counters to the names in model/counter_names.py, with AMD's formulas for Instinct GPUs."""

from chisel.analysis import peaks
from chisel.model.profile import Kernel
from chisel.model.run import Gpu

Metrics = dict[str, float]

_LANES = 64
_SIMDS_A_UNIT = 4
_OPERATIONS_A_MOP = 512
_VECTOR = {"fp64": "F64", "fp32": "F32", "fp16": "F16"}
_MATRIX = {
    "tensor_fp64": ("F64",),
    "tensor_fp32": ("F32",),
    "tensor_fp16": ("F16", "BF16"),
    "tensor_fp8": ("F8",),
    "tensor_int8": ("I8",),
}


def neutral(kernel: Kernel, gpu: Gpu) -> dict[str, float]:
    """Returns the figures that the kernel's metrics allow, for its mean counted launch."""
    metrics = kernel.metrics
    duration_ns = _ratio(kernel.counted_total_ns, kernel.counted_launches)
    read, written = _read_bytes(metrics, gpu.architecture), _written_bytes(metrics)
    found = {
        "duration_ns": duration_ns,
        "dram_bytes": None if read is None or written is None else read + written,
        "l2_hit_pct": _l2_hit_pct(metrics),
        "bank_conflict_pct": _bank_conflict_pct(metrics),
        "multiprocessors": metrics.get("Cu_Count"),
        "scratch_bytes": metrics.get("Scratch_Size"),
        "occupancy_pct": metrics.get("OccupancyPercent"),
        "tensor_pct": metrics.get("MfmaUtil"),
        "active_lanes_pct": metrics.get("VALUUtilization"),
    }
    # Radeon's waves and cycle counters have other sizes.
    if (gpu.architecture or "gfx9").startswith("gfx9"):
        derived = {**_flops(metrics), **_activity(metrics)}
        found |= {name: value for name, value in derived.items() if found.get(name) is None}
    if duration_ns and (peak := peaks.find(gpu.name)):
        found["dram_pct"] = found["memory_pct"] = _percent(found["dram_bytes"], peak.bytes_per_s * duration_ns / 1e9)
    vector_pct = metrics.get("VALUBusy", found.pop("vector_pct", None))
    if vector_pct is not None:
        found["compute_pct"] = max(vector_pct, found["tensor_pct"] or 0)
    return {name: value for name, value in found.items() if value is not None}


def _read_bytes(metrics: Metrics, architecture: str | None) -> float | None:
    """Returns the bytes that L2 fetches, which includes hits in the Infinity Cache."""
    if counts := _all(metrics, *(f"TCC_EA0_RDREQ_{size}B_sum" for size in (128, 64, 32))):
        return 128 * counts[0] + 64 * counts[1] + 32 * counts[2]
    if architecture == "gfx950":
        return None  # there, TCC_BUBBLE and the FETCH_SIZE that is made of it give up to half too little
    if counts := _all(metrics, "TCC_EA0_RDREQ_sum", "TCC_EA0_RDREQ_32B_sum", "TCC_BUBBLE_sum"):
        requests, short, long = counts
        return 128 * long + 32 * short + 64 * (requests - long - short)
    if counts := _all(metrics, "TCC_EA_RDREQ_sum", "TCC_EA_RDREQ_32B_sum"):
        return 32 * counts[1] + 64 * (counts[0] - counts[1])
    return 1024 * metrics["FETCH_SIZE"] if "FETCH_SIZE" in metrics else None


def _written_bytes(metrics: Metrics) -> float | None:
    for unit in ("EA0", "EA"):
        if counts := _all(metrics, f"TCC_{unit}_WRREQ_sum", f"TCC_{unit}_WRREQ_64B_sum"):
            requests, long = counts
            return 64 * long + 32 * (requests - long)
    return 1024 * metrics["WRITE_SIZE"] if "WRITE_SIZE" in metrics else None


def _l2_hit_pct(metrics: Metrics) -> float | None:
    counts = _all(metrics, "TCC_HIT_sum", "TCC_MISS_sum")
    return _percent(counts[0], sum(counts)) if counts else None


def _bank_conflict_pct(metrics: Metrics) -> float | None:
    if counts := _all(metrics, "SQ_LDS_BANK_CONFLICT", "SQ_LDS_IDX_ACTIVE"):
        return _percent(*counts)
    lost = metrics.get("LdsBankConflict")  # for each useful cycle
    return None if lost is None else _percent(lost, 1 + lost)


def _flops(metrics: Metrics) -> Metrics:
    """Masked lanes count as if they worked, and a packed instruction counts once."""
    found = {}
    for precision, kind in _VECTOR.items():
        if counts := _all(metrics, *(f"SQ_INSTS_VALU_{name}_{kind}" for name in ("FMA", "ADD", "MUL", "TRANS"))):
            found[f"flops_{precision}"] = _LANES * (sum(counts) + counts[0])
    for precision, kinds in _MATRIX.items():
        names = (f"SQ_INSTS_VALU_MFMA_MOPS_{kind}" for kind in kinds)
        if counts := [metrics[name] for name in names if name in metrics]:
            found[f"flops_{precision}"] = _OPERATIONS_A_MOP * sum(counts)
    return found


def _activity(metrics: Metrics) -> dict[str, float | None]:
    """SQ_WAVE_CYCLES and SQ_ACTIVE_INST_VALU tick every four cycles."""
    issued = metrics.get("SQ_ACTIVE_INST_VALU", 0)
    found = {"active_lanes_pct": _percent(metrics.get("SQ_THREAD_CYCLES_VALU"), issued * _LANES)}
    # The GPU's active cycles come summed over its dies.
    cycles = _ratio(metrics.get("GRBM_GUI_ACTIVE"), metrics.get("Num_Xcc"))
    unit_cycles = (cycles or 0) * metrics.get("Cu_Count", 0)
    return found | {
        "occupancy_pct": _percent(metrics.get("SQ_WAVE_CYCLES"), unit_cycles * metrics.get("Max_Waves_Per_Cu", 0) / 4),
        "tensor_pct": _percent(metrics.get("SQ_VALU_MFMA_BUSY_CYCLES"), unit_cycles * _SIMDS_A_UNIT),
        "vector_pct": _percent(metrics.get("SQ_ACTIVE_INST_VALU"), unit_cycles * _SIMDS_A_UNIT / 4),
    }


def _all(metrics: Metrics, *names: str) -> list[float]:
    return [metrics[name] for name in names] if all(name in metrics for name in names) else []


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def _percent(part: float | None, whole: float) -> float | None:
    return _ratio(part, whole / 100)
