"""Nsight Compute's own report file, through NVIDIA's ncu-report package or a local ncu."""

import math
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from chisel.counted import Instruction, Place
from chisel.errors import InputError
from chisel.readers import ncu, ncu_csv, ncu_source, table
from chisel.readers.lines import Lines
from chisel.readers.numbers import base_unit
from chisel.readers.reading import Reading
from chisel.records import Dimensions

MAGIC = b"NVR\0"
_STALLS = {
    "long_sb": "long_scoreboard",
    "short_sb": "short_scoreboard",
    "lg": "lg_throttle",
    "mio": "mio_throttle",
    "math": "math_pipe_throttle",
    **{name: name for name in ("barrier", "drain", "wait", "not_selected")},
}
_PAYLOAD_SIZE_FIELD = 5  # of BlockHeader, in Nsight Compute's extras/FileFormat/ProfilerReport.proto


def read(path: Path) -> list[Reading]:
    _check_length(path)
    try:
        import ncu_report
    except ImportError:
        return _read_with_ncu(path)
    try:
        report = ncu_report.load_report(str(path))
        actions = [action for recorded_range in report for action in recorded_range]
        results = list(map(_result, actions))
    except (RuntimeError, ValueError, TypeError) as error:
        hint = "Upgrade the ncu-report package, or export it with `ncu --import REPORT --csv --page raw`."
        raise InputError(f"{path} is damaged, or from a newer ncu: {error}.", hint) from error
    first = {name: actions[0][name].value() for name in actions[0] if name.startswith("device__")} if actions else {}
    capability = "".join(
        str(first.get(f"device__attribute_compute_capability_{part}", "")) for part in ("major", "minor")
    )
    return [ncu.collect(path, results, first.get(ncu.GPU_NAME), capability)]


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
    names = {field: titles[1] for field, titles in ncu_source.FIELDS.items()}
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


def _read_with_ncu(path: Path) -> list[Reading]:
    export = ["--csv", "--page", "raw", "--print-units", "base"]
    hint = (
        'Install chisel with its ncu extra (pip install ".[ncu]" in its checkout), '
        f"or analyze the output of `ncu --import {path.name} {' '.join(export)}`."
    )
    if shutil.which("ncu") is None:
        raise InputError(f"{path} is an Nsight Compute report, and nothing here can open one.", hint)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, path.name)
        with page.open("wb") as file:
            command = ["ncu", "--import", str(path.resolve()), *export]
            if subprocess.run(command, stdout=file, env={**os.environ, "LC_ALL": "C"}).returncode:
                raise InputError(f"This machine's ncu cannot open {path}.", hint)
        found, signature = table.load(page, Lines(page), list(ncu_csv.LAYOUTS))
        readings = ncu_csv.LAYOUTS[signature](found)
        command[command.index("raw")] = "source"
        for view in ("sass", "cuda,sass"):  # the second has only kernels with line information
            with page.open("wb") as file:
                subprocess.run([*command, "--print-source", view], stdout=file, env={**os.environ, "LC_ALL": "C"})
            readings += [found for found in ncu_source.read(page, Lines(page)) or [] if not found.warnings]
        return [replace(reading, path=path) for reading in readings]


def _check_length(path: Path) -> None:
    """NVIDIA's readers return what they can of half a file, and say nothing. So walk its blocks."""
    size, position, is_file_header = path.stat().st_size, len(MAGIC), True
    with path.open("rb") as file:
        while position < size or is_file_header:
            file.seek(position)
            length = int.from_bytes(file.read(4), "little")
            position += 4 + length
            if not length and position <= size:
                raise InputError(f"{path} is damaged: it has an empty block at byte {position:,}.", "Copy it again.")
            if position <= size and not is_file_header:
                position += _payload_size(file.read(length))
            is_file_header = False
    if position > size:
        raise InputError(f"{path} is cut off or damaged: it ends within a block, at {size:,} bytes.", "Copy it again.")


def _payload_size(header: bytes) -> int:
    """One field of a protobuf message whose other fields are numbers or strings."""
    position = 0
    while position < len(header) and header[position]:  # no field has the number 0
        tag, position = _varint(header, position)
        value, position = _varint(header, position)
        if tag == _PAYLOAD_SIZE_FIELD << 3:
            return value
        position += value if tag & 7 == 2 else 0
    return 0


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    return value, len(data)
