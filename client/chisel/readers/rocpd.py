"""rocprofv3's SQLite database, its default from ROCm 7.0."""

from typing import Any

from chisel.readers import amd
from chisel.readers.database import Database
from chisel.readers.reading import Reading

_SIZES = tuple(f"{size}_{axis}" for size in ("grid", "workgroup") for axis in "xyz")


def recognises(source: Database) -> bool:
    return "kernels" in source.tables and any(name.startswith("rocpd_") for name in source.tables)


def read(source: Database) -> list[Reading]:
    # Not the summary views: they differ between builds, and some count in microseconds.
    kernels = Reading(source.path, amd.TOOL, "kernels", "a trace in which no kernel ran")
    registers = dict(source.rows("kernel_symbols", "id", optional=("arch_vgpr_count",)))
    optional = ("kernel_id", "lds_size", *_SIZES)
    for name, start, end, kernel_id, lds, *sizes in source.rows("kernels", "name", "start", "end", optional=optional):
        shape = amd.shape(sizes[:3], sizes[3:], registers.get(kernel_id), lds)
        kernels.kernels[str(name)].add(kernels.add_span(start, end), shape)
    agents = source.rows("rocpd_info_agent", "type", optional=("name", "product_name"))
    kernels.gpu = next((amd.gpu(name or "", product or "") for kind, name, product in agents if kind == "GPU"), None)
    copies = Reading(source.path, amd.TOOL, "copies")
    for name, start, end, size in source.rows("memory_copies", "name", "start", "end", "size"):
        copies.add_copy(amd.direction(str(name)), start, end, size)
    return [kernels, copies, _counters(source)]


def _counters(source: Database) -> Reading:
    dispatches: dict[Any, amd.Dispatch] = {}
    columns, optional = ("dispatch_id", "kernel_name", "counter_name", "value"), ("pid", "start", "end", "vgpr_count")
    for number, kernel, counter, value, pid, start, end, registers in source.rows(
        "counters_collection", *columns, optional=optional
    ):
        span = None if start is None or end is None else (start, end)
        dispatch = dispatches.setdefault(
            (pid, number), amd.Dispatch(str(kernel), span, amd.shape([], [], registers, None))
        )
        dispatch.count(str(counter), value)
    return amd.counters(source.path, dispatches)
