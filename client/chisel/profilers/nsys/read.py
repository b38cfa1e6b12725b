"""Nsight Systems' SQLite export."""

import functools
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from chisel.errors import InputError
from chisel.model import columns
from chisel.model.columns import Column
from chisel.model.message import Message
from chisel.model.run import Gpu
from chisel.model.timeline import NO_LINK, OPERATOR_SAMPLE, Kind, Label, Process, Shape, Timeline, Track
from chisel.profilers import operators
from chisel.profilers.formats import sqlite, vendor_tool
from chisel.profilers.formats.base import DatabaseFormat, FileFormat
from chisel.profilers.formats.sqlite import Database
from chisel.profilers.formats.sqlite_pages import NULL
from chisel.profilers.reading import ClockMark, Reading

_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"

_DIRECTIONS = {
    **dict.fromkeys((1, 3), "host_to_device"),  # 3 to 7 have a CUDA array at one end
    **dict.fromkeys((2, 4), "device_to_host"),
    **dict.fromkeys((5, 6, 7, 8), "device_to_device"),
    9: "host_to_host",
    10: "peer_to_peer",
    11: "unified_host_to_device",
    12: "unified_device_to_host",
    13: "unified_device_to_device",
}
_SHAPE = (
    "gridX",
    "gridY",
    "gridZ",
    "blockX",
    "blockY",
    "blockZ",
    "registersPerThread",
    "staticSharedMemory",
    "dynamicSharedMemory",
)
_PLACE = ("deviceId", "streamId", "globalPid")
_LINK = "correlationId"
_MARK, _PUSH_POP, _START_END = 34, 59, 60
_CLOCK_MARK = re.compile(r"chisel\.clock (\w+) (\d{1,12})")
# PyTorch's emit_nvtx numbers each call, as in "aten::mm, seq = 4, op_id = 17, sizes = [[8, 16], [16, 4]]".
_EMITTED = re.compile(r"(.*?)(?:, (?:seq|op_id) = -?\d+)+(?:, sizes = (\[[][\d, ]*\]))?(?:, input_op_ids = .*)?", re.S)
_OPERATOR = re.compile(r"::|Backward\d*$")  # the others are ranges of record_function

_Text = Callable[[int | None], str | None]


def read(source: Database) -> list[Reading] | None:
    if "StringIds" not in source.tables:
        return None
    facts = {
        name: str(value)
        for table in ("META_DATA_EXPORT", "EXPORT_META_DATA")
        for name, value in source.rows(table, "name", "value")
    }
    timeline = Timeline()
    text = functools.cache(functools.partial(_text, source))
    _read_kernels(source, timeline, text)
    _read_calls(source, timeline, text)
    sample = replace(timeline, tracks=[], _tracks={})  # it shares the labels
    marks = _read_nvtx(source, timeline, sample, text)
    _read_copies(source, timeline)
    if marks:
        _read_captures(source, timeline)
    kernels, copies = Reading.of_timeline(source.path, "nsys", "a trace in which no kernel ran", timeline)
    kernels.version = facts.get("EXPORT_PRODUCT_VERSION")
    kernels.gpu = _gpu(source, {track.device for track in timeline.of("kernel")})
    kernels.clock_marks = marks
    if sample.tracks:
        sample.tracks += timeline.of("kernel", "copy", "call")
        kernels.operators, kernels.are_operators_sampled = operators.summarise(sample), not timeline.of("operator")
    graphs = Reading(source.path, "nsys", "graphs")
    _place_in_the_world(source, timeline, [kernels, copies, graphs])
    for start, end in source.rows("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "start", "end"):
        graphs.add_span(start, end)
    if graphs.starts_ns:
        warning = f"{len(graphs.starts_ns)} graph launches hide their kernels. Record with --cuda-graph-trace=node."
        graphs.warnings.append(Message(warning, "graphs_hide_kernels"))
    if any("Not all CUDA events" in text for (text,) in source.rows("DIAGNOSTIC_EVENT", "text")):
        kernels.warnings.append(
            "nsys may have missed kernels of a process that was stopped, crashed or skipped its exit handlers."
        )
    return [kernels, copies, graphs]


def _place_in_the_world(source: Database, timeline: Timeline, readings: list[Reading]) -> None:
    """nsys starts the clock of each trace at zero, and records when and where that was."""
    hosts = (str(value) for name, value in source.rows("TARGET_INFO_SYSTEM_ENV", "name", "value") if name == "Hostname")
    host = next(hosts, None)
    zero_ns = next((ns for (ns,) in source.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")), None)
    timeline.processes = {track.process: Process(host=host) for track in timeline.of("kernel")}
    for reading in readings:
        reading.vendor, reading.origin = "nvidia", frozenset([host])
        reading.has_own_clock = reading.is_fullest_export = True
        reading.clock_zero_ns = zero_ns if isinstance(zero_ns, int) and 0 < zero_ns < 1 << 61 else None


def _text(source: Database, key: int | None) -> str | None:
    """Looks up one string at a time, since the table may hold every symbol of every library."""
    return next((str(value) for (value,) in source.query("SELECT value FROM StringIds WHERE id = ?", key)), None)


def _read_kernels(source: Database, timeline: Timeline, text: _Text) -> None:
    @functools.cache
    def label_of(key: int | None, *sizes: Any) -> int:
        shape = Shape() if None in sizes else Shape(sizes[:3], sizes[3:6], sizes[6], sizes[7] + sizes[8])
        return timeline.label(Label(text(key) or f"unnamed kernel {key}", shape))

    for starts, ends, name, links, *rest in source.integers(
        "CUPTI_ACTIVITY_KIND_KERNEL", "start", "end", "demangledName", optional=(_LINK, *_PLACE, *_SHAPE)
    ):
        _check_spans(source, starts, ends)
        labels = _each(label_of, name, *rest[3:])
        _place(functools.partial(_gpu_track, timeline, "kernel"), rest[:3], starts, ends, labels, links)


def _read_copies(source: Database, timeline: Timeline) -> None:
    def label_of(size: int | None, *kind: int) -> int:
        return timeline.label(Label(_DIRECTIONS.get(kind[0], "unknown") if kind else "memset", size_bytes=size))

    for table, kind in (("MEMCPY", ("copyKind",)), ("MEMSET", ())):
        for starts, ends, *what, links, device, stream, process in source.integers(
            f"CUPTI_ACTIVITY_KIND_{table}", "start", "end", "bytes", *kind, optional=(_LINK, *_PLACE)
        ):
            _check_spans(source, starts, ends)
            labels = _each(label_of, *what)
            _place(
                functools.partial(_gpu_track, timeline, "copy"), [device, stream, process], starts, ends, labels, links
            )


def _read_calls(source: Database, timeline: Timeline, text: _Text) -> None:
    def label_of(key: int | None) -> int:
        return timeline.label(Label(re.sub(r"(_v\d+|_pt[sd][zs])+$", "", text(key) or "unnamed call")))

    def track_of(thread: int | None) -> Track:
        return timeline.track("call", f"Thread {_ids(thread)[1]}", *_ids(thread))

    for batch in source.integers(
        "CUPTI_ACTIVITY_KIND_RUNTIME", "start", "end", optional=("nameId", "globalTid", _LINK)
    ):
        is_whole = (batch[0] != NULL) & (batch[1] != NULL)
        starts, ends, names, threads, links = (column[is_whole] for column in batch)
        _place(track_of, [threads], starts, ends, _each(label_of, names), links)


def _read_captures(source: Database, timeline: Timeline) -> None:
    """Instantiating a graph copies its nodes, so a kernel's node leads through its originals to the capture."""
    made: dict[tuple[int, int], tuple[int, int]] = {}  # by process and node: the moment and the thread
    originals: dict[tuple[int, int], tuple[int, int]] = {}
    for moment, thread, node, original in source.rows(
        "CUDA_GRAPH_NODE_EVENTS", "start", optional=("globalTid", "graphNodeId", "originalGraphNodeId")
    ):
        key = _ids(thread)[0], node
        if original is not None and (first := made.get((key[0], original))):
            originals[key] = originals.get((key[0], original), first)
        made.setdefault(key, (moment, _ids(thread)[1]))
    if not originals:
        return
    label = timeline.label(Label("graph capture"))
    for start, owner, node in source.rows("CUPTI_ACTIVITY_KIND_KERNEL", "start", optional=("globalPid", "graphNodeId")):
        moment, thread = originals.get((process := _ids(owner)[0], node), (None, 0))
        if type(moment) is int and moment < start:
            timeline.track("capture", f"Thread {thread}", process, thread).add(moment, start, label)


def _read_nvtx(source: Database, whole: Timeline, sample: Timeline, text: _Text) -> dict[str, dict[int, ClockMark]]:
    """Adds the ranges to the timeline, and returns the marks of the probe's clock.

    What the probe had PyTorch emit goes into `sample`, since it would pass for all that the program did.
    """
    marks: dict[str, dict[int, ClockMark]] = {}
    sampled = _sampled_spans(source)

    @functools.lru_cache(maxsize=1 << 12)
    def found(name: str, global_thread: int | None, kind: int, is_sampled: bool) -> tuple[Track, int]:
        (process, thread), label = _ids(global_thread), Label(name)
        is_operator = False
        if emitted := _EMITTED.fullmatch(name):
            label = Label(emitted[1], inputs=operators.shapes(_sizes(emitted[2]), None))
            is_operator = bool(_OPERATOR.search(label.name))
        timeline = sample if emitted and is_sampled else whole
        timeline.operators_are_ranges |= is_operator
        thread_of_track = thread if kind == _PUSH_POP else 0
        track = timeline.track("operator" if is_operator else "range", f"Thread {thread}", process, thread_of_track)
        return track, timeline.label(label._replace(name=re.sub(r"(?<=^ProfilerStep)#.*", "", label.name)))

    for start, end, key, thread, own, kind in source.rows(
        "NVTX_EVENTS", "start", "end", optional=("textId", "globalTid", "text", "eventType")
    ):
        if start is not None and end is not None and kind in (_PUSH_POP, _START_END):
            is_sampled = bool(sampled) and any(one <= start <= other for one, other in sampled.get(_ids(thread)[0], ()))
            track, label = found(str(own or text(key) or "unnamed range"), thread, kind, is_sampled)
            track.add(start, end, label)
        elif kind == _MARK and type(start) is int and (mark := _CLOCK_MARK.fullmatch(str(own))):
            marks.setdefault(mark[1], {})[int(mark[2])] = ClockMark(start, _ids(thread)[0])
    return marks


def _sampled_spans(source: Database) -> dict[int, list[tuple[int, int]]]:
    """Returns the probe's ranges by process."""
    found: dict[int, list[tuple[int, int]]] = {}
    for start, end, text, thread in source.rows("NVTX_EVENTS", "start", "end", optional=("text", "globalTid")):
        if text == OPERATOR_SAMPLE and start is not None:
            found.setdefault(_ids(thread)[0], []).append((start, 1 << 62 if end is None else end))
    return found


def _sizes(text: str | None) -> object:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return None


def _check_spans(source: Database, starts: Column, ends: Column) -> None:
    if NULL in (starts.min(initial=0), ends.min(initial=0)):
        raise InputError(f"{source.path} has work without a start or an end.", "Export it again.")


def _each(number_of: Callable[..., int], *keys: Column) -> Column:
    """Maps every row to a number, calling the function only once for each distinct row."""
    firsts, numbers = columns.distinct(*keys)
    return np.array([number_of(*key) for key in _keys(keys, firsts)], np.int64)[numbers]


def _place(
    track_of: Callable[..., Track], keys: list[Column], starts: Column, ends: Column, labels: Column, links: Column
) -> None:
    firsts, numbers = columns.distinct(*keys)
    links = np.where((links == NULL) | (links == 0), NO_LINK, links)
    for key, (_, places) in zip(_keys(keys, firsts), columns.members(numbers), strict=True):
        track = track_of(*key)
        for ours, more in (
            (track.starts_ns, starts),
            (track.ends_ns, ends),
            (track.labels, labels),
            (track.links, links),
        ):
            columns.extend(ours, more[places])


def _keys(keys: Sequence[Column], places: Column) -> Iterator[tuple[int | None, ...]]:
    chosen = (key[places] for key in keys)
    return columns.rows(*(np.where(key == NULL, np.array(None), key) if NULL in key else key for key in chosen))


def _gpu_track(timeline: Timeline, kind: Kind, device: int | None, stream: int | None, process: int | None) -> Track:
    return timeline.track(kind, f"GPU {device or 0}, stream {stream or 0}", _ids(process)[0], device=device or 0)


def _ids(global_id: int | None) -> tuple[int, int]:
    """The process and the thread, which take 24 bits each."""
    return (global_id or 0) >> 24 & 0xFFFFFF, (global_id or 0) & 0xFFFFFF


def _gpu(source: Database, devices: set[int]) -> Gpu | None:
    # A kernel's deviceId is CUDA's number, which CUDA_VISIBLE_DEVICES can set apart from nsys's.
    used = {
        gpu for cuda, gpu in source.rows("TARGET_INFO_CUDA_DEVICE", "cudaId", "gpuId") if cuda in devices
    } or devices
    rows = source.rows("TARGET_INFO_GPU", "id", "name", optional=("totalMemory", "computeMajor", "computeMinor"))
    for _, name, memory, major, minor in sorted(rows, key=lambda row: row[0] not in used):
        return Gpu(str(name), "nvidia", f"sm_{major}{minor}" if major else None, memory)
    return None


def _read_report(path: Path, head: bytes) -> list[Reading] | None:
    """A .nsys-rep is a closed format that only nsys reads."""
    if not head.startswith(_REPORT_MAGIC):
        return None
    hint = f"Run `nsys export --type sqlite {path.name}` where it was made, and analyze the .sqlite file."
    if shutil.which("nsys") is None:
        raise InputError(f"{path} is an Nsight Systems report, and this machine has no nsys to open it.", hint)
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export.sqlite")
        command = ["nsys", "export", "--type", "sqlite", "--output", str(export), str(path.resolve())]
        if not (vendor_tool.export(command, path, hint) and export.exists()):
            raise InputError(f"This machine's nsys cannot open {path}: it is cut off, or from a newer version.", hint)
        with sqlite.opened(export) as source:
            return [replace(reading, path=path) for reading in read(source) or ()]


FORMATS = (DatabaseFormat(read), FileFormat(_read_report, (".nsys-rep",)))
