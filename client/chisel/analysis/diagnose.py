"""Runs every cause's detection, and keeps the findings that matter: root causes first, without their symptoms."""

from dataclasses import replace

from chisel.analysis import causes
from chisel.analysis.causes import healthy
from chisel.analysis.causes.base import CandidateFinding
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.timeline.gpu_time import GpuTime
from chisel.model.profile import Finding

_LEAST_SHARE = 0.15
_TENSOR_WORK = 0.1  # kernels that feed tensor cores trade occupancy and barriers for large tiles, on purpose


def of_kernel(kernel: LaunchCounters) -> list[CandidateFinding]:
    """Returns nothing where the counters allow no verdict."""
    roof = healthy.roof(kernel)
    is_starved = 0 < kernel["occupancy_pct"] < 25 and kernel.share("stall_memory") >= 0.7 and kernel.share("dram") < 0.7
    has_idle_units = (roof is None or is_starved) and kernel.has_throughput and kernel.share("tensor") < _TENSOR_WORK
    detectors = (cause.detect for cause in causes.OF_KERNELS.values() if has_idle_units or not cause.needs_idle_units)
    found = [candidate for detect in dict.fromkeys(detectors) for candidate in detect(kernel)]
    serious = [candidate for candidate in found if candidate.share >= _LEAST_SHARE]
    kept = [candidate for candidate in serious if not _is_symptom(candidate, serious)]
    if first := max(kept, key=lambda one: (not _is_rewrite(one), one.share), default=None):
        # A rewrite comes after the other fixes, so it can save only what the first of them leaves.
        rest = [
            replace(one, share=min(first.share, one.share * (1 - first.share))) if _is_rewrite(one) else one
            for one in kept
            if one is not first
        ]
        return [first, *sorted(rest, key=lambda one: -one.share)]
    return [roof] if roof else [candidate for candidate in found if candidate.cause == "small_grid"]


def _is_rewrite(candidate: CandidateFinding) -> bool:
    return causes.OF_KERNELS[candidate.cause].is_rewrite


def _is_symptom(candidate: CandidateFinding, others: list[CandidateFinding]) -> bool:
    roots = causes.OF_KERNELS[candidate.cause].symptom_of
    return any(other.cause in roots and other.share >= candidate.share / 2 for other in others)


def of_timeline(time: GpuTime) -> list[Finding]:
    found = [
        replace(finding, source=cause.find_line(time))
        for cause in causes.OF_TIMELINES.values()
        if (finding := cause.detect(time))
    ]
    symptoms = {name for one in found for name in causes.OF_TIMELINES[one.cause].explains(time)}
    found = [one for one in found if one.cause not in symptoms]
    return sorted(found, key=lambda one: -(one.saving_ns or 0)) or healthy.gpu_busy(time)
