"""A section for what each memory tool or plug-in found."""

from collections.abc import Iterator

from chisel.model import sections as stored
from chisel.model import units
from chisel.model.run import Run
from chisel.report.blocks import Block, Cell, Name, Section, Table, Text, rest_note

_CAPTIONS = {
    "footprint": "Loads, stores and atomics count threads. Touched counts each byte once, and the working set is the "
    "32-byte sectors that hold those bytes. Coalesced is the sectors that a warp needed over those that it asked for.",
    "hotness": "How often threads access each 2 MiB of addresses.",
    "heatmap": "How often one block accesses each 32-byte sector, in the first traced launch of a shape.",
    "blocks": "How evenly the blocks of a launch share its global-memory instructions.",
    "reuse": "Which lines read sectors that another line brought in or wrote, within one launch.",
    "trace": "The first addresses that each launch accessed, with their blocks and threads.",
    "tensors": "The tensors that each operator's kernels touched, and what to prefetch if they are in unified memory.",
    "timeline": "How much GPU memory was held over time, and by what at its peak.",
}


def sections(run: Run, top: int) -> Iterator[Section]:
    for number, (name, analysis) in enumerate(run.analyses.items()):
        tables = analysis.tables.values()
        blocks: list[Block] = [*analysis.curves, *(block for table in tables for block in _table(table, top))]
        blocks += analysis.heatmaps
        blocks += [Text(note, "note") for note in analysis.notes]
        blocks += [
            Text(f"{one.title}: all {one.row_count:,} rows are in {one.file}.", "note") for one in tables if one.file
        ]
        title = "Memory over time" if name == "timeline" else name.replace("_", " ").capitalize()
        yield Section(f"analysis-{number}", title, blocks, _CAPTIONS.get(name, ""), label=name)


def _table(table: stored.Table, top: int) -> list[Block]:
    """Leaves out the columns that are empty or zero in every row. The table's title heads the first."""
    keys = [key for index, key in enumerate(table.columns) if not index or any(row.get(key) for row in table.rows)]
    if not (keys and table.rows):
        return []
    header = [table.columns[keys[0]] or table.title, *(table.columns[key] for key in keys[1:])]
    words = {index for index, key in enumerate(keys) if any(isinstance(row.get(key), str) for row in table.rows)}
    rows = [[_cell(key, row.get(key)) for key in keys] for row in table.rows[:top]]
    return [Table(header, rows, words), *([] if table.file else rest_note(len(table.rows), top))]


def _cell(key: str, value: stored.Value) -> Cell:
    if value is None or isinstance(value, bool):
        return Cell({None: "", True: "yes", False: "no"}[value])
    if not isinstance(value, int | float):
        return Cell(Name(str(value)) if key == "kernel" else str(value))
    for ending, in_unit in (("_bytes", units.size), ("_pct", units.pct), ("_ns", units.duration)):
        if key.endswith(ending):
            return Cell(in_unit(value), value)
    return Cell(f"{value:,}", value)
