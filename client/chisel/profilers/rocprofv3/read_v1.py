"""The CSV of rocprof's version 1, and the one with a column for each counter that rocprof-compute writes."""

import re
from typing import Any

from chisel.model.timeline import Shape
from chisel.profilers.formats.base import CsvFormat
from chisel.profilers.formats.csv_table import Row, Table, key_of
from chisel.profilers.reading import Reading
from chisel.profilers.rocprofv3 import common as amd

# The columns that describe a dispatch. Any other is a counter.
_DESCRIPTIVE = re.compile(
    r"index|kernelname|(gpu|queue|p|t|dispatch|correlation|agent|kernel|stream|node)id|queueindex|grd|wgr|lds|scr|(arch|accum)?[vs]gpr|fbar|wavesize|sig|obj"
    r"|(dispatch|begin|end|complete|duration)ns"
    r"|\w+timestamp|(grid|workgroup)size|ldsperworkgroup|scratchperworkitem|kind|"
)


def _read(found: Table) -> list[Reading]:
    start, end = ("beginns", "endns") if found.has("endns") else ("starttimestamp", "endtimestamp")
    counters = [title for title in found.header if _is_counter(found, title)]
    trace = amd.new_reading(found.path, "kernels", "a kernel trace with no rows")
    dispatches: dict[Any, amd.Dispatch] = {}
    for number, row in enumerate(found.rows("kernelname")):
        name = amd.kernel_name(row.text("kernelname"))
        span = (row.required_ns(start), row.required_ns(end)) if found.has(end) else None
        scratch_bytes = _first(row, "scr", "scratchperworkitem")
        if span and not counters:
            place = amd.Place(row.whole("pid") or 0, row.whole("gpuid") or 0, row.whole("queueid") or 0, None)
            amd.add_kernel(trace, name, span, _shape(row), scratch_bytes, place)
            continue
        dispatches[number] = dispatch = amd.Dispatch(name, span, _shape(row), scratch_bytes)
        for title in counters:
            value = row.number(key_of(title))
            dispatch.count(re.sub(r"\[\d+\]$", "", title), None if value is None else float(value))
    reading = amd.counters(found.path, dispatches, {}) if dispatches else trace
    reading.tool = "rocprof"
    if dispatches and not found.has(end):
        reading.warnings.append(f"{found.path.name} has no times. rocprof records them with --timestamp on.")
    return [reading]


def _is_counter(found: Table, title: str) -> bool:
    """A column of somebody's notes has no numbers."""
    return not _DESCRIPTIVE.fullmatch(key_of(title)) and any(cell[:1].isdigit() for cell in found.peers(key_of(title)))


def _first(row: Row, *keys: str) -> int | None:
    return next((row.whole(key) for key in keys if row.table.has(key)), None)


def _shape(row: Row) -> Shape:
    """These files give only the products of the three sizes."""
    grid, group = _first(row, "grd", "gridsize"), _first(row, "wgr", "workgroupsize")
    return amd.shape(
        [grid, 1, 1], [group, 1, 1], _first(row, "archvgpr", "vgpr"), _first(row, "lds", "ldsperworkgroup")
    )


FORMATS = (
    CsvFormat(("kernelname", "grd", "wgr"), _read),
    CsvFormat(("kernelname", "beginns", "endns"), _read),
    CsvFormat(("kernelname", "gridsize", "workgroupsize", "ldsperworkgroup"), _read),
)
