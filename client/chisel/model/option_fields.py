"""Declares an option once, as a field of a request. Its flag, chisel.yaml key and Python argument follow from that."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from chisel.model.codec import Json


@dataclass(frozen=True)
class Option:
    flags: tuple[str, ...]
    metavar: str | None
    help: str
    yaml_key: str | None  # None if chisel.yaml cannot set it


def option(
    usage: str, help: str, *, default: object = None, factory: Callable[[], Any] | None = None, yaml_key: str = ""
) -> Any:
    """Returns a dataclass field. `usage` is the flags and then the value's name, as in "-e --env NAME[=VALUE]"."""
    words = usage.split()
    metavar = None if words[-1].startswith("-") else words.pop()
    metadata = {"option": Option(tuple(words), metavar, help, yaml_key or None)}
    if factory:
        return field(default_factory=factory, metadata=metadata, repr=False)  # a mapping may hold secrets
    return field(default=default, metadata=metadata)


def options_of(record: Any) -> dict[str, Option]:
    return {entry.name: entry.metadata["option"] for entry in fields(record) if "option" in entry.metadata}


def types_of(record: Any) -> dict[str, Any]:
    return {entry.name: entry.type for entry in fields(record)}


def merge(defaults: Json, given: object) -> Json:
    """Returns the options of `given` laid over `defaults`. Lists and mappings add up, and other values replace."""
    merged = {}
    for name in options_of(given):
        value, default = getattr(given, name), defaults.get(name)
        if default is None:
            merged[name] = value
        elif isinstance(value, tuple):
            merged[name] = tuple(dict.fromkeys((*default, *value)))
        elif isinstance(value, dict):
            merged[name] = {**default, **value}
        else:
            merged[name] = default if value is None or value is False else value
    return merged
