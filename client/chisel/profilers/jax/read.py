"""The Chrome traces that jax.profiler writes beside its .xplane.pb."""

import re
from pathlib import Path
from typing import Any

import msgspec

from chisel.model.profile import Dimensions
from chisel.model.timeline import NO_LINK, Label, Shape, Timeline
from chisel.profilers.formats import chrome_trace
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.formats.chrome_trace import Event, whole
from chisel.profilers.reading import Reading

_OF_XLA = re.compile(r'"highres-ticks"|"(/device:GPU:\d+|/host:CPU)"')
_DIRECTIONS = {"H2D": "host_to_device", "D2H": "device_to_host", "D2D": "device_to_device", "P2P": "peer_to_peer"}
_MOST_EVENTS = 1_000_000  # XLA's exporter leaves out the rest


class _Args(msgspec.Struct, gc=False):
    name: Any = None
    correlation_id: Any = None
    kernel_details: Any = None
    memcpy_details: Any = None
    memset_details: Any = None
    step_num: Any = None


def read(path: Path, head: bytes) -> list[Reading] | None:
    if not _OF_XLA.search(chrome_trace.beginning(path, head)):
        return None
    trace, timeline, count = chrome_trace.Trace(path, head, _Args), Timeline(), 0
    devices: dict[int, int] = {}  # by pid; XLA names its processes before their events
    for event in trace.events():
        args = event.args if isinstance(event.args, _Args) else _Args()
        if event.name == "process_name" and (device := re.search(r"/device:GPU:(\d{1,9})", str(args.name))):
            devices[whole(event.pid)] = int(device[1])
        elif event.ph == "X":
            count += 1
            _add(timeline, event, args, trace.span_ns(event), devices.get(whole(event.pid)))
    readings = Reading.of_timeline(path, "jax", "a JAX trace in which no GPU kernel ran", timeline)
    for reading in readings:
        reading.is_framework_trace = reading.has_own_clock = True
    if count >= _MOST_EVENTS:
        readings[0].warnings.append(
            f"JAX cuts {path.name} off after a million events. Trace fewer steps for all of them."
        )
    return readings


def _add(timeline: Timeline, event: Event[_Args], args: _Args, span_ns: tuple[int, int], device: int | None) -> None:
    name, thread, link = str(event.name), whole(event.tid), whole(args.correlation_id) or NO_LINK
    if device is None:
        if link != NO_LINK:
            timeline.track("call", f"Thread {thread}", thread=thread).add(*span_ns, timeline.label(Label(name)), link)
        elif not name.startswith("$"):  # which marks a Python frame
            label = Label(name if args.step_num is None else "ProfilerStep")
            timeline.track("range", f"Thread {thread}", thread=thread).add(*span_ns, timeline.label(label))
    elif text := args.kernel_details or args.memcpy_details or args.memset_details:
        details = dict(re.findall(r"(\w+):(\S+)", str(text)))
        if args.kernel_details:
            label = Label(name, _shape(details))
        else:
            size = details.get("size", details.get("num_bytes"))
            direction = "memset" if args.memset_details else _DIRECTIONS.get(name[-3:], "unknown")
            label = Label(direction, size_bytes=None if size is None else whole(size))
        track = timeline.track("kernel" if label.shape else "copy", f"GPU {device}, stream {thread}", device=device)
        track.add(*span_ns, timeline.label(label), link)


def _shape(details: dict[str, str]) -> Shape:
    shared = [whole(details[key]) for key in ("static_shared", "dynamic_shared") if key in details]
    grid, block = (_dimensions(details.get(key, "")) for key in ("grid", "block"))
    return Shape(grid, block, whole(details.get("regs")) or None, sum(shared) if shared else None)


def _dimensions(text: str) -> Dimensions | None:
    sizes = list(map(whole, text.split(",")))
    return (sizes[0], sizes[1], sizes[2]) if len(sizes) == 3 and all(sizes) else None


FORMATS = (FileFormat(read, (".json", ".gz")),)
