"""What rocprofv3's CSV files and its database have in common."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from chisel.model.run import Gpu
from chisel.model.timeline import NO_LINK, Kind, Label, Shape, Timeline
from chisel.profilers.reading import Reading, ReadingKind

TOOL = "rocprofv3"
# These are not counters, but they are kept among the metrics because the counters' formulas need them.
SCRATCH = "Scratch_Size"
DEVICE_FACTS = ("Cu_Count", "Num_Xcc", "Max_Waves_Per_Cu")


class Place(NamedTuple):
    """Where GPU work ran. CPUs are agents too, so an agent's number is not HIP's for the device."""

    process: int
    agent: int
    stream: int
    link: int | None


@dataclass
class Dispatch:
    kernel: str
    span_ns: tuple[int, int] | None
    shape: Shape
    scratch_bytes: int | None = None
    values: dict[str, float] = field(default_factory=dict)

    def count(self, counter: str, value: float | None) -> None:
        """A counter may come as one row for each hardware instance."""
        if value is not None and math.isfinite(value):
            self.values[counter] = self.values.get(counter, 0.0) + value


def new_reading(path: Path, kind: ReadingKind, holds: str = "") -> Reading:
    # rocprofv3 runs the whole program again for each counter pass, and writes each pass into its own folder.
    pass_name = "/".join(folder for folder in path.parts[-4:-1] if re.fullmatch(r"(pass|pmc)_\d+", folder))
    return Reading(path, TOOL, kind, holds, vendor="amd", pass_name=pass_name)


def add_kernel(
    reading: Reading, name: str, span_ns: tuple[int, int], shape: Shape, scratch_bytes: int | None, place: Place
) -> None:
    reading.kernels[name].add(reading.add_span(*span_ns), shape, {SCRATCH: scratch_bytes} if scratch_bytes else None)
    _add_work(reading, "kernel", Label(name, shape), span_ns, place)


def add_copy(reading: Reading, name: str, span_ns: tuple[int, int], size_bytes: int | None, place: Place) -> None:
    reading.add_copy(direction(name), *span_ns, size_bytes)
    _add_work(reading, "copy", Label(direction(name), size_bytes=size_bytes), span_ns, place)


def _add_work(reading: Reading, kind: Kind, label: Label, span_ns: tuple[int, int], place: Place) -> None:
    timeline = reading.timeline = reading.timeline or Timeline()
    track = timeline.track(kind, f"Agent {place.agent}, stream {place.stream}", place.process, device=place.agent)
    track.add(*span_ns, timeline.label(label), place.link or NO_LINK)


def add_host(
    reading: Reading, domain: str, name: str, span_ns: tuple[int, int], process: int, thread: int, link: int | None
) -> None:
    """A HIP call or a ROCTx range. Other domains lie beneath these, and a mark has no length."""
    is_call = domain.upper().startswith("HIP_RUNTIME")
    if span_ns[1] > span_ns[0] and (is_call or domain.upper().startswith("MARKER_CORE")):
        timeline = reading.timeline = reading.timeline or Timeline()
        track = timeline.track("call" if is_call else "range", f"Thread {thread}", process, thread)
        track.add(*span_ns, timeline.label(Label(name)), link or NO_LINK)


def counters(path: Path, dispatches: dict[Any, Dispatch], device: dict[str, float]) -> Reading:
    reading = new_reading(path, "counters")
    reading.origin = frozenset(dispatches)
    reading.pass_counters = frozenset(name for dispatch in dispatches.values() for name in dispatch.values)
    for dispatch in dispatches.values():
        duration_ns = reading.add_span(*dispatch.span_ns) if dispatch.span_ns else None
        scratch: dict[str, float] = {SCRATCH: dispatch.scratch_bytes} if dispatch.scratch_bytes else {}
        reading.kernels[dispatch.kernel].add(duration_ns, dispatch.shape, dispatch.values | scratch | device)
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


def kernel_name(text: str) -> str:
    """rocprof's version 1 adds the suffix of the kernel's descriptor."""
    return re.sub(r"( \[clone \.kd\]|\.kd)$", "", text)


def direction(name: str) -> str:
    return name.lower().removeprefix("memory_copy_")


def is_product(name: str) -> bool:
    """Instinct cards often report no product name, or a wrong one."""
    return name.lower() not in ("", "unknown", "amd radeon graphics")


def gpu(architecture: str, product: str) -> Gpu:
    return Gpu(product if is_product(product) else f"AMD {architecture}", "amd", architecture or None)
