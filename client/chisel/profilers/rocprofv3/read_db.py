"""rocprofv3's SQLite database, its default from ROCm 7.0."""

import json
from typing import Any

from chisel.profilers.formats.base import DatabaseFormat
from chisel.profilers.formats.sqlite import Database
from chisel.profilers.reading import Reading
from chisel.profilers.rocprofv3 import common as amd

_SIZES = tuple(f"{size}_{axis}" for size in ("grid", "workgroup") for axis in "xyz")
_LINK = "stack_id"  # the CSV's correlation id. corr_id is another


def read(source: Database) -> list[Reading] | None:
    if "kernels" not in source.tables or not any(name.startswith("rocpd_") for name in source.tables):
        return None
    kernels, device = _kernels(source), {}
    for kind, name, product, more in source.rows(
        "rocpd_info_agent", "type", optional=("name", "product_name", "extdata")
    ):
        if kind == "GPU" and kernels.gpu is None:
            kernels.gpu, facts = amd.gpu(str(name or ""), str(product or "")), _extra(more)
            device = {
                fact: facts[fact.lower()] for fact in amd.DEVICE_FACTS if isinstance(facts.get(fact.lower()), int)
            }
    readings = [kernels, _copies(source), _host(source), _counters(source, device)]
    for reading in readings:
        reading.is_fullest_export = True  # the CSV files lack the sizes of copies
    return readings


def _kernels(source: Database) -> Reading:
    # The summary views are not used: they differ between builds, and some count in microseconds.
    reading = amd.new_reading(source.path, "kernels", "a trace in which no kernel ran")
    registers = dict(source.rows("kernel_symbols", "id", optional=("arch_vgpr_count",)))
    optional = ("kernel_id", "lds_size", "scratch_size", "pid", "agent_abs_index", "stream_id", _LINK, *_SIZES)
    for name, start, end, kernel_id, lds, scratch, pid, agent, stream, link, *sizes in source.rows(
        "kernels", "name", "start", "end", optional=optional
    ):
        shape = amd.shape(sizes[:3], sizes[3:], registers.get(kernel_id), lds)
        place = amd.Place(pid or 0, agent or 0, stream or 0, link)
        amd.add_kernel(reading, str(name), (start, end), shape, scratch, place)
    return reading


def _copies(source: Database) -> Reading:
    reading = amd.new_reading(source.path, "copies")
    optional = ("pid", "src_agent_abs_index", "dst_agent_abs_index", "stream_id", _LINK)
    for name, start, end, size, pid, sender, receiver, stream, link in source.rows(
        "memory_copies", "name", "start", "end", "size", optional=optional
    ):
        agent = receiver if "HOST_TO" in str(name) else sender
        amd.add_copy(reading, str(name), (start, end), size, amd.Place(pid or 0, agent or 0, stream or 0, link))
    return reading


def _host(source: Database) -> Reading:
    reading = amd.new_reading(source.path, "other")
    for name, start, end, domain, pid, tid, link, more in source.rows(
        "regions", "name", "start", "end", optional=("category", "pid", "tid", _LINK, "extdata")
    ):
        if start is not None and end is not None:
            name = _extra(more).get("message", name) if "MARKER" in str(domain) else name
            amd.add_host(reading, str(domain), str(name), (start, end), pid or 0, tid or 0, link)
    return reading


def _counters(source: Database, device: dict[str, float]) -> Reading:
    dispatches: dict[Any, amd.Dispatch] = {}
    columns = ("dispatch_id", "kernel_name", "counter_name", "value")
    for number, kernel, counter, value, pid, start, end, registers, scratch in source.rows(
        "counters_collection", *columns, optional=("pid", "start", "end", "vgpr_count", "scratch_size")
    ):
        span = None if start is None or end is None else (start, end)
        dispatch = dispatches.setdefault(
            (pid, number), amd.Dispatch(str(kernel), span, amd.shape([], [], registers, None), scratch)
        )
        dispatch.count(str(counter), value)
    return amd.counters(source.path, dispatches, device)


def _extra(text: str | None) -> dict[str, Any]:
    try:
        found = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


FORMATS = (DatabaseFormat(read),)
