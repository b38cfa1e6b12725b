"""Nsight Compute's own report file, through NVIDIA's ncu-report package or a local ncu."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from chisel.errors import InputError
from chisel.profilers.formats import csv_table, vendor_tool
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.formats.text_lines import Lines
from chisel.profilers.ncu import read_csv, read_json, read_source
from chisel.profilers.reading import Reading

MAGIC = b"NVR\0"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_LEAST_WAIT_S, _WAIT_FOR_A_BYTE_S = 30, 1e-5
_PAYLOAD_SIZE_FIELD = 5  # of BlockHeader, in Nsight Compute's extras/FileFormat/ProfilerReport.proto


def read(path: Path, head: bytes) -> list[Reading] | None:
    if head.startswith(_ZSTD_MAGIC) and path.suffix.lower() == ".ncu-repz":
        return _read_compressed(path)
    if not head.startswith(MAGIC):
        return None
    _check_length(path)
    return _read_plain(path)


def _read_compressed(path: Path) -> list[Reading]:
    """A .ncu-repz is a .ncu-rep in zstd. It is unpacked here, since NVIDIA's readers do not notice one that is cut."""
    import zstandard

    with tempfile.TemporaryDirectory() as folder:
        unpacked = Path(folder, path.name).with_suffix(".ncu-rep")
        try:
            with path.open("rb") as source, unpacked.open("wb") as file:
                shutil.copyfileobj(zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True), file)
            _check_length(unpacked)
            readings = _read_plain(unpacked)
        except zstandard.ZstdError as error:
            raise InputError(f"{path} is damaged: {error}.", "Copy it again.") from error
        except InputError as error:
            raise InputError(error.message.replace(str(unpacked), str(path)), error.hint) from error
    return [replace(reading, path=path) for reading in readings]


def _read_plain(path: Path) -> list[Reading]:
    return [_read_with_package(path)] if importlib.util.find_spec("ncu_report") else _read_with_ncu(path)


def _read_with_package(path: Path) -> Reading:
    hint = "Upgrade the ncu-report package, or export it with `ncu --import REPORT --csv --page raw`."
    limit_s = _LEAST_WAIT_S + _WAIT_FOR_A_BYTE_S * path.stat().st_size
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "reading")
        # The package refuses a path that is not UTF-8, and no such path is printable.
        report = path if str(path).isprintable() else shutil.copyfile(path, Path(folder, "report.ncu-rep"))
        command = [sys.executable, "-P", "-m", "chisel_agent.steps.export_ncu", str(report), str(result)]
        same_packages = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        try:
            child = subprocess.run(command, capture_output=True, env=same_packages, timeout=limit_s)
        except subprocess.TimeoutExpired as error:
            raise InputError(f"{path} is damaged: ncu-report has not read it in {limit_s:.0f} s.", hint) from error
        if child.returncode:
            said = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] if child.returncode == 1 else ""
            raise InputError(f"{path} is damaged, or from a newer ncu: {said or 'ncu-report crashed'}.", hint)
        return read_json.parse(path, result.read_bytes())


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
            if not vendor_tool.export(command, path, hint, file):
                raise InputError(f"This machine's ncu cannot open {path}.", hint)
        found, signature = next(csv_table.load(page, Lines(page), [columns for columns, _ in read_csv.FORMATS]))
        readings = dict(read_csv.FORMATS)[signature](found)
        command[command.index("raw")] = "source"
        for view in ("sass", "cuda,sass"):  # the second has only kernels with line information
            with page.open("wb") as file:
                vendor_tool.export([*command, "--print-source", view], path, hint, file)
            readings += [found for found in read_source.read(page, b"") or [] if not found.warnings]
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


FORMATS = (FileFormat(read, (".ncu-rep", ".ncu-repz")),)
