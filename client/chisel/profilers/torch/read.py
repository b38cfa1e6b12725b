"""The Chrome traces that torch.profiler exports, on CUDA and on ROCm, plain or gzipped."""

import functools
import re
from pathlib import Path
from typing import Any

import msgspec

from chisel.model.codec import Json
from chisel.model.profile import Dimensions
from chisel.model.run import Gpu
from chisel.model.timeline import NO_LINK, Kind, Label, Process, Shape, Timeline, Track
from chisel.profilers import operators
from chisel.profilers.formats import chrome_trace
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.formats.chrome_trace import Event, whole
from chisel.profilers.reading import Reading, UnknownFormat
from chisel.profilers.rocprofv3 import common as amd

TOOL = "torch"

# The capitalised ones are PyTorch 1's. gpu_user_annotation is left out: it only mirrors a range.
_KINDS: dict[object, Kind] = {
    "kernel": "kernel",
    "Kernel": "kernel",
    "gpu_memcpy": "copy",
    "gpu_memset": "copy",
    "Memcpy": "copy",
    "Memset": "copy",
    "cuda_runtime": "call",
    "cuda_driver": "call",
    "Runtime": "call",
    "user_annotation": "range",
    "cpu_op": "operator",
    "Operator": "operator",
}
_ENDS = {"H": "host", "D": "device", "A": "device", "P": "peer"}
_NOTES = {
    "unsaved": "A process was killed or crashed before PyTorch saved its trace, so its kernels are missing.",
    "own_profiler": "The program uses PyTorch's profiler itself. From then on, only what that recorded is here.",
    "too_long": "PyTorch's trace covers only the first two minutes. --delay and --duration choose another part.",
}
_ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}
_ELEMENT_BYTES |= dict.fromkeys(("Byte", "Char", "Bool", "Float8_e4m3fn", "Float8_e5m2"), 1)
_TENSORBOARD_NAME = re.compile(r"(.+)_(\d+)\.\d+\.pt\.trace\.json(\.gz)?")  # the host, and the process
_ABSENT = msgspec.Raw(b"null")


class _Args(msgspec.Struct, gc=False):
    """Raw values are parsed only once for each distinct text."""

    external_id: Any = msgspec.field(name="External id", default=None)
    correlation: Any = None
    device: Any = None
    stream: Any = None
    grid: msgspec.Raw = _ABSENT
    block: msgspec.Raw = _ABSENT
    registers: msgspec.Raw = msgspec.field(name="registers per thread", default=_ABSENT)
    shared_bytes: msgspec.Raw = msgspec.field(name="shared memory", default=_ABSENT)
    size_bytes: Any = msgspec.field(name="bytes", default=None)
    dimensions: msgspec.Raw = msgspec.field(name="Input Dims", default=_ABSENT)
    old_dimensions: msgspec.Raw = msgspec.field(name="Input dims", default=_ABSENT)
    types: msgspec.Raw = msgspec.field(name="Input type", default=_ABSENT)
    collective: Any = msgspec.field(name="Collective name", default=None)
    elements_in: Any = msgspec.field(name="In msg nelems", default=None)
    elements_out: Any = msgspec.field(name="Out msg nelems", default=None)
    dtype: Any = None


_NO_ARGS = _Args()


def read(path: Path, head: bytes) -> list[Reading] | None:
    if not chrome_trace.beginning(path, head):
        return None
    trace = chrome_trace.Trace(path, head, _Args)
    events = _Events(trace)
    if not (events.is_pytorchs or "chisel_note" in trace.facts or "schemaVersion" in trace.facts):
        hint = "Record with torch.profiler or jax.profiler, and analyze what they export."
        raise UnknownFormat(f"{path} is a Chrome trace, but has none of PyTorch's or JAX's events.", hint)
    readings = _readings(path, events, trace.facts)
    if trace.was_mended:
        readings[0].warnings.append(
            f"{path.name} is not valid JSON, as when PyTorch leaves a name unescaped or a value out. "
            "It was mended while it was read, and no event is lost."
        )
    return readings


class _Events:
    """Puts each event into the timeline's columns as it is parsed."""

    def __init__(self, trace: chrome_trace.Trace[_Args]) -> None:
        self.timeline, self.process = Timeline(), Process()
        self.is_pytorchs = False  # other tools' traces have a category "kernel" too
        self._host_track, self._host_label = functools.cache(self._new_track), functools.cache(self._new_host_label)
        self._kernel_label = functools.cache(self._new_kernel_label)
        self._thread_of_operator: dict[int, int] = {}  # by its external id
        self._operator_of_calls: dict[int, tuple[Track, int]] = {}  # for each track of calls, that of one call
        self._messages: dict[int, tuple[str, int | None]] = {}  # by external id
        self._collectives: dict[int, int] = {}  # the external id of each link
        for event in trace.events():
            if event.ph == "X" and type(event.cat) is str and (kind := _KINDS.get(event.cat)):
                args = event.args if type(event.args) is _Args else _NO_ARGS
                if args.external_id is not None or args.correlation is not None:
                    self.is_pytorchs = True
                add = self._add_work if kind in ("kernel", "copy") else self._add_host
                add(kind, event, args, *trace.span_ns(event))
        # Some versions give a call another number for its thread than they give the operator.
        for track, external_id in self._operator_of_calls.values():
            if track.thread not in self._thread_of_operator.values():
                track.thread = self._thread_of_operator.get(external_id, track.thread)
        for link, external_id in self._collectives.items():
            if message := self._messages.get(external_id):
                self.process.messages.setdefault(link, message)

    def _add_work(self, kind: Kind, event: Event[_Args], args: _Args, start_ns: int, end_ns: int) -> None:
        device = whole(event.pid if args.device is None else args.device)
        stream = whole(event.tid if args.stream is None else args.stream)
        name, link = str(event.name), _link(args)
        if kind == "copy":
            size_bytes = None if args.size_bytes is None else whole(args.size_bytes)
            label = self.timeline.label(Label(_direction(event), None, size_bytes))
        else:
            label = self._kernel_label(name, *map(bytes, (args.grid, args.block, args.registers, args.shared_bytes)))
            if args.collective:
                self.process.messages[link] = _message(args)
            elif "ccl" in name:
                self._collectives[link] = whole(args.external_id)
        self.timeline.track(kind, f"GPU {device}, stream {stream}", device=device).add(start_ns, end_ns, label, link)

    def _add_host(self, kind: Kind, event: Event[_Args], args: _Args, start_ns: int, end_ns: int) -> None:
        if end_ns < start_ns:
            return  # it was still open when the trace ended
        track, name = self._host_track(kind, whole(event.pid), whole(event.tid)), str(event.name)
        if kind == "operator":
            dimensions = args.old_dimensions if args.dimensions is _ABSENT else args.dimensions
            track.add(start_ns, end_ns, self._host_label(kind, name, bytes(dimensions), bytes(args.types)))
            self._thread_of_operator[whole(args.external_id)] = track.thread
            if args.collective:
                self._messages[whole(args.external_id)] = _message(args)
        elif kind == "call":
            track.add(start_ns, end_ns, self._host_label(kind, name), _link(args))
            if args.correlation is not None and args.external_id and "Launch" in name:
                self._operator_of_calls[track.thread] = track, whole(args.external_id)
        else:
            track.add(start_ns, end_ns, self._host_label(kind, name))

    def _new_track(self, kind: Kind, process: int, thread: int) -> Track:
        return self.timeline.track(kind, f"Thread {thread}", process, thread)

    def _new_host_label(self, kind: Kind, name: str, *inputs: bytes) -> int:
        name = re.sub(r"(_v\d+|_pt[sd][zs])+$" if kind == "call" else r"(?<=^ProfilerStep)#.*", "", name)
        shapes = operators.shapes(*map(msgspec.json.decode, inputs)) if inputs else None
        return self.timeline.label(Label(name, inputs=shapes))

    def _new_kernel_label(self, name: str, *raw: bytes) -> int:
        grid, block, *sizes = map(msgspec.json.decode, raw)
        registers, shared_bytes = (None if size is None else whole(size) for size in sizes)
        return self.timeline.label(Label(name, Shape(_dimensions(grid), _dimensions(block), registers, shared_bytes)))


def _link(args: _Args) -> int:
    """Older ROCm traces link a kernel to its call by the external id."""
    return whole(args.external_id if args.correlation is None else args.correlation) or NO_LINK


def _message(args: _Args) -> tuple[str, int | None]:
    elements, each_bytes = max(whole(args.elements_in), whole(args.elements_out)), _ELEMENT_BYTES.get(str(args.dtype))
    return str(args.collective), elements * each_bytes if elements and each_bytes else None


def _readings(path: Path, events: _Events, facts: Json) -> list[Reading]:
    timeline, process = events.timeline, events.process
    gpu = _gpu(facts, timeline)
    if gpu.vendor == "amd":
        # ROCm gives the grid in blocks for some launch calls, and in work-items for others.
        timeline.labels = [
            label._replace(shape=label.shape and label.shape._replace(grid=None)) for label in timeline.labels
        ]
    number = next((track.process for track in timeline.of("call", "operator")), 0)
    for track in timeline.tracks:
        track.process = number  # a kernel's own pid is the GPU's number
    job, named = facts.get("distributedInfo"), _TENSORBOARD_NAME.fullmatch(path.name)
    process.rank = whole(job["rank"]) if isinstance(job, dict) and job.get("rank") is not None else None
    host = facts.get("host_name") or (named[1] if named and whole(named[2]) == number else None)
    process.host, timeline.processes[number] = host and str(host), process
    readings = Reading.of_timeline(path, TOOL, "a PyTorch trace in which no kernel ran", timeline)
    for reading in readings:
        reading.is_framework_trace, reading.origin = True, frozenset([(process.rank, process.host)])
        reading.clock_zero_ns = whole(facts.get("baseTimeNanoseconds"))
    readings[0].gpu, readings[0].vendor = gpu, gpu.vendor
    if note := _NOTES.get(str(facts.get("chisel_note"))):
        readings[0].warnings.append(note)
    return readings


def _gpu(facts: Json, timeline: Timeline) -> Gpu:
    used = {track.device for track in timeline.of("kernel")}
    listed = facts.get("deviceProperties")
    devices = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    device = min(devices, key=lambda entry: whole(entry.get("id")) not in used, default={})
    name, memory_bytes = str(device.get("name") or ""), whole(device.get("totalGlobalMem")) or None
    calls = {timeline.labels[place].name for track in timeline.of("call") for place in set(track.labels)}
    # Newer traces state their runtime's version. In older ones, only the names of the GPU and the API calls tell.
    if "hip_runtime_version" in facts or name.startswith("AMD") or any(call.startswith("hip") for call in calls):
        return Gpu(name if amd.is_product(name) else "AMD GPU", "amd", None, memory_bytes)
    if name or "cuda_runtime_version" in facts or any(call.startswith("cu") for call in calls):
        major, minor = whole(device.get("computeMajor")), whole(device.get("computeMinor"))
        return Gpu(name or None, "nvidia", f"sm_{major}{minor}" if major else None, memory_bytes)
    return Gpu()


def _dimensions(value: object) -> Dimensions | None:
    if not isinstance(value, list) or len(value) != 3:
        return None
    x, y, z = map(whole, value)
    return (x, y, z) if x and y and z else None


def _direction(event: Event[_Args]) -> str:
    """From names such as "Memcpy HtoD (Pageable -> Device)" and ROCm's "CopyHostToDevice"."""
    if "set" in event.cat:
        return "memset"
    ends = re.search(r"([HDAP])(?:ost|evice)?[Tt]o([HDAP])", str(event.name))
    return f"{_ENDS[ends[1]]}_to_{_ENDS[ends[2]]}" if ends else "unknown"


FORMATS = (FileFormat(read, (".json", ".gz"), has_signature=False),)
