"""Reads the logs of Python lines and of untraced steps. They only add to a trace, so damage to one is a warning."""

import re
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec

from chisel.model.line_log import LineLog
from chisel.model.timeline import CompilerNote
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.lines.steps import SUFFIX, UNTRACED_SUFFIX
from chisel.profilers.reading import Reading

_EVENT_BYTES = 16
_Number = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
# Dynamo continues a function after a graph break in a copy with this name.
_RESUMED = re.compile(r"torch_dynamo_resume_in_(\w+?)_at_\d+")


class _Head(msgspec.Struct):
    id: str
    process: _Number


class _Record(msgspec.Struct):
    calls: list[tuple[_Number, _Number, str, str, bool]] = []
    epoch: tuple[_Number, _Number] | None = None
    boot: tuple[_Number, _Number] | None = None
    mark: tuple[_Number, _Number] | None = None
    ended: str | None = None
    graph_breaks: tuple[CompilerNote, ...] = ()
    recompiles: tuple[CompilerNote, ...] = ()
    thread: _Number = 0
    backward: bool = False
    events: Annotated[int, msgspec.Meta(ge=0, lt=1 << 24)] = 0


class _Marks(msgspec.Struct):
    marks: dict[str, list[_Number]]


def read(path: Path, head: bytes) -> list[Reading] | None:
    if not head.startswith(b'{"chisel_lines": 1,'):
        return None
    reading = Reading(path, "", "other")
    try:
        with path.open("rb") as file:
            reading.line_log = _parse(file)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        reading.warnings.append(f"{path.name} is damaged, so the Python lines of its process are left out.")
    return [reading]


def _parse(file: BinaryIO) -> LineLog:
    """A process that was killed may leave half a record at the end."""
    head = msgspec.json.decode(file.readline(), type=_Head)
    log, decoder = LineLog(head.id, head.process), msgspec.json.Decoder(_Record)
    while (line := file.readline()).endswith(b"\n"):
        record = decoder.decode(line)
        for number, site, path, function, is_users in record.calls:
            log.calls[number] = site, path, _RESUMED.sub(r"\1", function).replace("<locals>.", ""), is_users
        for name, pair in (("epoch", record.epoch), ("boot", record.boot), ("mark", record.mark)):
            log.clocks[name] += [pair] if pair else []
        if record.ended:
            log.ended, log.graph_breaks, log.recompiles = record.ended, record.graph_breaks, record.recompiles
        if data := file.read(record.events * _EVENT_BYTES):
            log.events[record.thread, record.backward].frombytes(data[: len(data) - len(data) % _EVENT_BYTES])
    return log


def read_untraced(path: Path, head: bytes) -> list[Reading] | None:
    """The process is killed once it has run for long enough, so the last line may be cut off."""
    if not head.startswith(b'{"chisel_steps": 1,'):
        return None
    reading = Reading(path, "", "other")
    try:
        for line in path.read_bytes().split(b"\n")[:-1]:
            for name, times_ns in msgspec.json.decode(line, type=_Marks).marks.items():
                reading.untraced_marks.setdefault(name, []).extend(times_ns)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        reading.untraced_marks = {}
        reading.warnings.append(f"{path.name} is damaged, so the untraced steps of its process are left out.")
    return [reading]


FORMATS = (FileFormat(read, (SUFFIX,)), FileFormat(read_untraced, (UNTRACED_SUFFIX,)))
