"""Nsight Systems' SQLite export."""

import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from chisel.errors import InputError
from chisel.readers import database
from chisel.readers.database import Database
from chisel.readers.reading import Reading, Shape
from chisel.records import Gpu

REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"

_DIRECTIONS = {
    **dict.fromkeys((1, 3), "host_to_device"),  # 3 to 7 have a CUDA array at one end
    **dict.fromkeys((2, 4), "device_to_host"),
    **dict.fromkeys((5, 6, 7, 8), "device_to_device"),
    9: "host_to_host",
    10: "peer_to_peer",
    11: "unified_host_to_device",
    12: "unified_device_to_host",
    13: "unified_device_to_device",
}
_SHAPE = (
    "gridX",
    "gridY",
    "gridZ",
    "blockX",
    "blockY",
    "blockZ",
    "registersPerThread",
    "staticSharedMemory",
    "dynamicSharedMemory",
)


def recognises(source: Database) -> bool:
    return "StringIds" in source.tables


def read(source: Database) -> list[Reading]:
    facts = {
        name: value
        for table in ("META_DATA_EXPORT", "EXPORT_META_DATA")
        for name, value in source.rows(table, "name", "value")
    }
    kernels = Reading(
        source.path, "nsys", "kernels", "a trace in which no kernel ran", facts.get("EXPORT_PRODUCT_VERSION")
    )
    devices = _read_kernels(source, kernels)
    kernels.gpu = _gpu(source, devices)
    copies = Reading(source.path, "nsys", "copies")
    for start, end, size, kind in source.rows("CUPTI_ACTIVITY_KIND_MEMCPY", "start", "end", "bytes", "copyKind"):
        copies.add_copy(_DIRECTIONS.get(kind, "unknown"), start, end, size)
    for start, end, size in source.rows("CUPTI_ACTIVITY_KIND_MEMSET", "start", "end", "bytes"):
        copies.add_copy("memset", start, end, size)
    graphs = Reading(source.path, "nsys", "graphs")
    for start, end in source.rows("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "start", "end"):
        graphs.add_span(start, end)
    if graphs.starts_ns:
        graphs.warnings.append(
            f"{len(graphs.starts_ns)} graph launches hide their kernels. Record with --cuda-graph-trace=node."
        )
    if any("Not all CUDA events" in text for (text,) in source.rows("DIAGNOSTIC_EVENT", "text")):
        kernels.warnings.append(
            "nsys may have missed kernels of a process that was stopped, crashed or skipped its exit handlers."
        )
    return [kernels, copies, graphs]


def _read_kernels(source: Database, reading: Reading) -> set[int]:
    table = "CUPTI_ACTIVITY_KIND_KERNEL"
    if table not in source.tables:
        return set()
    names = dict(source.query(f"SELECT id, value FROM StringIds WHERE id IN (SELECT demangledName FROM {table})"))
    devices, shapes = set(), dict[tuple[int, ...], Shape]()
    for row in source.rows(table, "start", "end", "demangledName", optional=("deviceId", *_SHAPE)):
        if (sizes := row[4:]) not in shapes:
            shapes[sizes] = Shape() if None in sizes else Shape(sizes[:3], sizes[3:6], sizes[6], sizes[7] + sizes[8])
        reading.kernels[str(names.get(row[2], f"unnamed kernel {row[2]}"))].add(
            reading.add_span(row[0], row[1]), shapes[sizes]
        )
        devices.add(row[3])
    return devices


def _gpu(source: Database, devices: set[int]) -> Gpu | None:
    # A kernel's deviceId is CUDA's number, which CUDA_VISIBLE_DEVICES can set apart from nsys's.
    used = {
        gpu for cuda, gpu in source.rows("TARGET_INFO_CUDA_DEVICE", "cudaId", "gpuId") if cuda in devices
    } or devices
    rows = source.rows("TARGET_INFO_GPU", "id", "name", optional=("totalMemory", "computeMajor", "computeMinor"))
    for _, name, memory, major, minor in sorted(rows, key=lambda row: row[0] not in used):
        return Gpu(str(name), "nvidia", f"sm_{major}{minor}" if major else None, memory)
    return None


def read_report(path: Path) -> list[Reading]:
    """A .nsys-rep is a closed format that only nsys reads."""
    hint = f"Run `nsys export --type sqlite {path.name}` where it was made, and analyze the .sqlite file."
    if shutil.which("nsys") is None:
        raise InputError(f"{path} is an Nsight Systems report, and this machine has no nsys to open it.", hint)
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export.sqlite")
        command = ["nsys", "export", "--type", "sqlite", "--output", str(export), str(path.resolve())]
        if subprocess.run(command, capture_output=True).returncode or not export.exists():
            raise InputError(f"This machine's nsys cannot open {path}: it is cut off, or from a newer version.", hint)
        with database.opened(export) as source:
            return [replace(reading, path=path) for reading in read(source)]
