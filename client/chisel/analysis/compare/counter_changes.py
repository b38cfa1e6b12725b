"""What differs between two kernels besides their time, with the likeliest explanations first."""

from dataclasses import dataclass

from chisel.model.counter_names import COUNTERS, Meaning
from chisel.model.profile import HEALTHY, Dimensions, Finding, Kernel

_LEAST_POINTS = 5.0
_LEAST_SHARE = 0.05
_EXACT = {
    "registers": Meaning("registers a thread", ""),
    "shared_bytes": Meaning("shared memory a block", "B"),
    "grid": Meaning("grid", ""),
    "block": Meaning("block", ""),
}
# The duration is what needs explaining, and the number of multiprocessors depends only on the GPU.
_EXPLAIN_NOTHING = ("duration_ns", "multiprocessors")
# These name a fault in the code. Throughputs and stalls mostly follow from them.
_CAUSES = (
    "load_efficiency_pct",
    "store_efficiency_pct",
    "bank_conflict_pct",
    "local_instructions",
    "scratch_bytes",
    "active_lanes_pct",
    "atomic_pct",
    "tensor_pct",
    "fp64_pct",
    "occupancy_limit_pct",
    "multiprocessors_active_pct",
)


@dataclass(frozen=True)
class Moved:
    """A counter, a resource or a shape that differs."""

    name: str
    title: str
    unit: str
    before: float | Dimensions
    after: float | Dimensions
    improved: bool | None = None  # None where neither direction is better in itself


def counters(before: Kernel, after: Kernel) -> list[Moved]:
    """Returns the counters that changed, among those that both runs measured. A missing counter is not zero."""
    old, new = _counters_of(before), _counters_of(after)
    ranked = []
    for name, meaning in COUNTERS.items():
        if name in old and name in new and name not in _EXPLAIN_NOTHING:
            gap = abs(new[name] - old[name])
            size = gap / 100 if meaning.unit == "%" else gap / (max(old[name], new[name]) or 1)
            if size >= (_LEAST_POINTS / 100 if meaning.unit == "%" else _LEAST_SHARE):
                improved = None if meaning.better is None else (new[name] > old[name]) == (meaning.better == "higher")
                weight = 4 if name in _CAUSES else 1 if meaning.better else 0.5
                ranked.append((size * weight, Moved(name, meaning.title, meaning.unit, old[name], new[name], improved)))
    return [moved for _, moved in sorted(ranked, key=lambda entry: -entry[0])]


def _counters_of(kernel: Kernel) -> dict[str, float]:
    own = {name: getattr(kernel, name) for name in ("compute_pct", "memory_pct", "occupancy_pct")}
    return {name: value for name, value in own.items() if value is not None} | kernel.counters


def resources(before: Kernel, after: Kernel) -> list[Moved]:
    values = [(name, meaning, getattr(before, name), getattr(after, name)) for name, meaning in _EXACT.items()]
    return [
        Moved(name, meaning.title, meaning.unit, old, new)
        for name, meaning, old, new in values
        if old is not None and new is not None and old != new
    ]


def only_in(findings: list[Finding], others: list[Finding], *, others_were_sought: bool) -> list[str]:
    """Returns the faults that the other run lacks, or none if the other run was not diagnosed."""
    known = {*HEALTHY, *(finding.cause for finding in others)}
    causes = dict.fromkeys(finding.cause for finding in findings if finding.cause not in known)
    return list(causes) if others_were_sought else []
