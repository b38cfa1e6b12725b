"""The findings for a kernel or a timeline in which no other cause is found."""

from chisel.analysis.causes.base import CandidateFinding, Cause
from chisel.analysis.causes.idle_gpu import HOST_WORK_NS
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.timeline.gpu_time import GpuTime
from chisel.model.profile import Finding
from chisel.model.units import duration, percent

_NEAR_PEAK = 0.7
_NEAR_ISSUE_PEAK = 0.8  # issue slots also count work that is of no use


def roof(kernel: LaunchCounters) -> CandidateFinding | None:
    """Finds a saturated unit. This counts only if no waste is found, since wasted work can saturate a unit too."""
    dram, compute = kernel.share("dram"), kernel.arithmetic
    knows_waste = any(
        name in kernel for name in ("load_efficiency_pct", "store_efficiency_pct", "moved_bytes", "has_source_rules")
    )
    # Without the issue counter, ncu's compute throughput may reflect nothing but the issuing of loads.
    rival = dram if "issue_pct" in kernel else max(dram, kernel.share("memory"))
    has_full_warps = "active_lanes_pct" not in kernel or kernel.share("active_lanes") >= 0.85
    is_saturated = kernel.share("fma", "fp64", "special") >= _NEAR_PEAK or compute >= _NEAR_ISSUE_PEAK
    if (is_saturated and has_full_warps and compute >= rival) or kernel.share("tensor") >= 0.45:
        return _compute_roof(kernel)
    if dram < _NEAR_PEAK:
        return None
    evidence = f"DRAM runs at {percent(dram)} of its peak"
    evidence += (
        ", and the accesses waste little." if knows_waste else ". Whether all those bytes are needed was not measured."
    )
    advice = "Only moving fewer bytes helps: fuse it with its neighbours, or use a narrower type."
    if (left := kernel.bounded(1, dram)) >= 0.13:
        advice = (
            f"16-byte accesses could save at most {percent(left)} more. "
            "Beyond that, move fewer bytes: fuse it with its neighbours, or use a narrower type."
        )
    return CandidateFinding("at_memory_roof", 0, evidence, advice)


def _compute_roof(kernel: LaunchCounters) -> CandidateFinding:
    titles = {
        "tensor": "tensor cores",
        "fp64": "FP64 units",
        "special": "special-function units",
        "fma": "FMA units",
        "issue": "issue slots",
    }
    unit = max(titles, key=lambda name: kernel.share(name) + (0 if name == "issue" else 0.15))
    unit = "tensor" if kernel.share("tensor") >= 0.45 else unit
    evidence = f"The {titles[unit]} are {percent(kernel.share(unit))} busy."
    if not kernel.share(unit):
        unit, evidence = "issue", f"Compute throughput is {percent(kernel.arithmetic)} of its peak."
    if kernel.share("tensor") >= 0.3 and 0 < kernel["occupancy_pct"] < 40:
        evidence += f" Its occupancy of {percent(kernel.share('occupancy'))} is the price of large tiles, and no fault."
    if "active_lanes_pct" not in kernel and unit != "tensor":
        evidence += " Whether all lanes are active was not measured."
    overlap = (
        " The rest could only come from overlapping them better with other work."
        if kernel.share("tensor") < 0.7
        else ""
    )
    advice = {
        "tensor": "Leave it: a narrower type or fewer operations is what would help." + overlap,
        "fp64": "Only fewer operations help, or float if its precision will do.",
        "fma": (
            "Only fewer operations help; or for a matrix product, "
            "tensor cores (TF32 or half), at some cost in precision."
        ),
    }
    return CandidateFinding("at_compute_roof", 0, evidence, advice.get(unit, "Only fewer instructions help."))


def gpu_busy(time: GpuTime) -> list[Finding]:
    steady, whole_ns = time.steady, time.whole_ns
    paused_ns = steady.end_ns - steady.start_ns - whole_ns
    if not whole_ns or (not time.has_loop and paused_ns > max(whole_ns, 10 * HOST_WORK_NS)):
        return []  # mostly start-up or host work, and with no loop nothing tells which
    evidence = f"The GPU works for {percent(steady.busy_ns / whole_ns)} of "
    evidence += f"the steady state's {duration(whole_ns)}." if time.has_loop else f"{duration(whole_ns)}, with no loop."
    if time.loop:
        evidence = f"The GPU works for {percent(steady.busy_ns / whole_ns)} of the step."
    elif paused_ns > whole_ns / 10:
        evidence += f" That leaves out {duration(paused_ns)} of pauses that do not recur."
    if time.has_loop and time.copying_ns > whole_ns:
        evidence += f" Copies before and after it take {duration(time.copying_ns)}."
    advice = "The host keeps up, so any gain is in the kernels." if time.has_loop else "Any gain is in the kernels."
    if time.own and (hidden := time.own.share(time.own.steady.overlapped_communication_ns)) >= 0.05:
        evidence += f" Collectives run for {percent(hidden)} of the time, hidden behind other kernels."
    return [Finding("gpu_busy", evidence, advice)]


CAUSES = (
    Cause("at_memory_roof", "At the memory roof"),
    Cause("at_compute_roof", "At the compute roof"),
    Cause("gpu_busy", "GPU busy"),
)
