"""The sectors that one block touches: how often, from how many warps, and by how many instructions."""

from collections import defaultdict
from dataclasses import dataclass, field

from chisel.analysis.memory import rows
from chisel.analysis.memory.tool import MemoryTool
from chisel.model.memory_trace import SECTOR_BYTES, Buffer, Recording, Traced
from chisel.model.sections import Analysis, Heatmap, Table

_ROW_BYTES, _MOST_ROWS = 64 * SECTOR_BYTES, 48


@dataclass
class _Sector:
    accesses: int = 0
    warps: int = 0
    instructions: set[int] = field(default_factory=set)


_Sectors = dict[Buffer, dict[int, _Sector]]  # by their offset in the buffer


def analyse(recording: Recording) -> Analysis:
    buffers: list[rows.Row] = []
    every: list[rows.Row] = []
    heatmaps: list[Heatmap] = []
    for number, launch in (entry for entry in rows.detailed(recording) if entry[1].cells):
        sectors = _sectors(launch)
        which = {**rows.of_launch(number, launch), "block": rows.coordinates(launch.chosen_block, launch.grid)}
        for buffer, own in sectors.items():
            buffers.append(
                {
                    **which,
                    "buffer": buffer.name,
                    **_summary(list(own.values())),
                    "incomplete": rows.gap(launch, "heatmap"),
                }
            )
            every += (
                {
                    "launch": number,
                    "buffer": buffer.name,
                    "offset": offset,
                    "accesses": sector.accesses,
                    "warps": sector.warps.bit_count(),
                    "instructions": len(sector.instructions),
                }
                for offset, sector in sorted(own.items())
            )
        if len(heatmaps) < rows.MOST_HEATMAPS:
            heatmaps.append(_picture(launch, sectors))
    columns = {
        "kernel": "",
        "launch": "Launch",
        "block": "Block",
        "buffer": "Buffer",
        "sectors": "Sectors",
        "accesses": "Accesses",
    }
    columns |= {"shared_sectors": "Shared by warps", "most_warps": "Most warps", "incomplete": "Incomplete"}
    notes = (
        [] if buffers else ["No examined launch has that block, or it touches no global memory. --block chooses one."]
    )
    return Analysis(
        {"buffers": Table("Kernel", columns, buffers), "sectors": Table("Each sector", {}, every)},
        heatmaps,
        notes=rows.coverage(recording) + notes,
    )


def _sectors(launch: Traced) -> _Sectors:
    found: _Sectors = defaultdict(lambda: defaultdict(_Sector))
    for cell in sorted(launch.cells or (), key=lambda cell: (cell.site.buffer.made_ns, cell.address)):
        start = (cell.site.buffer.address or 0) // SECTOR_BYTES * SECTOR_BYTES
        sector = found[cell.site.buffer][cell.address - start]
        sector.accesses += cell.accesses
        sector.warps |= cell.warps
        sector.instructions.add(cell.site.offset)
    return found


def _summary(sectors: list[_Sector]) -> rows.Row:
    warps = [sector.warps.bit_count() for sector in sectors]
    return {
        "sectors": len(sectors),
        "accesses": sum(sector.accesses for sector in sectors),
        "shared_sectors": sum(count > 1 for count in warps),
        "most_warps": max(warps),
    }


def _picture(launch: Traced, sectors: _Sectors) -> Heatmap:
    labels, cells, left_out = [], [], 0
    for buffer, own in sectors.items():
        starts = sorted({offset // _ROW_BYTES * _ROW_BYTES for offset in own})
        room = max(1, _MOST_ROWS // len(sectors))
        left_out += len(starts[room:])
        for start in starts[:room]:
            labels.append(f"{buffer.name} +{start:#x}")
            offsets = range(start, start + _ROW_BYTES, SECTOR_BYTES)
            cells.append([own[offset].accesses if offset in own else 0 for offset in offsets])
    across = f"The 64 sectors from each offset, for block {rows.coordinates(launch.chosen_block, launch.grid)}"
    if left_out:
        across += f"; {left_out:,} more rows are not drawn"
    return Heatmap(launch.kernel, across, "accesses", labels, cells)


TOOL = MemoryTool(analyse, ("accesses", "heatmap"))
