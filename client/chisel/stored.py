"""Makes records from their stored form."""

from dataclasses import fields
from typing import Any, TypeVar

_Record = TypeVar("_Record")


def build(record: type[_Record], data: dict[str, Any], tuples: tuple[str, ...] = ()) -> _Record:
    """Keys that this version does not know are passed over: later ones may add some."""
    known = {entry.name for entry in fields(record)}  # type: ignore[arg-type]
    values = {key: value for key, value in data.items() if key in known}
    values.update({key: tuple(values[key]) for key in tuples if isinstance(values.get(key), list)})
    return record(**values)
