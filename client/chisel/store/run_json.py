"""Parses run.json, so that damage is reported at once and not halfway through a report. Damage raises ValueError."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from chisel.errors import InputError
from chisel.model import validate
from chisel.model.codec import FORMAT, Json, epoch
from chisel.model.job import JobHandle
from chisel.model.request import Request
from chisel.model.run import Run

_DEEPEST = 64
_LONGEST_INTEGER = 30  # digits
_NOT_IN_PATHS = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")
# The keys that format 1 always wrote. A missing one is damage, because its default could change what happens:
# without `host`, a rerun would rent a GPU. Options that were added later are optional, so do not extend these.
_REQUIRED = {
    "request": "cwd files command profile profilers host gpu_type output_dir timeout_s python packages env cflags "
    "build pull sudo gpus cold detach down max_cost_usd focus contest",
    "focus": "kernel top range delay_s duration_s budget_s",
    "contest": "candidate reference baseline timed device shapes dtypes grid trials atol rtol constants skip seed "
    "explain fail_if_slower_pct variant_of",
}


class _Message(TypedDict):
    text: str
    code: str | None
    quote: str
    joiner: str
    advice: str


class _Header(TypedDict):
    """The keys that every run has."""

    run_id: str
    directory: str
    kind: str
    started_at: str
    messages: NotRequired[list[_Message]]


class _StoredRequest(TypedDict, total=False):
    """The keys that differ from Request's fields."""

    env: list[str]
    contest: Json | None
    directory: str
    batch: str | None


class _Tuning(TypedDict):
    kernel: str
    winner: str
    winner_ns: float
    runner_up: str | None
    runner_up_ns: float | None
    tried: int


def parse(text: bytes, directory: Path) -> Run:
    data = validate.decode(loads(text), Json, "run")
    if validate.decode(data.get("format"), int, "format") > FORMAT:
        message = f"{directory / 'run.json'} was written by a newer chisel (format {data['format']})."
        raise InputError(message, "Upgrade chisel.")
    validate.decode(data, _Header, "run")
    run = Run.from_json(data, directory)
    # Run keeps these parts as plain JSON or as text.
    validate.decode(run.autotuned, list[_Tuning], "autotuned")
    if run.job is not None:
        JobHandle.from_json(run.job)
        _check_paths({**run.job, "facts": None, "left_out": None}, "job")
    if run.request is not None:
        _check_request(run.request)
    epoch(run.started_at)
    if droplet := run.droplet:
        for moment in (droplet.charged_from, droplet.deadline, droplet.ends_at, droplet.collect_by):
            if moment is not None:
                epoch(moment)
    return run


def loads(text: bytes | str) -> Any:
    """Parses JSON, and refuses the numbers and the nesting that a report could not handle."""
    data = json.loads(text, parse_float=_finite, parse_constant=_finite, parse_int=_integer)
    for _ in _values(data):
        pass
    return data


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


def _integer(text: str) -> int | float:
    """A huge one becomes a float, which no field that counts something accepts."""
    return int(text) if len(text) <= _LONGEST_INTEGER else _finite(text)


def _values(data: object) -> Iterator[object]:
    level = [data]
    for _ in range(_DEEPEST):
        yield from level
        containers = [value for value in level if isinstance(value, dict | list)]
        level = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
    if level:
        raise ValueError(f"it is nested over {_DEEPEST} deep")


def _check_request(request: Json) -> None:
    validate.decode(request, _StoredRequest, "request")
    Request.from_json(request)
    for name, keys in _REQUIRED.items():
        part = request if name == "request" else request[name]
        if part is not None and (missing := set(keys.split()) - part.keys()):
            raise ValueError(f"{name if part is request else f'request.{name}'}: {min(missing)} is missing")
    _check_paths(request, "request")


def _check_paths(part: Json, name: str) -> None:
    if any(isinstance(value, str) and _NOT_IN_PATHS.search(value) for value in _values(part)):
        raise ValueError(f"{name} holds a character that no path or command can")
