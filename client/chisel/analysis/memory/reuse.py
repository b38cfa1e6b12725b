"""Which instructions read what others brought in or wrote, within one launch."""

from collections import Counter

from chisel.analysis.memory import rows
from chisel.analysis.memory.tool import MemoryTool
from chisel.model.memory_trace import SECTOR_BYTES, Recording, Traced
from chisel.model.sections import Analysis, Table

_NOTE = (
    "A sector is owned by its last writer, or else by its first reader, and each later read is counted against that "
    "owner. Reuse in one warp or block can move to registers or shared memory; between blocks it depends on L2."
)


def analyse(recording: Recording) -> Analysis:
    found = [row for entry in rows.detailed(recording) for row in _pairs(*entry)]
    columns = {"kernel": "", "buffer": "Buffer", "reader": "Read at", "origin": "After", "origin_kind": "Which is a"}
    columns |= {"scope": "In", "reused_bytes": "Reused", "share_pct": "Of its reads", "incomplete": "Incomplete"}
    notes = [_NOTE] if found else ["No examined launch reads a sector twice, or reads one that it wrote."]
    return Analysis({"pairs": Table("Kernel", columns, found)}, notes=rows.coverage(recording) + notes)


def _pairs(number: int, launch: Traced) -> list[rows.Row]:
    """The instructions of one line count as one."""
    reused = Counter[tuple[str, str, str, str, str]]()
    for origin, reader, scope, sectors in launch.edges or ():
        reused[reader.buffer.name, rows.instruction(reader), rows.instruction(origin), origin.kind, scope] += sectors
    read = Counter[tuple[str, str]]()
    if reused:
        for site in launch.sites:
            read[site.buffer.name, rows.instruction(site)] += 0 if site.kind == "store" else site.sectors
    return [
        {
            **rows.of_launch(number, launch),
            **dict(zip(("buffer", "reader", "origin", "origin_kind", "scope"), pair, strict=True)),
            "reused_bytes": SECTOR_BYTES * sectors,
            "share_pct": rows.share(sectors, read[pair[:2]]),
            "incomplete": rows.gap(launch, "reuse"),
        }
        for pair, sectors in reused.most_common()
    ]


TOOL = MemoryTool(analyse, ("accesses", "reuse"))
