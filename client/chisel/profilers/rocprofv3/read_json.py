"""What rocprofv3 writes with `--output-format json`."""

import gzip
import zlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from chisel.errors import InputError
from chisel.model.timeline import Process, Shape
from chisel.profilers.formats import chrome_trace, limits
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.reading import Reading
from chisel.profilers.rocprofv3 import common as amd

_KEY = "rocprofiler-sdk-tool"
_GPU = 2  # the type of an agent


class _Id(Struct, frozen=True):
    handle: int = 0
    internal: int = 0  # of a correlation id


class _Size(Struct, frozen=True):
    x: int = 0
    y: int = 0
    z: int = 0


class _Dispatch(Struct, frozen=True):
    kernel_id: int = 0
    dispatch_id: int = 0
    agent_id: _Id = _Id()
    queue_id: _Id = _Id()
    private_segment_size: int | None = None
    group_segment_size: int | None = None
    workgroup_size: _Size = _Size()
    grid_size: _Size = _Size()


class _Record(Struct):
    """A dispatch, a copy, a call or a range."""

    start_timestamp: int
    end_timestamp: int
    kind: int = 0
    operation: int = 0
    thread_id: int = 0
    correlation_id: _Id = _Id()
    stream_id: _Id | None = None
    dispatch_info: _Dispatch = _Dispatch()
    src_agent_id: _Id = _Id()
    dst_agent_id: _Id = _Id()
    bytes: int | None = None

    @property
    def span_ns(self) -> tuple[int, int]:
        return self.start_timestamp, self.end_timestamp


class _CountedDispatch(Struct):
    dispatch_info: _Dispatch
    start_timestamp: int = 0
    end_timestamp: int = 0


class _Value(Struct):
    counter_id: _Id
    value: float | None


class _Counted(Struct):
    dispatch_data: _CountedDispatch
    records: list[_Value] = []


class _Named(Struct):
    """A kernel's symbol, a counter, a kind of record, or a range's message."""

    id: _Id = _Id()
    name: str = ""
    kernel_id: int = 0
    kernel_name: str = ""
    formatted_kernel_name: str = ""
    arch_vgpr_count: int | None = None
    kind: str = ""
    operations: list[str] = []
    key: int = 0
    value: str = ""


class _Agent(Struct):
    id: _Id
    type: int = 0
    node_id: int = 0
    name: str = ""
    product_name: str = ""
    cu_count: int = 0
    num_xcc: int = 0
    max_waves_per_cu: int = 0


class _Strings(Struct):
    buffer_records: list[_Named] = []
    marker_api: list[_Named] = []


class _Buffers(Struct):
    kernel_dispatch: list[_Record] = []
    memory_copy: list[_Record] = []
    hip_api: list[_Record] = []
    marker_api: list[_Record] = []


class _Callbacks(Struct):
    counter_collection: list[_Counted] = []


class _Node(Struct, frozen=True):
    hostname: str | None = None


class _Metadata(Struct, frozen=True):
    pid: int = 0
    node: _Node = _Node()


class _Process(Struct):
    metadata: _Metadata = _Metadata()
    agents: list[_Agent] = []
    counters: list[_Named] = []
    kernel_symbols: list[_Named] = []
    strings: _Strings = field(default_factory=_Strings)
    buffer_records: _Buffers = field(default_factory=_Buffers)
    callback_records: _Callbacks = field(default_factory=_Callbacks)


class _File(Struct):
    processes: list[_Process] | _Process = field(name=_KEY)


def read(path: Path, head: bytes) -> list[Reading] | None:
    if f'"{_KEY}"' not in chrome_trace.beginning(path, head):
        return None
    limits.check_text(path, head)
    try:
        with chrome_trace.open_text(path, head) as file:
            found = msgspec.json.decode(file.read(), type=_File, strict=False).processes
    except (msgspec.DecodeError, RecursionError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut off or damaged: {error}.", "Copy or record it again.") from error
    processes = found if isinstance(found, list) else [found]
    return [reading for process in processes or [_Process()] for reading in _Reader(path, process).readings()]


class _Reader:
    def __init__(self, path: Path, process: _Process) -> None:
        self._path, self._process, self._pid = path, process, process.metadata.pid
        self._symbols = {symbol.kernel_id: symbol for symbol in process.kernel_symbols}
        self._agents = {agent.id.handle: agent for agent in process.agents}
        dispatches = [record.dispatch_info for record in process.buffer_records.kernel_dispatch[:1]]
        dispatches += [one.dispatch_data.dispatch_info for one in process.callback_records.counter_collection[:1]]
        used = [self._agents.get(dispatch.agent_id.handle) for dispatch in dispatches]
        self._gpu = next((agent for agent in (*used, *process.agents) if agent and agent.type == _GPU), None)

    def readings(self) -> list[Reading]:
        found = [self._kernels(), self._copies(), self._host(), self._counters()]
        for reading in found:
            reading.is_fullest_export = True  # the CSV files lack the sizes of copies
        return found

    def _kernels(self) -> Reading:
        reading = amd.new_reading(self._path, "kernels", "a trace in which no kernel ran")
        reading.gpu = amd.gpu(self._gpu.name, self._gpu.product_name) if self._gpu else None
        for record in self._process.buffer_records.kernel_dispatch:
            dispatch = record.dispatch_info
            # Kernels without a stream of HIP's have only their queue.
            stream = (record.stream_id and record.stream_id.handle) or dispatch.queue_id.handle
            place = self._place(record, dispatch.agent_id, stream)
            name, shape = self._kernel(dispatch)
            amd.add_kernel(reading, name, record.span_ns, shape, dispatch.private_segment_size, place)
        if reading.timeline:
            reading.timeline.processes[self._pid] = Process(host=self._process.metadata.node.hostname)
        return reading

    def _kernel(self, dispatch: _Dispatch) -> tuple[str, Shape]:
        symbol = self._symbols.get(dispatch.kernel_id, _Named())
        grid, group = map(msgspec.structs.astuple, (dispatch.grid_size, dispatch.workgroup_size))
        name = symbol.formatted_kernel_name or symbol.kernel_name or f"unnamed kernel {dispatch.kernel_id}"
        return name, amd.shape(grid, group, symbol.arch_vgpr_count, dispatch.group_segment_size)

    def _place(self, record: _Record, agent: _Id, stream: int) -> amd.Place:
        node = self._agents[agent.handle].node_id if agent.handle in self._agents else 0
        return amd.Place(self._pid, node, stream, record.correlation_id.internal)

    def _names(self, record: _Record) -> tuple[str, str]:
        """Returns the record's domain and its operation."""
        kinds = self._process.strings.buffer_records
        kind = kinds[record.kind] if 0 <= record.kind < len(kinds) else _Named()
        return kind.kind, kind.operations[record.operation] if 0 <= record.operation < len(
            kind.operations
        ) else "unknown"

    def _copies(self) -> Reading:
        reading = amd.new_reading(self._path, "copies")
        for record in self._process.buffer_records.memory_copy:
            name = self._names(record)[1]
            agent = record.dst_agent_id if "HOST_TO" in name else record.src_agent_id
            place = self._place(record, agent, record.stream_id.handle if record.stream_id else 0)
            amd.add_copy(reading, name, record.span_ns, record.bytes, place)
        return reading

    def _host(self) -> Reading:
        reading, buffers = amd.new_reading(self._path, "other"), self._process.buffer_records
        messages = {entry.key: entry.value for entry in self._process.strings.marker_api}
        for record in (*buffers.hip_api, *buffers.marker_api):
            (domain, name), link = self._names(record), record.correlation_id.internal
            name = messages.get(link, name) if "MARKER" in domain else name
            amd.add_host(reading, domain, name, record.span_ns, self._pid, record.thread_id, link)
        return reading

    def _counters(self) -> Reading:
        names = {counter.id.handle: counter.name for counter in self._process.counters}
        dispatches: dict[Any, amd.Dispatch] = {}
        for counted in self._process.callback_records.counter_collection:
            data, info = counted.dispatch_data, counted.dispatch_data.dispatch_info
            span = (data.start_timestamp, data.end_timestamp) if data.end_timestamp else None
            name, shape = self._kernel(info)
            new = amd.Dispatch(name, span, shape, info.private_segment_size)
            dispatch = dispatches.setdefault((self._pid, info.dispatch_id), new)
            for one in counted.records:
                dispatch.count(names.get(one.counter_id.handle, f"counter {one.counter_id.handle}"), one.value)
        facts = {fact: getattr(self._gpu, fact.lower(), 0) for fact in amd.DEVICE_FACTS}
        return amd.counters(self._path, dispatches, {fact: value for fact, value in facts.items() if value})


FORMATS = (FileFormat(read, (".json", ".gz")),)
