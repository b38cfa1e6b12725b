"""Which findings lead a report."""

from typing import TYPE_CHECKING

from chisel.model.profile import HEALTHY, Finding, Kernel
from chisel_agent.steady_state import REPEATED

if TYPE_CHECKING:
    from chisel.model.run import Profile

_MOST_LEADING = 3
_NEGLIGIBLE = 0.02  # of the kernels' time


def leading(profile: "Profile") -> list[tuple[Kernel | None, Finding]]:
    """Returns at most three findings, by what they could save. A kernel's root cause precedes its others.

    If there is room, healthy findings follow: that of the longest kernel, and if nothing has a fault, that of the
    timeline. The timeline's comes first if no kernel has half of the time, as in a training step.
    """
    total_ns = sum(map(_time_ns, profile.kernels))
    least_ns = _NEGLIGIBLE * total_ns
    kernels = sorted((kernel for kernel in profile.kernels if _time_ns(kernel) >= least_ns), key=_time_ns, reverse=True)
    # Copies around a single launch are usually a test's own, so the kernel is what matters.
    has_loop = any((kernel.steady_launches or 0) >= REPEATED for kernel in kernels)
    owners: list[tuple[Kernel | None, list[Finding]]] = [(kernel, kernel.findings) for kernel in kernels]
    whole = (None, profile.findings)
    owners.insert(min(2, len(owners)), whole)
    faults = [
        (bool(kernel or has_loop), min(one.saving_ns or 0 for one in findings[: rank + 1]), -rank, kernel, finding)
        for kernel, findings in owners
        for rank, finding in enumerate(findings)
        if finding.cause not in HEALTHY and (finding.saving_ns is None or finding.saving_ns >= least_ns)
    ]
    faults.sort(key=lambda fault: fault[:3], reverse=True)
    if not faults and has_loop and 2 * _time_ns(kernels[0]) < total_ns:
        owners.sort(key=lambda owner: owner is not whole)
    healthy = [
        (kernel, findings[0])
        for kernel, findings in (owners[:1] if faults else owners)
        if findings and findings[0].cause in HEALTHY
    ]
    return [*(fault[3:] for fault in faults), *healthy][:_MOST_LEADING]


def _time_ns(kernel: Kernel) -> int:
    return (kernel.total_ns or 0) if kernel.steady_total_ns is None else kernel.steady_total_ns
