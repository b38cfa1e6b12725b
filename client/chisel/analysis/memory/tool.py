"""What a memory tool is, whether chisel's own or a plug-in's."""

from collections.abc import Callable
from dataclasses import dataclass

from chisel.model.memory_trace import Recording
from chisel.model.sections import Analysis

PROBES = ("accesses", "hotness", "heatmap", "blocks", "reuse", "trace")


@dataclass(frozen=True)
class MemoryTool:
    """`probes` is what the tracer must record on the GPU. With none it follows only allocations, also on AMD."""

    analyse: Callable[[Recording], Analysis]
    probes: tuple[str, ...] = ("accesses",)

    def __post_init__(self) -> None:
        if unknown := set(self.probes) - set(PROBES):
            raise ValueError(f"there is no probe {min(unknown)!r}; there are {', '.join(PROBES)}")
