"""What ncu's CSV pages and its report file have in common."""

from dataclasses import dataclass, field
from pathlib import Path

from chisel.model.counters import Instruction, RawLaunch
from chisel.model.profile import Dimensions
from chisel.model.run import Gpu
from chisel.model.timeline import Shape
from chisel.model.units import amount
from chisel.profilers.reading import Reading

DURATION = "gpu__time_duration.sum"
GPU_NAME = "device__attribute_display_name"
# ncu adds these to every result, whatever was asked for.
_DESCRIPTIVE = ("device__", "launch__", "numa__", "nvlink__", "c2clink__", "profiler__", "gpu__time_duration")
_REGISTERS = ("launch__registers_per_thread", "Registers Per Thread [register/thread]")
_SHARED = (
    ("launch__shared_mem_per_block_static", "launch__shared_mem_per_block_dynamic"),
    ("Static Shared Memory Per Block [byte/block]", "Dynamic Shared Memory Per Block [byte/block]"),
)


@dataclass
class Result:
    """One profiled launch. Values are in base units."""

    kernel: str
    grid: Dimensions | None
    block: Dimensions | None
    duration_ns: int | None = None
    values: dict[str, float] = field(default_factory=dict)
    from_rules: dict[str, float] = field(default_factory=dict)  # metrics that only the text of ncu's advice holds
    instructions: list[Instruction] = field(default_factory=list)


def collect(path: Path, results: list[Result], gpu_name: str | None, capability: str) -> Reading:
    reading = Reading(path, "ncu", "counters", "no profiled kernel", vendor="nvidia")
    digits = "".join(filter(str.isdigit, capability))
    architecture = f"sm_{digits.ljust(2, '0')}" if digits else None  # a spreadsheet turns 9.0 into 9
    reading.gpu = Gpu(gpu_name, "nvidia", architecture)
    for result in results:
        values = result.values
        registers = next((round(values[name]) for name in _REGISTERS if name in values), None)
        shared = next((round(values[a] + values[b]) for a, b in _SHARED if a in values and b in values), None)
        metrics = {name: value for name, value in values.items() if not name.startswith(_DESCRIPTIVE)}
        shape = Shape(result.grid, result.block, registers, shared)
        reading.kernels[result.kernel].add(result.duration_ns, shape, metrics)
        counted = RawLaunch(shape, result.duration_ns, {**result.from_rules, **values}, result.instructions, "nvidia")
        reading.counted[result.kernel].append(counted)
    if untimed := sum(result.duration_ns is None for result in results):
        reading.warnings.append(
            f"{path.name} has {amount(untimed, 'launch')} with no duration: {DURATION} is absent or not a number."
        )
    reading.origin = frozenset((number, item.grid, item.block) for number, item in enumerate(results))
    return reading
