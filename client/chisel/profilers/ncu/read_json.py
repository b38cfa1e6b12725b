"""An ncu report as chisel_agent/steps/export_ncu.py writes it."""

import re
from pathlib import Path

import msgspec

from chisel.errors import InputError
from chisel.model.counters import Instruction
from chisel.model.profile import Dimensions
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.formats.numbers import base_unit
from chisel.profilers.ncu import metrics as ncu
from chisel.profilers.reading import Reading


class _Result(msgspec.Struct):
    kernel: str
    metrics: dict[str, tuple[float | str, str]]  # a value and its unit
    instructions: list[Instruction]


class _Report(msgspec.Struct):
    results: list[_Result]


def read(path: Path, head: bytes) -> list[Reading] | None:
    return [parse(path, path.read_bytes())] if re.match(rb'\{\s*"chisel_ncu": ?1,', head) else None


def parse(path: Path, content: bytes) -> Reading:
    try:
        results = msgspec.json.decode(content, type=_Report).results
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.", "Analyze the .ncu-rep file beside it.") from error
    if any(not one.text.split() for result in results for one in result.instructions):
        raise InputError(f"{path} is damaged: an instruction has no text.", "Analyze the .ncu-rep file beside it.")
    if results and not any(result.metrics for result in results):
        reading = Reading(path, "ncu", "other", "ncu's instructions, which have no launches or times", vendor="nvidia")
        reading.code = [(result.kernel, result.instructions) for result in results if result.instructions]
        return reading
    first = {name: value for result in results[:1] for name, (value, _) in result.metrics.items()}
    parts = (first.get(f"device__attribute_compute_capability_{part}") for part in ("major", "minor"))
    capability = "".join(f"{part:.0f}" for part in parts if isinstance(part, float))
    return ncu.collect(path, list(map(_launch, results)), str(first.get(ncu.GPU_NAME) or "") or None, capability)


def _launch(result: _Result) -> ncu.Result:
    values = {
        name.lower(): value * float(base_unit(unit)[1])
        for name, (value, unit) in result.metrics.items()
        if isinstance(value, float)
    }
    duration_ns = round(values[ncu.DURATION]) if ncu.DURATION in values else None
    grid, block = _dimensions(values, "grid"), _dimensions(values, "block")
    return ncu.Result(result.kernel, grid, block, duration_ns, values, instructions=result.instructions)


def _dimensions(values: dict[str, float], which: str) -> Dimensions | None:
    x, y, z = (round(values.get(f"launch__{which}_dim_{axis}", 0)) for axis in "xyz")
    return (x, y, z) if x else None


FORMATS = (FileFormat(read, (".json",)),)
