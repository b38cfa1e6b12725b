"""The stored form of records: its version, names and times, and the way back from it."""

import re
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, TypeVar, overload

FORMAT = 1
MICROS = 1_000_000  # in a dollar; a broker counts in these
RESULTS_NAME = "chisel-results"
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]+")

Json = dict[str, Any]
_Record = TypeVar("_Record")


def build(record: type[_Record], data: Json) -> _Record:
    """Makes a flat record from trusted data, with no check of types. Unknown keys are ignored."""
    known = {entry.name for entry in fields(record)}  # type: ignore[arg-type]
    return record(**{key: value for key, value in data.items() if key in known})


@overload
def iso(epoch_s: float) -> str: ...
@overload
def iso(epoch_s: float | None) -> str | None: ...
def iso(epoch_s: float | None) -> str | None:
    return None if epoch_s is None else datetime.fromtimestamp(epoch_s, UTC).isoformat(timespec="seconds")


def epoch(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
