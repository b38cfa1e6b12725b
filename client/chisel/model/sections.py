"""What a memory tool or a plug-in found, in a form that every kind of report can show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from chisel.model import validate
from chisel.model.codec import Json

Value = str | int | float | bool | list[Any] | dict[str, Any] | None


@dataclass(frozen=True)
class Table:
    """`columns` gives a heading to each key that reports show; rows may have more keys.

    A key that ends in _bytes, _pct or _ns is shown in that unit, and `kernel` as a kernel's name.
    """

    title: str
    columns: dict[str, str]
    rows: list[dict[str, Value]]
    # Set by chisel on a long table, of which run.json keeps the start.
    row_count: int | None = None
    file: str | None = None  # all of it as CSV, in the run's directory


@dataclass(frozen=True)
class Heatmap:
    title: str
    across: str  # what the columns stand for
    unit: str  # what the cells count
    labels: list[str]  # of the rows
    cells: Sequence[Sequence[int | float]]


@dataclass(frozen=True)
class Curves:
    """Bytes over time. A value holds until the next."""

    title: str
    points: Mapping[str, Sequence[Sequence[int | float]]]  # for each curve, pairs of nanoseconds and bytes


@dataclass(frozen=True)
class Analysis:
    tables: dict[str, Table] = field(default_factory=dict)
    heatmaps: list[Heatmap] = field(default_factory=list)
    curves: list[Curves] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return validate.record(data, cls)
