"""The memory tracer's recording: a heading, then each process's events, as lines of JSON. It is usually gzipped."""

import bisect
import gzip
import json
import zlib
from collections import Counter
from pathlib import Path
from typing import IO, Any

from chisel.errors import InputError, unexpected
from chisel.model.codec import Json
from chisel.model.memory_trace import (
    KINDS,
    RANGE_BYTES,
    Access,
    Buffer,
    Call,
    Cell,
    Edge,
    Recording,
    Site,
    Traced,
    Traffic,
)
from chisel.model.profile import Dimensions, Source
from chisel.model.run import Gpu
from chisel.profilers.formats import limits
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.memory import buffer_names
from chisel.profilers.reading import Reading

TOOL = "memory"
FORMAT = 1
_MAGIC = b'{"chisel_memory"'
_SCOPES = ("same warp", "same block", "other block")
_LONGEST_LINE_BYTES = 256 << 20
_DAMAGE = (ValueError, RecursionError, EOFError, zlib.error, gzip.BadGzipFile)


def heading(tools: list[str], probes: list[str]) -> str:
    return json.dumps({"chisel_memory": FORMAT, "tools": tools, "probes": probes})


def _open(path: Path, head: bytes) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if head.startswith(limits.GZIP_MAGIC) else path.open("rb")


def _is_recording(path: Path, head: bytes) -> bool:
    try:
        with _open(path, head) as file:
            return file.read(64).removeprefix(b"\xef\xbb\xbf").startswith(_MAGIC)
    except _DAMAGE:
        return False


def read(path: Path, head: bytes) -> list[Reading] | None:
    if not _is_recording(path, head):
        return None
    limits.check_text(path, head)
    number = 1
    try:
        with _open(path, head) as file:
            first = json.loads(file.readline(_LONGEST_LINE_BYTES))
            if first["chisel_memory"] > FORMAT:
                raise InputError(f"{path} was recorded by a newer chisel.", "Upgrade chisel.")
            events = _Events(Recording(list(map(_text, first["tools"])), list(map(_text, first["probes"]))))
            while line := file.readline(_LONGEST_LINE_BYTES):
                number += 1
                if line.strip():
                    events.add(json.loads(line.decode(errors="replace")))
    except (LookupError, TypeError, AttributeError) as error:
        raise unexpected(f"line {number} of {path}", error) from error
    except _DAMAGE as error:
        hint = "Record it again with `chisel profile --memory`."
        raise InputError(f"{path} is damaged at line {number}: {type(error).__name__}: {error}.", hint) from error
    recording = events.finish()
    if not (recording.buffers or recording.launches or recording.passed):
        warnings = [f"The memory tracer had a problem: {problem}." for problem in recording.problems[:3]]
        return [Reading(path, TOOL, "other", "no launch and no allocation", warnings=warnings)]
    vendor = events.gpu.vendor if events.gpu else None
    return [Reading(path, TOOL, "other", gpu=events.gpu, vendor=vendor, recording=recording)]


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r:.40} is not text")
    return value


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 1 << 64:
        raise ValueError(f"{value!r:.40} is not a count")
    return value


def _rows(rows: Any) -> list[list[int]]:
    return [list(map(_count, row)) for row in rows]


def _dimensions(values: Any) -> Dimensions:
    x, y, z = (max(1, _count(value)) for value in values)
    return x, y, z


def _sources(places: Any) -> list[Source]:
    return [Source(_text(file), _count(line), _text(text)) for file, line, text in places]


class _Process:
    """Ids mean something only inside one process."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.has_tracer = self.is_open = False
        self.buffers = {0: Buffer("memory outside any allocation", "other")}
        self.kernels: dict[int, Json] = {}
        self.calls: dict[int, Call] = {}
        self.devices: dict[int, str] = {}
        self.passed: dict[tuple[int, str], int] = {}


class _Events:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.gpu: Gpu | None = None
        self._processes: list[_Process] = []
        self._by_pid: dict[int, _Process] = {}
        self._process = _Process(0)
        self._gpus: dict[str, str] = {}  # names by UUID: a process numbers only those that it may see
        self._stacks: dict[Buffer, list[Source]] = {}
        self._first_ns: int | None = None

    def add(self, event: Json) -> None:
        if "time_ns" in event:
            time_ns = _count(event["time_ns"])
            self._first_ns = min(time_ns, self._first_ns or time_ns)
            self.recording.end_ns = max(time_ns, self.recording.end_ns)
        if not (handle := getattr(self, f"_on_{event['event']}", None)):
            raise ValueError(f"there is no event {event['event']!r:.40}")
        handle(event)

    def _on_process(self, event: Json) -> None:
        """The tracer's event has a time. PyTorch's history adds to the same process with an event that has none."""
        process, is_tracers = self._by_pid.get(event["pid"]), "time_ns" in event
        if process is None or (is_tracers and process.has_tracer):
            process = self._by_pid[event["pid"]] = _Process(len(self._processes))
            self._processes.append(process)
        process.has_tracer |= is_tracers
        self._process = process

    def _on_started(self, _: Json) -> None:
        self._process.is_open = True

    def _on_ended(self, _: Json) -> None:
        self._process.is_open = False

    def _on_full(self, _: Json) -> None:
        self.recording.is_whole = False
        self.recording.problems.append("its log reached its size limit, so later allocations and tensors are missing")

    def _on_problem(self, event: Json) -> None:
        self.recording.problems.append(_text(event["text"]))

    def _on_device(self, event: Json) -> None:
        name = self._gpus.setdefault(_text(event["uuid"]), f"GPU {len(self._gpus)}")
        self._process.devices[event["device"]] = name
        if l2_bytes := _count(event["l2_bytes"]):
            self.recording.l2_bytes[name] = l2_bytes
        self.gpu = self.gpu or Gpu(_text(event["name"]) or None, "nvidia")

    def _gpu_of(self, event: Json) -> str:
        return self._process.devices.get(event["device"]) or f"GPU {event['device']:d}"

    def _on_operator(self, event: Json) -> None:
        names = tuple(dict.fromkeys(map(_text, event["names"]))) or ("?",)
        self._process.calls[event["id"]] = Call(names, next(iter(_sources(event["places"])), None))

    def _on_allocation(self, event: Json) -> None:
        call, stack = self._process.calls.get(event.get("operator", 0)), _sources(event.get("places", ()))
        buffer = self._process.buffers[event["id"]] = Buffer(
            "",
            _text(event.get("memory", "tensor")),
            _count(event["bytes"]),
            _count(event["address"]),
            self._gpu_of(event),
            event["time_ns"],
            source=stack[0] if stack else call.source if call else None,
            call=call,
        )
        self._stacks[buffer] = stack if buffer.kind != "tensor" else []

    _on_tensor = _on_allocation

    def _buffer(self, number: int) -> Buffer:
        """Once a log is full, launches may name buffers whose allocation was not recorded."""
        return self._process.buffers.get(number) or self._process.buffers[0]

    def _told_of(self, event: Json) -> Buffer:
        return self._process.buffers.get(event["buffer"] or -1) or Buffer("", "other")

    def _on_free(self, event: Json) -> None:
        self._told_of(event).freed_ns = event["time_ns"]

    def _on_copied(self, event: Json) -> None:
        self._told_of(event).is_copied = True

    def _on_name(self, event: Json) -> None:
        self._told_of(event).name = _text(event["text"])

    def _on_shape(self, event: Json) -> None:
        self._told_of(event).shape = buffer_names.shape(_text(event["text"]))

    def _on_kernel(self, event: Json) -> None:
        self._process.kernels[event["id"]] = {"name": _text(event["name"]), "unseen": _text(event["unseen"]) or None}

    def _on_passed(self, event: Json) -> None:
        if event["kernel"] not in self._process.kernels:
            raise KeyError(event["kernel"])
        self._process.passed[event["kernel"], _text(event["why"])] = _count(event["launches"])

    def _on_launch(self, event: Json) -> None:
        process = self._process
        kernel = process.kernels[event["kernel"]]
        if event.get("failed"):
            process.passed[event["kernel"], "crashed"] = process.passed.get((event["kernel"], "crashed"), 0) + 1
            return
        launch = Traced(
            kernel["name"],
            event["time_ns"],
            process.number,
            self._gpu_of(event),
            _dimensions(event["grid"]),
            _dimensions(event["block"]),
            [Traffic(self._buffer(row[0]), KINDS[row[1]], *row[2:]) for row in _rows(event["buffers"])],
            process.calls.get(event.get("operator", 0)),
            [self._buffer(number) for number in dict.fromkeys(event.get("arguments", ()))],
            kernel["unseen"],
            tuple(map(_text, event["cut"])),
            {number * RANGE_BYTES: count for number, count in _rows(event.get("ranges", ()))},
        )
        if "sites" in event:
            self._add_details(launch, event)
        self.recording.launches.append(launch)

    def _add_details(self, launch: Traced, event: Json) -> None:
        lines = {offset: next(iter(_sources(places)), None) for offset, places in event.get("places", ())}
        # A function that the kernel calls may lie before it.
        launch.sites = sites = [
            Site(int(offset), lines.get(offset), self._buffer(buffer), KINDS[_count(kind)], *map(_count, counts))
            for offset, buffer, kind, *counts in event["sites"]
        ]
        if "cells" in event:
            launch.cells = [Cell(address, sites[site], *rest) for address, site, *rest in _rows(event["cells"])]
            launch.chosen_block = _count(event["chosen_block"])
        if "blocks" in event:
            launch.blocks = list(map(_count, event["blocks"]))
        if "edges" in event:
            rows = _rows(event["edges"])
            launch.edges = [Edge(sites[origin], sites[reader], _SCOPES[scope], n) for origin, reader, scope, n in rows]
        if "accesses" in event:
            launch.accesses = [Access(address, sites[site], *rest) for address, site, *rest in _rows(event["accesses"])]

    def finish(self) -> Recording:
        recording, first_ns = self.recording, self._first_ns or 0
        for process in self._processes:
            own = sorted(filter(self._stacks.__contains__, process.buffers.values()), key=lambda one: one.made_ns)
            _place_tensors(own)
            recording.buffers += own
            for (kernel, why), count in process.passed.items():
                recording.passed.setdefault(process.kernels[kernel]["name"], Counter())[why] += count
            recording.is_whole &= not process.is_open
        recording.buffers.sort(key=lambda buffer: buffer.made_ns)
        recording.launches.sort(key=lambda launch: launch.time_ns)
        recording.end_ns -= first_ns
        for launch in recording.launches:
            launch.time_ns -= first_ns
        for buffer in recording.buffers:
            buffer.made_ns -= first_ns
            buffer.freed_ns = None if buffer.freed_ns is None else max(buffer.made_ns, buffer.freed_ns - first_ns)
        buffer_names.give(self._stacks)
        recording.problems = list(dict.fromkeys(recording.problems))
        return recording


def _place_tensors(buffers: list[Buffer]) -> None:
    """Puts each tensor into the last allocation that holds its address. A tensor may span several."""
    starts: list[int] = []
    allocations: dict[int, Buffer] = {}
    # PyTorch's history has a clock of its own, which may be a little behind the tracer's.
    for buffer in sorted(buffers, key=lambda one: one.made_ns + (1_000_000 if one.kind == "tensor" else 0)):
        start, end = buffer.address or 0, (buffer.address or 0) + (buffer.size_bytes or 0)
        first, last = bisect.bisect_right(starts, start), bisect.bisect_left(starts, end)
        if buffer.kind != "tensor":
            starts[bisect.bisect_left(starts, start) : last] = [start]
            allocations[start] = buffer
            continue
        for host in (allocations[address] for address in starts[max(0, first - 1) : last]):
            if (host.address or 0) + (host.size_bytes or 0) > start:
                host.holds_tensors, buffer.inside = True, buffer.inside or host


FORMATS = (FileFormat(read, (".jsonl", ".gz")),)
