"""What is wrong with one kernel: the root cause first, and no symptom of it beside that."""

from chisel.analysis.kernel import rules_stalls, rules_wasted_work
from chisel.analysis.kernel.launch_counters import CandidateFinding, LaunchCounters
from chisel.model.units import percent

_WORTH_SAYING = 0.15
_LESS_INDEXING = "Only fewer instructions help: avoid the copy or its strides, or handle 16 bytes in each thread."
_UNCOALESCED = ("uncoalesced_loads", "uncoalesced_stores")
_GRID = ("small_grid", "tail_wave", "low_occupancy")
_TRAFFIC = (*_UNCOALESCED, "local_memory", "atomic_contention")
# Each is what its roots look like from further away.
_ROOTS = {
    "memory_latency": (*_TRAFFIC, *_GRID, "barrier_wait", "divergence", "tensor_cores_unused"),
    "barrier_wait": (*_TRAFFIC, "bank_conflicts", "double_precision"),
    "divergence": ("atomic_contention", "barrier_wait"),
    "low_occupancy": ("small_grid", "tail_wave", "atomic_contention"),
    "tail_wave": ("atomic_contention",),
}


def diagnose(kernel: LaunchCounters) -> list[CandidateFinding]:
    """Empty where the counters allow no verdict."""
    roof = _roof(kernel)
    is_starved = 0 < kernel["occupancy_pct"] < 25 and kernel.share("stall_memory") >= 0.7 and kernel.share("dram") < 0.7
    raised = [
        *rules_wasted_work.suspicions(kernel),
        *rules_stalls.suspicions(kernel, roof is not None and not is_starved),
    ]
    serious = [one for one in raised if one.share >= _WORTH_SAYING]
    kept = [
        one
        for one in serious
        if not any(root.cause in _ROOTS.get(one.cause, ()) and root.share >= one.share / 2 for root in serious)
    ]
    # A fault comes before tensor cores, which are a rewrite.
    first = max(kept, key=lambda one: (one.cause != "tensor_cores_unused", one.share), default=None)
    if first:
        return [first, *sorted((one for one in kept if one is not first), key=lambda one: -one.share)]
    return [roof] if roof else [one for one in raised if one.cause == "small_grid"]


def _roof(kernel: LaunchCounters) -> CandidateFinding | None:
    """It holds only if no waste is found: a unit can be saturated with work that is not needed."""
    dram, compute = kernel.share("dram"), kernel.arithmetic
    knows_waste = any(
        name in kernel for name in ("load_efficiency_pct", "store_efficiency_pct", "moved_bytes", "has_source_rules")
    )
    cache, load = max(
        (("L2", kernel.share("l2")), ("L1 and shared memory", kernel.share("l1"))), key=lambda pair: pair[1]
    )
    # Alone, ncu's compute throughput may only be the issuing of loads.
    rival = dram if "issue_pct" in kernel else max(dram, kernel.share("memory"))
    if (compute >= 0.6 and compute >= rival) or kernel.share("tensor") >= 0.45:
        return _compute_roof(kernel)
    if dram >= 0.6 or (dram >= 0.45 and kernel.share("l2") >= 0.75):
        evidence = f"DRAM runs at {percent(dram)} of its peak"
        evidence += (
            ", and the accesses waste little."
            if knows_waste
            else ". Whether all those bytes are needed was not measured."
        )
        return CandidateFinding(
            "at_memory_roof",
            0,
            evidence,
            "Only moving fewer bytes helps: fuse it with its neighbours, or use a narrower type.",
        )
    if load >= 0.75 and knows_waste:
        evidence = f"{cache} run{'s' * (cache == 'L2')} at {percent(load)} of peak, and the accesses waste little."
        return CandidateFinding(
            "at_memory_roof",
            0,
            evidence,
            "Only fewer or wider accesses help: keep values that are used again in registers.",
        )
    return None


def _compute_roof(kernel: LaunchCounters) -> CandidateFinding:
    titles = {
        "tensor": "tensor cores",
        "fp64": "FP64 units",
        "special": "special-function units",
        "fma": "FMA units",
        "issue": "issue slots",
    }
    unit = max(titles, key=lambda name: kernel.share(name) + 0.15 * (name != "issue"))
    unit = "tensor" if kernel.share("tensor") >= 0.45 else unit
    evidence = f"The {titles[unit]} are {percent(kernel.share(unit))} busy."
    if not kernel.share(unit):
        unit, evidence = "issue", f"Compute throughput is {percent(kernel.arithmetic)} of its peak."
    if kernel.share("tensor") >= 0.3 and 0 < kernel["occupancy_pct"] < 40:
        evidence += f" Its occupancy of {percent(kernel.share('occupancy'))} is the price of large tiles, and no fault."
    if "active_lanes_pct" not in kernel and unit != "tensor":
        evidence += " Whether all lanes are active was not measured."
    is_copy = "flops_fp32" in kernel and not any(kernel[name] for name in kernel.counters if name.startswith("flops_"))
    if unit == "issue" and is_copy and kernel.share("dram") >= 0.15:
        return CandidateFinding(
            "at_compute_roof", 0, evidence + " That is integer and address arithmetic.", _LESS_INDEXING
        )
    overlap = " The rest could only come from overlapping them better with other work." * (kernel.share("tensor") < 0.7)
    advice = {
        "tensor": "Leave it: a narrower type or fewer operations is what would help." + overlap,
        "fp64": "Only fewer operations help, or float if its precision will do.",
        "fma": (
            "Only fewer operations help; or for a matrix product, "
            "tensor cores (TF32 or half), at some cost in precision."
        ),
    }
    return CandidateFinding("at_compute_roof", 0, evidence, advice.get(unit, "Only fewer instructions help."))
