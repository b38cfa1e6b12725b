"""Reads a .ncu-rep with NVIDIA's ncu-report package. It is a program of its own, since damage can crash that package.

python -m chisel.profilers.ncu.rep_worker REPORT PICKLE
"""

import math
import pickle
import sys
from pathlib import Path
from typing import Any

from chisel.model.counters import Instruction, Place
from chisel.model.profile import Dimensions
from chisel.profilers.formats.numbers import base_unit
from chisel.profilers.ncu import metrics as ncu
from chisel.profilers.ncu import read_source
from chisel.profilers.reading import Reading

_STALLS = {
    "long_sb": "long_scoreboard",
    "short_sb": "short_scoreboard",
    "lg": "lg_throttle",
    "mio": "mio_throttle",
    "math": "math_pipe_throttle",
    **{name: name for name in ("barrier", "drain", "wait", "not_selected")},
}


def read(path: Path) -> Reading:
    import ncu_report

    actions = [action for recorded_range in ncu_report.load_report(str(path)) for action in recorded_range]
    first = {name: actions[0][name].value() for name in actions[0] if name.startswith("device__")} if actions else {}
    capability = "".join(
        str(first.get(f"device__attribute_compute_capability_{part}", "")) for part in ("major", "minor")
    )
    return ncu.collect(path, list(map(_result, actions)), str(first.get(ncu.GPU_NAME) or "") or None, capability)


def _result(action: Any) -> ncu.Result:
    values = {}
    for name in action:
        value = action[name].value()
        if isinstance(value, int | float) and math.isfinite(value):
            values[name.lower()] = value * float(base_unit(action[name].unit() or "")[1])
    duration_ns = round(values[ncu.DURATION]) if ncu.DURATION in values else None
    name = action.name(action.NameBase_DEMANGLED)
    return ncu.Result(
        name,
        _dimensions(values, "grid"),
        _dimensions(values, "block"),
        duration_ns,
        values,
        instructions=_instructions(action),
    )


def _instructions(action: Any) -> list[Instruction]:
    """What the source page would show."""
    code: dict[int, Instruction] = {}
    names = {field: titles[1] for field, titles in read_source.FIELDS.items()}
    names |= {short: f"smsp__pcsamp_warps_issue_stalled_{reason}" for short, reason in _STALLS.items()}
    files = {name: text.splitlines() for name, text in dict(action.source_files()).items()}
    for field, name in names.items():
        metric = action.metric_by_name(name)
        if metric is None or not metric.has_correlation_ids():
            continue
        addresses = metric.correlation_ids()
        for index in range(metric.num_instances()):
            address = addresses.as_uint64(index)
            if address not in code and (text := " ".join((action.sass_by_pc(address) or "").split())):
                code[address] = Instruction(address, text, place=_place(action.source_info(address), files))
            if address in code and field in _STALLS:
                code[address].stalls[field] = metric.as_uint64(index)
            elif address in code:
                setattr(code[address], field, metric.as_uint64(index))
    return sorted(code.values(), key=lambda instruction: instruction.address)


def _place(info: Any, files: dict[str, list[str]]) -> Place | None:
    if info is None:
        return None
    lines = files.get(info.file_name(), [])
    return Place(info.file_name(), info.line(), lines[info.line() - 1].strip() if 0 < info.line() <= len(lines) else "")


def _dimensions(values: dict[str, float], which: str) -> Dimensions | None:
    x, y, z = (round(values.get(f"launch__{which}_dim_{axis}", 0)) for axis in "xyz")
    return (x, y, z) if x else None


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(pickle.dumps(read(Path(sys.argv[1]))))
