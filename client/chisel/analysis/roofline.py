"""Places work on a GPU's roofline."""

import math
from dataclasses import dataclass

from chisel.analysis.peaks import Peaks
from chisel.model.codec import Json
from chisel.model.counter_names import PRECISIONS
from chisel.model.profile import Roofline


@dataclass(frozen=True)
class Floor:
    """The least time that some work can take."""

    precision: str | None  # the one that takes the most time at its peak; None without any arithmetic
    compute_ns: float
    memory_ns: float

    @property
    def ns(self) -> float:
        return max(self.compute_ns, self.memory_ns)

    @property
    def bound(self) -> str:
        return "compute" if self.compute_ns > self.memory_ns else "memory"


def ridge(peaks: Peaks, precision: str) -> float:
    """The operations a byte above which arithmetic, not memory, is the limit."""
    return peaks.flops_per_s[precision] / peaks.bytes_per_s


def floor(flops: dict[str, float], dram_bytes: float, peaks: Peaks) -> Floor | None:
    """None if operations with no known peak may be what limits the work.

    Different units run side by side, so the busiest one sets the floor: a sum could be beaten.
    """
    rates = peaks.flops_per_s
    times_ns = {name: count * 1e9 / rates[name] for name, count in flops.items() if count > 0 and name in rates}
    precision = max(times_ns, key=times_ns.__getitem__, default=None)
    least = Floor(precision, max(times_ns.values(), default=0.0), dram_bytes * 1e9 / peaks.bytes_per_s)
    unrated = sum(count for name, count in flops.items() if name not in rates)
    # Double precision aside, no unit is slower than the fp32 one.
    slowest = rates.get("fp32") if "fp64" in rates else None
    if unrated and (slowest is None or unrated * 1e9 / slowest > least.ns):
        return None
    return least


def place(counters: dict[str, float], duration_ns: int, peaks: Peaks | None) -> Roofline | None:
    """One launch, from its flops_* counters and dram_bytes."""
    flops = {name: counters[f"flops_{name}"] for name in PRECISIONS if f"flops_{name}" in counters}
    if not flops or "dram_bytes" not in counters:
        return None
    total, dram_bytes = sum(flops.values()), counters["dram_bytes"]
    least = floor(flops, dram_bytes, peaks) if peaks else None
    if peaks is None or least is None or least.ns == 0:
        return Roofline(total, dram_bytes, duration_ns)
    return Roofline(
        total,
        dram_bytes,
        duration_ns,
        precision=least.precision,
        peak_flops_per_s=peaks.flops_per_s[least.precision] if least.precision else None,
        peak_bytes_per_s=peaks.bytes_per_s,
        floor_ns=math.ceil(least.ns),
        bound=least.bound,
        share_of_peak_pct=100 * least.ns / duration_ns if duration_ns > 0 else None,
    )


def estimate(peaks: Peaks, precision: str, flops: float | None, dram_bytes: float | None) -> Json:
    """Estimates from counts that the user gave. With only one count, no bound is named."""
    rate = peaks.flops_per_s[precision]
    compute_ns = None if flops is None else math.ceil(flops * 1e9 / rate)
    memory_ns = None if dram_bytes is None else math.ceil(dram_bytes * 1e9 / peaks.bytes_per_s)
    intensity = flops / dram_bytes if flops is not None and dram_bytes else None
    least = None if flops is None or dram_bytes is None else floor({precision: flops}, dram_bytes, peaks)
    return {
        "precision": precision,
        "peak_flops_per_s": rate,
        "peak_bytes_per_s": peaks.bytes_per_s,
        "ridge_flops_per_byte": ridge(peaks, precision),
        "flops": flops,
        "dram_bytes": dram_bytes,
        "intensity_flops_per_byte": intensity,
        "bound": least.bound if least and least.ns else None,
        "attainable_flops_per_s": None if intensity is None else min(rate, intensity * peaks.bytes_per_s),
        "compute_ns": compute_ns,
        "memory_ns": memory_ns,
        "floor_ns": max((time_ns for time_ns in (compute_ns, memory_ns) if time_ns is not None), default=None),
    }
