"""Nsight Compute's own report file, through NVIDIA's ncu-report package or a local ncu."""

import math
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from chisel.errors import InputError
from chisel.readers import ncu, ncu_csv, table
from chisel.readers.numbers import base_unit
from chisel.readers.reading import Reading
from chisel.records import Dimensions

MAGIC = b"NVR\0"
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
    return ncu.Result(name, _dimensions(values, "grid"), _dimensions(values, "block"), duration_ns, values)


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
        found, signature = table.load(page, list(ncu_csv.LAYOUTS))
        return [replace(reading, path=path) for reading in ncu_csv.LAYOUTS[signature](found)]


def _check_length(path: Path) -> None:
    """NVIDIA's readers return what they can of half a file, and say nothing. So walk its blocks."""
    size, position, is_file_header = path.stat().st_size, len(MAGIC), True
    with path.open("rb") as file:
        while position < size or is_file_header:
            file.seek(position)
            length = int.from_bytes(file.read(4), "little")
            position += 4 + length
            if position <= size and not is_file_header:
                position += _payload_size(file.read(length))
            is_file_header = False
    if position > size:
        raise InputError(f"{path} is cut off or damaged: it ends within a block, at {size:,} bytes.", "Copy it again.")


def _payload_size(header: bytes) -> int:
    """One field of a protobuf message whose other fields are numbers or strings."""
    position = 0
    while position < len(header):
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
