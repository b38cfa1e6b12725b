"""What rocprofv3's CSV files and its database have in common."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chisel.readers.reading import Reading, Shape
from chisel.records import Gpu

TOOL = "rocprofv3"


@dataclass
class Dispatch:
    kernel: str
    span_ns: tuple[int, int] | None
    shape: Shape
    values: dict[str, float] = field(default_factory=dict)

    def count(self, counter: str, value: float | None) -> None:
        """A counter may come as one row for each hardware instance."""
        if value is not None and math.isfinite(value):
            self.values[counter] = self.values.get(counter, 0.0) + value


def counters(path: Path, dispatches: dict[Any, Dispatch]) -> Reading:
    reading = Reading(
        path, TOOL, "counters", "" if dispatches or path.suffix != ".csv" else "no rows", origin=frozenset(dispatches)
    )
    for dispatch in dispatches.values():
        duration_ns = reading.add_span(*dispatch.span_ns) if dispatch.span_ns else None
        reading.kernels[dispatch.kernel].add(duration_ns, dispatch.shape, dispatch.values)
    return reading


def shape(
    grid: Sequence[int | None], group: Sequence[int | None], registers: int | None, lds_bytes: int | None
) -> Shape:
    """AMD's grid counts work-items. Ours counts blocks, as CUDA's does."""
    sizes = [(-(-items // size), size) for items, size in zip(grid, group, strict=True) if items and size]
    if len(sizes) != 3:
        return Shape(None, None, registers, lds_bytes)
    blocks, threads = zip(*sizes, strict=True)
    return Shape(blocks, threads, registers, lds_bytes)


def direction(name: str) -> str:
    return name.lower().removeprefix("memory_copy_")


def gpu(architecture: str, product: str) -> Gpu:
    """Instinct cards often report no product name, or a wrong one."""
    is_real = product.lower() not in ("", "unknown", "amd radeon graphics")
    return Gpu(product if is_real else f"AMD {architecture}", "amd", architecture or None)
