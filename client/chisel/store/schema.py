"""Holds a run.json to the types of its records, so that damage shows at once and not halfway through a report.

Unknown keys are passed over, since later versions may add some.
"""

import contextlib
import functools
import sys
import types
import typing
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from chisel.model import bench, profile, search, sections
from chisel.model.request import Request
from chisel.model.run import Run

DEEPEST = 64
_LARGEST_COUNT = 1e30
_Check = Callable[[Any], None]


@dataclass(frozen=True, kw_only=True)
class _Request(Request):
    env: list[str]  # type: ignore[assignment]
    directory: str = ""
    contest: bench.BenchRequest | None = None


@dataclass
class _Tuning:
    kernel: str
    winner: str
    winner_ns: int
    runner_up: str | None
    runner_up_ns: int | None
    tried: int


# Run keeps these as plain JSON.
_STORED_AS = {(Run, "request"): _Request | None, (Run, "autotuned"): list[_Tuning]}
# records.py names these without importing them.
_NAMES = {**vars(sections), **vars(bench), **vars(profile), **vars(search)}


def check(data: object, kind: type = Run) -> None:
    """Raises ValueError, with the way to the wrong value."""
    _check_for(kind)(data)


@functools.cache
def _check_for(kind: Any) -> _Check:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if is_dataclass(kind):
        return _record(kind)
    if origin in (types.UnionType, typing.Union):
        return _either(parts)
    if origin in (list, tuple):
        return _items(_check_for(parts[0]), len(parts) if origin is tuple and parts[-1] is not ... else None)
    if origin is dict:
        return _entries({}, _check_for(parts[1]), set())
    return {int: _count, float: _number, str: _text, Path: _text}.get(kind, _anything)


def _record(kind: Any) -> _Check:
    hints = typing.get_type_hints(kind, localns=_NAMES)
    checks = {field.name: _check_for(_STORED_AS.get((kind, field.name), hints[field.name])) for field in fields(kind)}
    needed = {field.name for field in fields(kind) if field.default is MISSING and field.default_factory is MISSING}
    return _entries(checks, _anything, needed)


def _entries(checks: dict[str, _Check], other: _Check, needed: set[str]) -> _Check:
    def check(value: Any) -> None:
        if type(value) is not dict:
            raise ValueError(f"{value!r:.40} is no object")
        if not value.keys() >= needed:
            raise ValueError(f"{min(needed - value.keys())} is missing")
        try:
            for key, item in value.items():
                checks.get(key, other)(item)
        except ValueError as error:
            raise ValueError(f"{key:.40}: {error}") from None

    return check


def _items(each: _Check, count: int | None) -> _Check:
    def check(value: Any) -> None:
        if type(value) is not list or count not in (None, len(value)):
            raise ValueError(f"{value!r:.40} is no list{f' of {count}' if count else ''}")
        for item in value:
            each(item)

    return check


def _either(kinds: tuple[Any, ...]) -> _Check:
    *first, last = (_check_for(kind) for kind in kinds if kind is not types.NoneType)
    is_optional = types.NoneType in kinds

    def check(value: Any) -> None:
        if value is None and is_optional:
            return
        for one in first:
            with contextlib.suppress(ValueError):
                one(value)
                return
        last(value)

    return check


def _number(value: Any) -> None:
    if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:
        raise ValueError(f"{value!r:.40} is no number")


def _count(value: Any) -> None:
    if type(value) not in (int, float) or not (1 <= abs(value) < _LARGEST_COUNT or value == 0):
        raise ValueError(f"{value!r:.40} is no count")


def _text(value: Any) -> None:
    if type(value) is not str:
        raise ValueError(f"{value!r:.40} is no text")


def _anything(value: Any, depth: int = 0) -> None:
    if type(value) in (int, float):
        _number(value)
    elif type(value) in (list, dict):
        if depth == DEEPEST:
            raise ValueError(f"it is nested over {DEEPEST} deep")
        for item in value.values() if type(value) is dict else value:
            _anything(item, depth + 1)
