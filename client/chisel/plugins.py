"""Finds what other packages add through entry points."""

from collections.abc import Mapping
from typing import TypeVar

from chisel.errors import UsageError

_Part = TypeVar("_Part")


def find(name: str, built_in: Mapping[str, _Part], kind: type[_Part], group: str, title: str) -> _Part:
    """A built-in name wins, and costs no search of the installed packages."""
    if name in built_in:
        return built_in[name]
    from importlib.metadata import entry_points

    offered = entry_points(group=group)
    if name not in offered.names:
        names = ", ".join([*built_in, *sorted(offered.names - built_in.keys())])
        raise UsageError(f"There is no {title} named {name!r}.", f"Choose from {names}, or install its plug-in.")
    hint = "Repair or reinstall the package that provides it."
    try:
        part = offered[name].load()
    except Exception as error:
        raise UsageError(f"The plug-in {name} does not load: {type(error).__name__}: {error}.", hint) from error
    if not isinstance(part, kind):
        raise UsageError(f"The plug-in {name} is a {type(part).__name__}, not a chisel.{kind.__name__}.", hint)
    return part
