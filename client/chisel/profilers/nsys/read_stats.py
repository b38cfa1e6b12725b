"""The CSV reports of `nsys stats`: the summary of kernels, and the trace of the GPU."""

import re
from decimal import Decimal

from chisel.model.profile import Dimensions
from chisel.model.run import Gpu
from chisel.model.timeline import NO_LINK, Label, Shape, Timeline
from chisel.profilers.formats.base import CsvFormat
from chisel.profilers.formats.csv_table import Row, Table
from chisel.profilers.reading import Reading, Totals

_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_ENDS = {"h": "host", "d": "device", "a": "device", "p": "peer"}
_DIRECTION = re.compile(r"(?i)\b([hdap])(?:ost|evice|rray|eer)?-?to-?([hdap])")


def _summary(found: Table) -> list[Reading]:
    reading = Reading(found.path, "nsys", "summary", "a summary of no kernels", vendor="nvidia")
    name = "name" if found.has("name") else "operation"
    rows = list(found.rows(name, "instances", "totaltime"))
    for row in rows:
        if found.has("category") and row.text("category") != "CUDA_KERNEL":
            continue
        launches, count = reading.kernels[row.text(name)], row.whole("instances")
        if not count:
            raise row.problem("instances", "is not a number of launches")
        launches.count += count
        own = Totals(row.required_ns("totaltime"), row.nanoseconds("min"), row.nanoseconds("max"))
        launches.totals = own.plus(launches.totals)
    reading.origin = frozenset((name, launches.totals) for name, launches in reading.kernels.items())
    covered = sum(row.number("time") or 0 for row in rows)
    # Each is rounded to one decimal. A spreadsheet may have turned them into fractions.
    if 1.01 < covered < 99.9 - 0.1 * len(rows):
        reading.warnings.append(f"{found.path.name} is cut off or filtered: its rows cover {covered:.1f}% of the time.")
    return [reading]


def _trace(found: Table) -> list[Reading]:
    timeline, gpu_name = Timeline(), None
    for row in found.rows("name", "start", "duration"):
        start_ns, name = row.required_ns("start"), row.text("name")
        named = re.fullmatch(r"(.*?) ?\((\d{1,9})\)", row.text("device"))
        gpu_name, device = (gpu_name or named[1], int(named[2])) if named else (gpu_name, 0)
        if name.startswith("[CUDA ") or (row.text("bytes") and not row.text("grdx")):
            label = Label(_direction(name), size_bytes=_size_bytes(row, "bytes"))
        else:
            # The report rounds shared memory to kilobytes, which is too coarse to be of use.
            label = Label(name, Shape(_dimensions(row, "grd"), _dimensions(row, "blk"), row.whole("regtrd")))
        title = f"GPU {device}, stream {row.whole('strm') or 0}"
        track = timeline.track("kernel" if label.shape else "copy", title, device=device)
        end_ns = start_ns + row.required_ns("duration")
        track.add(start_ns, end_ns, timeline.label(label), row.whole("corrid") or NO_LINK)
    readings = Reading.of_timeline(found.path, "nsys", "a trace in which no kernel ran", timeline)
    for reading in readings:
        reading.has_own_clock, reading.vendor, reading.gpu = True, "nvidia", Gpu(gpu_name, "nvidia")
    return readings


def _direction(name: str) -> str:
    """From names such as "[CUDA memcpy Host-to-Device]", and "[CUDA memcpy HtoD]" of older versions."""
    if (ends := _DIRECTION.search(name)) is None:
        return "memset" if "memset" in name else "unknown"
    return f"{'unified_' if 'Unified' in name else ''}{_ENDS[ends[1].lower()]}_to_{_ENDS[ends[2].lower()]}"


def _size_bytes(row: Row, key: str) -> int | None:
    value, factor = row.number(key), _BYTES.get(row.table.units.get(key, "b").lower())
    return None if value is None or factor is None else round(value * Decimal(factor))


def _dimensions(row: Row, prefix: str) -> Dimensions | None:
    x, y, z = (row.whole(prefix + axis) for axis in "xyz")
    return (x, y, z) if x and y and z else None


def _other(found: Table) -> list[Reading]:
    holds = "a report of `nsys stats` other than cuda_gpu_kern_sum and cuda_gpu_trace"
    return [Reading(found.path, "nsys", "other", holds, vendor="nvidia")]


FORMATS = (
    CsvFormat(("totaltime", "instances", "name"), _summary),
    CsvFormat(("totaltime", "instances", "category", "operation"), _summary),
    CsvFormat(("start", "duration", "grdx", "name"), _trace),
    CsvFormat(("totaltime", "numcalls", "name"), _other),
    CsvFormat(("totaltime", "count", "operation"), _other),
    CsvFormat(("totaltime", "instances", "range"), _other),
)
