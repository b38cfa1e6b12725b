"""rocprofv3's CSV files, from ROCm 6.2 to 7.x, and those that `rocpd convert` writes."""

import contextlib
import re
from pathlib import Path
from typing import Any

from chisel.errors import InputError
from chisel.model.columns import joined
from chisel.profilers.formats import csv_table
from chisel.profilers.formats.base import CsvFormat
from chisel.profilers.formats.csv_table import Row, Table
from chisel.profilers.formats.text_lines import Lines
from chisel.profilers.reading import Reading, Totals
from chisel.profilers.rocprofv3 import common as amd

_AGENTS = ("agenttype", "name", "nodeid")
# Every stats file has the same header, so only its name or its rows' names tell kernels from API calls.
_NOT_A_KERNEL = re.compile(
    r"_*(hip|nccl|roctx|rocDec|rocJpeg)[A-Z]\w*|hsa_\w+|(KERNEL|MEMORY|HIP|HSA|MARKER|SCRATCH|RCCL)_[A-Z_]+"
)
_DOUBLE_DIGITS = 15


def _kernel_trace(found: Table) -> list[Reading]:
    reading = amd.new_reading(found.path, "kernels", "a kernel trace with no rows")
    process = _process(found.path)
    for row in found.rows("kernelname", "starttimestamp", "endtimestamp"):
        grid, group = ([row.whole(f"{size}size{axis}") for axis in "xyz"] for size in ("grid", "workgroup"))
        lds_bytes = row.whole("ldsblocksize" if found.has("ldsblocksize") else "groupsegmentsize")
        shape = amd.shape(grid, group, row.whole("vgprcount"), lds_bytes)
        scratch_bytes = row.whole("scratchsize" if found.has("scratchsize") else "privatesegmentsize")
        place = _place(row, process, "agentid")
        amd.add_kernel(reading, row.text("kernelname"), _span(row), shape, scratch_bytes, place)
    _notice_rounding(reading)
    return [reading]


def _copy_trace(found: Table) -> list[Reading]:
    reading = amd.new_reading(found.path, "copies", "only memory copies")
    process = _process(found.path)
    for row in found.rows("direction", "starttimestamp", "endtimestamp"):
        agent = "destinationagentid" if "HOST_TO" in row.text("direction").upper() else "sourceagentid"
        amd.add_copy(reading, row.text("direction"), _span(row), None, _place(row, process, agent))
    return [reading]


def _counters(found: Table) -> list[Reading]:
    dispatches: dict[Any, amd.Dispatch] = {}
    for row in found.rows("kernelname", "countername", "dispatchid"):
        span = _span(row) if found.has("endtimestamp") else None
        shape = amd.shape([], [], row.whole("vgprcount"), row.whole("ldsblocksize"))
        key = row.whole("processid"), row.whole("dispatchid")
        value = row.number("countervalue")
        dispatch = dispatches.setdefault(
            key, amd.Dispatch(row.text("kernelname"), span, shape, row.whole("scratchsize"))
        )
        dispatch.count(row.text("countername"), None if value is None else float(value))
    reading = amd.counters(found.path, dispatches, _device_facts(found.path))
    if not dispatches:
        reading.holds = "no rows"
    if len({frozenset(dispatch.values) for dispatch in dispatches.values()}) > 1:
        reading.warnings.append(f"Some dispatches in {found.path.name} lack some counters; the file may be cut off.")
    _notice_rounding(reading)
    return [reading]


def _stats(found: Table) -> list[Reading]:
    rows = list(found.rows("name", "calls", "totaldurationns"))
    named = re.search(r"(kernel|api|domain|marker|memory_\w+)_stats", found.path.name)
    looks_other = bool(rows) and all(_NOT_A_KERNEL.fullmatch(row.text("name")) for row in rows)
    if named[1] != "kernel" if named else looks_other:
        return [amd.new_reading(found.path, "other", "statistics of API calls or domains")]
    reading = amd.new_reading(found.path, "summary", "kernel statistics with no rows")
    for row in rows:
        launches, total_ns = reading.kernels[amd.kernel_name(row.text("name"))], row.required_ns("totaldurationns")
        launches.count += row.whole("calls") or 0
        launches.totals = Totals(total_ns, row.nanoseconds("minns"), row.nanoseconds("maxns")).plus(launches.totals)
        if not launches.count:
            raise row.problem("calls", "is not a number of launches")
    reading.origin = frozenset((name, launches.totals) for name, launches in reading.kernels.items())
    covered = sum(row.number("percentage") or 0 for row in rows)
    # Each is rounded to two decimals. A spreadsheet may have turned them into fractions.
    if 1.01 < covered < 99.99 - 0.005 * len(rows):
        reading.warnings.append(
            f"{found.path.name} is cut off or filtered: its rows cover {covered:.2f}% of kernel time."
        )
    return [reading]


def _agents(found: Table) -> list[Reading]:
    reading = amd.new_reading(found.path, "other", "only a list of devices")
    if gpus := _gpus(found):
        reading.gpu = amd.gpu(gpus[0].text("name"), gpus[0].text("productname"))
    return [reading]


def _gpus(found: Table) -> list[Row]:
    return [row for row in found.rows("agenttype", "nodeid") if row.text("agenttype").upper() == "GPU"]


def _calls(found: Table) -> list[Reading]:
    reading, process = amd.new_reading(found.path, "other", "only API calls or markers"), _process(found.path)
    try:
        if found.has("endtimestamp"):
            for row in found.rows("domain", "starttimestamp", "endtimestamp"):
                thread, link = _number(row, "threadid"), _number(row, "correlationid")
                amd.add_host(reading, row.text("domain"), row.text("function"), _span(row), process, thread, link)
    except InputError as error:  # the kernels are worth having without these
        reading.timeline = None
        reading.warnings.append(f"{error.message} Its calls or ranges are left out.")
    return [reading]


def device_beside(path: Path) -> list[Reading]:
    """The GPU's name is in another file of the same set."""
    with contextlib.suppress(InputError, OSError):
        if agents := _agents_beside(path):
            return [Reading(path, amd.TOOL, "other", gpu=_agents(agents)[0].gpu)]
    return []


def _device_facts(path: Path) -> dict[str, float]:
    with contextlib.suppress(InputError, OSError):
        if agents := _agents_beside(path):
            for gpu in _gpus(agents):
                return {name: value for name in amd.DEVICE_FACTS if (value := gpu.whole(csv_table.key_of(name)))}
    return {}


def _agents_beside(path: Path) -> Table | None:
    prefix = re.fullmatch(r"(.+_)(kernel_trace|kernel_stats|counter_collection)\.csv", path.name)
    beside = path.with_name(prefix[1] + "agent_info.csv") if prefix else None
    return next(csv_table.load(beside, Lines(beside), [_AGENTS]))[0] if beside and beside.is_file() else None


def _process(path: Path) -> int:
    """Kernels and copies have no such column. Each process writes a set of files, whose names begin with its id."""
    numbers = re.findall(r"(\d{1,9})_(?=kernel|memory|hip|marker)", path.name)
    return int(numbers[-1]) if numbers else 0


def _place(row: Row, process: int, agent: str) -> amd.Place:
    stream = _number(row, "streamid" if row.table.has("streamid") else "queueid")
    return amd.Place(process, _number(row, agent), stream, _number(row, "correlationid"))


def _number(row: Row, key: str) -> int:
    """An id, as in "Agent 2". It only places an event, so one that a spreadsheet has mangled is no error."""
    text = row.text(key)
    return int((text if text.isdecimal() else re.sub(r"\D", "", re.sub(r"[.,]0{1,2}$", "", text)))[:18] or 0)


def _span(row: Row) -> tuple[int, int]:
    return row.required_ns("starttimestamp"), row.required_ns("endtimestamp")


def _notice_rounding(reading: Reading) -> None:
    """Spreadsheets keep 15 digits, and timestamps often have 16."""
    stamps = joined((reading.starts_ns, reading.ends_ns))
    stamps = stamps[stamps >= 10**_DOUBLE_DIGITS]
    if not (stamps % 10).any() and len(set(stamps.tolist())) >= 8:
        reading.warnings.append(
            f"The timestamps in {reading.path.name} have lost their last digits, as in a spreadsheet."
        )


FORMATS = (
    CsvFormat(("kernelname", "countername", "countervalue", "dispatchid"), _counters),
    CsvFormat(("kernelname", "starttimestamp", "endtimestamp"), _kernel_trace),
    CsvFormat(("direction", "starttimestamp", "endtimestamp"), _copy_trace),
    CsvFormat(("name", "calls", "totaldurationns"), _stats),
    CsvFormat(("domain", "function", "starttimestamp"), _calls),
    CsvFormat(_AGENTS, _agents),
)
