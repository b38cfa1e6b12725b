"""Which findings lead a report."""

from typing import TYPE_CHECKING

from chisel.model.profile import HEALTHY, Finding, Kernel
from chisel_agent.pick_kernels import LIBRARY
from chisel_agent.steady_state import REPEATED

if TYPE_CHECKING:
    from chisel.model.run import Profile

_MOST_LEADING = 3
_DWARFS = 100
_OF_THE_BUILD = "wrong_architecture"  # it has no known saving, and must not displace a kernel's own verdict
_NEGLIGIBLE = 0.02  # of the kernels' time


def leading(profile: "Profile") -> list[tuple[Kernel | None, Finding]]:
    """Returns at most three findings, by what they could save.

    If there is room, healthy findings follow: that of the longest kernel, and if nothing has a fault, that of the
    timeline. The timeline's comes first if no kernel has half of the time, as in a training step.
    """
    total_ns = sum(map(_time_ns, profile.kernels))
    least_ns = _NEGLIGIBLE * total_ns
    kernels = sorted((kernel for kernel in profile.kernels if _time_ns(kernel) >= least_ns), key=_time_ns, reverse=True)
    has_loop = any((kernel.steady_launches or 0) >= REPEATED for kernel in kernels)
    owners: list[tuple[Kernel | None, list[Finding]]] = [(kernel, kernel.findings) for kernel in kernels]
    whole = (None, profile.findings)
    owners.insert(min(2, len(owners)), whole)
    faults = [
        (kernel, finding)
        for kernel, findings in owners
        for finding in findings
        if finding.cause not in HEALTHY and (finding.saving_ns is None or finding.saving_ns >= least_ns)
    ]
    if any(finding.cause != _OF_THE_BUILD for finding in profile.findings):
        # the program's own causes say what to change, which a library kernel's counters cannot
        faults = [(kernel, finding) for kernel, finding in faults if not (kernel and LIBRARY.search(kernel.name))]
    of_the_build = [fault for fault in faults if fault[1].cause == _OF_THE_BUILD]
    faults = [fault for fault in faults if fault not in of_the_build]
    faults.sort(key=lambda fault: -(fault[1].saving_ns or 0))
    of_kernels = [fault for fault in faults if fault[0]]
    # Copies around a single launch are usually a test's own, so they lead only where they dwarf the kernel's faults.
    if not has_loop and of_kernels and _DWARFS * (of_kernels[0][1].saving_ns or 0) > (faults[0][1].saving_ns or 0):
        faults = of_kernels
    if not faults and has_loop and 2 * _time_ns(kernels[0]) < total_ns:
        owners.sort(key=lambda owner: owner is not whole)
    healthy = [
        (kernel, findings[0])
        for kernel, findings in (owners[:1] if faults else owners)
        if findings and findings[0].cause in HEALTHY
    ]
    return [*[*faults, *healthy][: _MOST_LEADING - len(of_the_build)], *of_the_build]


def _time_ns(kernel: Kernel) -> int:
    return (kernel.total_ns or 0) if kernel.steady_total_ns is None else kernel.steady_total_ns
