"""The registry of causes. Each module lists its own in CAUSES."""

from chisel.analysis.causes import (
    atomics,
    build,
    communication,
    divergence,
    framework,
    healthy,
    idle_gpu,
    math_units,
    memory_access,
    occupancy,
    stalls,
    wasted_work,
)
from chisel.analysis.causes.base import KernelCause, TimelineCause

_MODULES = (
    memory_access,
    divergence,
    atomics,
    math_units,
    occupancy,
    stalls,
    wasted_work,
    idle_gpu,
    framework,
    communication,
    build,
    healthy,
)
_ALL = {cause.name: cause for module in _MODULES for cause in module.CAUSES}
OF_KERNELS = {name: cause for name, cause in _ALL.items() if isinstance(cause, KernelCause)}
OF_TIMELINES = {name: cause for name, cause in _ALL.items() if isinstance(cause, TimelineCause)}
KERNEL_CAUSES = (*OF_KERNELS, "at_memory_roof", "at_compute_roof")  # every cause that a kernel can be given


def title(name: str) -> str:
    """A stored run may have a cause that only a later version knows."""
    return _ALL[name].title if name in _ALL else name.replace("_", " ").capitalize()
