"""A trace in Chrome's JSON format, which Perfetto opens."""

import gzip
import heapq
import io
import itertools
import json
from collections.abc import Iterator

import numpy as np

from chisel.model import columns
from chisel.model.columns import Column, view
from chisel.model.kernel_names import short_name
from chisel.model.profile import Steady
from chisel.model.safe_text import plain
from chisel.model.timeline import NO_LINK, Label, Timeline, Track
from chisel.report import timeline_rows

MOST_EVENTS = 150_000
_BATCH_EVENTS = 1024
_NESTING_THREADS = 16
_PROCESS_BITS = 0x7FFFFFFF
_LONGEST_NAME = 300  # each event spells its name out
_NOTES, _GPU, _HOST = 1, 2, 3  # Perfetto sorts processes by number
_KINDS = {"kernel": "kernels", "copy": "copies", "call": "API calls", "range": "ranges", "operator": "operators"}
_KINDS |= {"line": "Python lines", "backward_line": "backward of lines"}


def export(timeline: Timeline, steady: Steady | None) -> bytes:
    """Compressed. Of a huge trace it keeps one unbroken stretch, and says so in the trace."""
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as file:
        lead = b'{"displayTimeUnit":"ns","traceEvents":[\n'
        for events in _events(timeline, steady):
            file.write(lead + events)
            lead = b",\n"
        file.write(b"\n]}\n")
    return packed.getvalue()


def _events(timeline: Timeline, steady: Steady | None) -> Iterator[bytes]:
    named = timeline_rows.titled(timeline)
    tracks = [track for _, track in named]
    origin_ns = min(
        [int(view(track.starts_ns).min()) for track in tracks] + ([steady.start_ns] if steady else []), default=0
    )
    kept = timeline_rows.window(tracks, steady, MOST_EVENTS)
    for process, name in ((_NOTES, "chisel"), (_GPU, "GPU"), (_HOST, "Host")):
        yield _name("process_name", process, process, name)
    threads = itertools.count(_HOST + 1)
    notes = [("Steady state", steady.start_ns, steady.end_ns)] if steady else []
    if kept:
        count = sum(len(track.starts_ns) for track in tracks)
        notes.append((f"Only this stretch is exported: the trace has {count:,} events", *kept))
    for (note, start_ns, end_ns), thread in zip(notes, threads, strict=False):
        yield _name("thread_name", _NOTES, thread, "Notes")
        span = *divmod(start_ns - origin_ns, 1000), *divmod(end_ns - start_ns, 1000)
        yield _template(_NOTES, f'"name":"{note}"', is_linked=False) % (thread, *span)
    launched = {
        process: columns.ascending(
            columns.joined(track.links for track in timeline.of("kernel", "copy") if track.process == process)
        )
        for process in {track.process for track in timeline.of("call")}
    }
    for title, track in named:
        process = _GPU if track.kind in ("kernel", "copy") else _HOST
        places, starts, ends = timeline_rows.in_order(track, kept)
        labels, links, stacks = view(track.labels)[places], view(track.links)[places], _stacks(starts, ends)
        if process == _HOST:
            links = _among(links, launched[track.process] if track.kind == "call" else links[:0])
        numbers = list(itertools.islice(threads, stacks.max(initial=-1) + 1))
        yield from (_name("thread_name", process, number, f"{title}: {_KINDS[track.kind]}") for number in numbers)
        times = *np.divmod(starts - origin_ns, 1000), *np.divmod(ends - starts, 1000)
        ids = np.where(links == NO_LINK, NO_LINK, (track.process & _PROCESS_BITS) << 32 ^ links)
        yield from _slices(
            timeline, track, process, labels, np.column_stack((np.array(numbers, np.int64)[stacks], *times, ids))
        )


def _among(links: Column, launched: Column) -> Column:
    """Drops the links of calls that launched nothing, so that they get no arrow."""
    return np.where(np.searchsorted(launched, links) < np.searchsorted(launched, links, "right"), links, NO_LINK)


def _stacks(starts: Column, ends: Column) -> Column:
    """Perfetto drops a slice that overlaps another of its thread without nesting, so those get further threads."""
    found, tangled = np.zeros(len(starts), np.int64), timeline_rows.overlapping(starts, ends)
    stacks: list[list[int]] = [[] for _ in range(_NESTING_THREADS)]
    others: list[tuple[int, int]] = []  # a heap of when each is free; searching thousands for a fit would be quadratic
    for place, start_ns, end_ns in columns.rows(tangled, starts[tangled], ends[tangled]):
        for index, open_ends in enumerate(stacks):  # noqa: B007
            while open_ends and open_ends[-1] <= start_ns:
                open_ends.pop()
            if not open_ends or end_ns <= open_ends[-1]:
                open_ends.append(end_ns)
                break
        else:
            index = heapq.heappop(others)[1] if others and others[0][0] <= start_ns else len(stacks) + len(others)
            heapq.heappush(others, (end_ns, index))
        found[place] = index
    return found


def _fields(label: Label, track: Track) -> str:
    name = short_name(label.name) if track.kind == "kernel" else label.name
    facts = {**(label.shape._asdict() if label.shape else {}), "size_bytes": label.size_bytes}
    arguments = {
        key: str(value) if isinstance(value, tuple) else value for key, value in facts.items() if value is not None
    }
    fields = {"name": plain(name[:_LONGEST_NAME]), "cat": track.kind, **({"args": arguments} if arguments else {})}
    return json.dumps(fields, separators=(",", ":"))[1:-1]


def _slices(timeline: Timeline, track: Track, process: int, labels: Column, values: Column) -> Iterator[bytes]:
    """Formats many events at once, which is three times quicker than formatting each one. A row is an event."""
    kinds = 2 * labels + (values[:, -1] != NO_LINK)
    templates = {
        kind: _template(process, _fields(timeline.labels[kind // 2], track), is_linked=kind % 2)
        for kind in set(kinds.tolist())
    }
    for first in range(0, len(labels), _BATCH_EVENTS):
        own = values[first : first + _BATCH_EVENTS]
        template = b",\n".join(map(templates.__getitem__, kinds[first : first + _BATCH_EVENTS].tolist()))
        yield template % tuple(own[own != NO_LINK].tolist())  # no other value is negative


def _template(process: int, fields: str, *, is_linked: bool) -> bytes:
    """It takes the thread, the start and the length in microseconds and nanoseconds, and any link."""
    flow = f',"bind_id":"%#x","flow_{"in" if process == _GPU else "out"}":true' if is_linked else ""
    head = f'"ph":"X","pid":{process},"tid":%d,"ts":%d.%03d,"dur":%d.%03d'
    return f"{{{head},{fields.replace('%', '%%')}{flow}}}".encode()


def _name(kind: str, process: int, thread: int, name: str) -> bytes:
    return json.dumps({"ph": "M", "name": kind, "pid": process, "tid": thread, "args": {"name": name}}).encode()
