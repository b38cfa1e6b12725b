"""The Chrome traces that torch.profiler exports, on CUDA and on ROCm, plain or gzipped."""

import gzip
import json
import re
import zlib
from decimal import Decimal
from pathlib import Path

from chisel import disk
from chisel.errors import InputError
from chisel.model.codec import Json
from chisel.model.profile import Dimensions
from chisel.model.run import Gpu
from chisel.model.timeline import NO_LINK, Kind, Label, Shape, Timeline
from chisel.profilers.formats import limits
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.formats.limits import GZIP_MAGIC
from chisel.profilers.reading import Reading, UnknownFormat
from chisel.profilers.rocprofv3 import common as amd
from chisel.profilers.torch.operators import Operators

TOOL = "torch"

# The capitalised ones are PyTorch 1's. gpu_user_annotation is left out: it only mirrors a range.
_KINDS: dict[str, Kind] = {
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
_AGAIN = "Export it again with export_chrome_trace."


def _is_json(path: Path, head: bytes) -> bool:
    if head.startswith(GZIP_MAGIC):
        try:
            with gzip.open(path) as file:
                head = file.read(64)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            return False
    return bool(re.match(r'\s*(\{\s*("|$)|\[\s*\{)', disk.decode_text(head, "ignore")))


def read(path: Path, head: bytes) -> list[Reading] | None:
    if not _is_json(path, head):
        return None
    limits.check_text(path, head)
    events, text = _Events(), _text(path)
    if '"traceEvents"' not in text and '"ph"' not in text:
        raise UnknownFormat(
            f"{path} is JSON, but no trace.", "chisel reads what torch.profiler's export_chrome_trace writes."
        )
    try:
        # Decimal, because a float loses the last nanoseconds. PyTorch leaves control characters in names.
        whole = json.loads(text, object_hook=events.take, parse_float=Decimal, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is cut off or damaged at line {error.lineno}: {error.msg}.", _AGAIN) from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a trace.", _AGAIN) from error
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.", _AGAIN) from error
    facts = whole if isinstance(whole, dict) else {}
    if not (events.is_pytorchs or "chisel_note" in facts or "schemaVersion" in facts):
        raise UnknownFormat(f"{path} is a Chrome trace, but has none of PyTorch's events.", "Check the path.")
    return _readings(path, events, facts)


def _text(path: Path) -> str:
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(GZIP_MAGIC) else data
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut off or damaged: {error}.", "Copy it again.") from error
    return disk.decode_text(data)


class _Events:
    """Takes each event as it is parsed, so that millions of them never stand as objects."""

    def __init__(self) -> None:
        self.timeline, self.operators = Timeline(), Operators()
        self.is_pytorchs = False  # other tools' traces have a category "kernel" too

    def take(self, event: Json) -> Json | None:
        if "ph" not in event:
            return event
        if event["ph"] == "X" and (kind := _KINDS.get(str(event.get("cat")))):
            self._add(kind, event, event["args"] if isinstance(event.get("args"), dict) else {})
        return None

    def _add(self, kind: Kind, event: Json, args: Json) -> None:
        name, timeline = str(event.get("name")), self.timeline
        start = _nanoseconds(event, "ts")
        end = start + _nanoseconds(event, "dur")
        self.is_pytorchs |= "External id" in args or "correlation" in args
        # Older ROCm traces link a kernel to its call by the second of these ids.
        link = _whole(args.get("correlation", args.get("External id"))) or NO_LINK
        if kind in ("kernel", "copy"):
            device, stream = _whole(args.get("device", event.get("pid"))), _whole(args.get("stream", event.get("tid")))
            label = Label(name, _shape(args)) if kind == "kernel" else Label(_direction(event), None, _size(args))
            track = timeline.track(kind, f"GPU {device}, stream {stream}", device=device)
            track.add(start, end, timeline.label(label), link)
        elif end >= start:  # or it was still open when the trace ended
            process, thread = _whole(event.get("pid")), _whole(event.get("tid"))
            track = timeline.track(kind, f"Thread {thread}", process, thread)
            if kind == "operator":
                self.operators.add(name, args, thread, start, end)
            elif kind == "call":
                self.operators.add_call(link, args, thread, start)
                name = re.sub(r"(_v\d+|_pt[sd][zs])+$", "", name)
            elif name.startswith("ProfilerStep#"):
                name = "ProfilerStep"
            track.add(start, end, timeline.label(Label(name)), link if kind == "call" else NO_LINK)


def _readings(path: Path, events: _Events, facts: Json) -> list[Reading]:
    timeline = events.timeline
    kernels = Reading(path, TOOL, "kernels", "a PyTorch trace in which no kernel ran", timeline=timeline)
    copies = Reading(path, TOOL, "copies")
    kernels.is_framework_trace = copies.is_framework_trace = True
    kernels.gpu = _gpu(facts, timeline)
    kernels.vendor = kernels.gpu.vendor
    if kernels.vendor == "amd":
        # ROCm gives the grid in blocks for some launch calls, and in work-items for others.
        timeline.labels = [
            label._replace(shape=label.shape and label.shape._replace(grid=None)) for label in timeline.labels
        ]
    process = next((track.process for track in timeline.of("call", "operator")), 0)
    for track in timeline.of("kernel", "copy"):
        track.process = process  # their own pid is the GPU's number
        for start, end, place in zip(track.starts_ns, track.ends_ns, track.labels, strict=True):
            name, shape, size_bytes = timeline.labels[place]
            if shape is None:
                copies.add_copy(name, start, end, size_bytes)
            else:
                kernels.kernels[name].add(kernels.add_span(start, end), shape)
    kernels.operators = events.operators.summarise(timeline)
    if note := _NOTES.get(str(facts.get("chisel_note"))):
        kernels.warnings.append(note)
    return [kernels, copies]


def _gpu(facts: Json, timeline: Timeline) -> Gpu:
    used = {track.device for track in timeline.of("kernel")}
    listed = facts.get("deviceProperties")
    devices = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    device = min(devices, key=lambda entry: _whole(entry.get("id")) not in used, default={})
    name, memory_bytes = str(device.get("name") or ""), _whole(device.get("totalGlobalMem")) or None
    calls = {timeline.labels[place].name for track in timeline.of("call") for place in set(track.labels)}
    # Newer traces state their runtime's version. In older ones, only the names of the GPU and the API calls tell.
    if "hip_runtime_version" in facts or name.startswith("AMD") or any(call.startswith("hip") for call in calls):
        return Gpu(name if amd.is_product(name) else "AMD GPU", "amd", None, memory_bytes)
    if name or "cuda_runtime_version" in facts or any(call.startswith("cu") for call in calls):
        major, minor = _whole(device.get("computeMajor")), _whole(device.get("computeMinor"))
        return Gpu(name or None, "nvidia", f"sm_{major}{minor}" if major else None, memory_bytes)
    return Gpu()


def _nanoseconds(event: Json, key: str) -> int:
    """Microseconds, whatever displayTimeUnit says."""
    value = event.get(key)
    if not isinstance(value, int | Decimal) or not -(2**52) < value < 2**52:
        raise ValueError(f"the {key} of {str(event.get('name'))[:60]!r} is {value!r:.60}, which is not a time")
    return round(value * 1000)


def _whole(value: object) -> int:
    """PyTorch 1 wrote threads as text, and streams as "stream 7"."""
    if isinstance(value, int):
        return value
    digits = re.search(r"\d+", str(value))
    return int(digits[0]) if digits else 0


def _shape(args: Json) -> Shape:
    registers, shared_bytes = (
        _whole(args[key]) if args.get(key) is not None else None for key in ("registers per thread", "shared memory")
    )
    return Shape(_dimensions(args.get("grid")), _dimensions(args.get("block")), registers, shared_bytes)


def _dimensions(value: object) -> Dimensions | None:
    if not isinstance(value, list) or len(value) != 3:
        return None
    x, y, z = map(_whole, value)
    return (x, y, z) if x and y and z else None


def _size(args: Json) -> int | None:
    return None if args.get("bytes") is None else _whole(args["bytes"])


def _direction(event: Json) -> str:
    """From names such as "Memcpy HtoD (Pageable -> Device)" and ROCm's "CopyHostToDevice"."""
    if "set" in event["cat"]:
        return "memset"
    ends = re.search(r"([HDAP])(?:ost|evice)?[Tt]o([HDAP])", str(event.get("name")))
    return f"{_ENDS[ends[1]]}_to_{_ENDS[ends[2]]}" if ends else "unknown"


FORMATS = (FileFormat(read, (".json", ".gz"), has_signature=False),)
