"""An analysis's tables in words, the same for the terminal and the page."""

from typing import NamedTuple

from chisel.model import units
from chisel.model.kernel_names import short_name
from chisel.model.sections import Analysis, Table, Value


class Shown(NamedTuple):
    header: list[str]
    keys: list[str]
    words: set[int]  # the columns that are not numbers


def shown(table: Table) -> Shown | None:
    """Without the columns that are empty, or zero, in every row. The title heads the first."""
    keys = [key for index, key in enumerate(table.columns) if not index or any(row.get(key) for row in table.rows)]
    if not (keys and table.rows):
        return None
    header = [table.columns[keys[0]] or table.title, *(table.columns[key] for key in keys[1:])]
    words = {index for index, key in enumerate(keys) if any(isinstance(row.get(key), str) for row in table.rows)}
    return Shown(header, keys, words)


def cell(key: str, value: Value) -> str:
    if value is None or isinstance(value, bool):
        return {None: "", True: "yes", False: "no"}[value]
    if not isinstance(value, int | float):
        return short_name(str(value)) if key == "kernel" else str(value)
    for ending, words in (("_bytes", units.size), ("_pct", units.pct), ("_ns", units.duration)):
        if key.endswith(ending):
            return words(value)
    return f"{value:,}"


def remarks(analysis: Analysis) -> list[str]:
    filed = [table for table in analysis.tables.values() if table.file]
    return [*analysis.notes, *(f"{table.title}: all {table.row_count:,} rows are in {table.file}." for table in filed)]
