"""Lays a trace out in rows for drawing, and keeps a huge one to a bounded size."""

from typing import NamedTuple

import numpy as np

from chisel.model import columns
from chisel.model.columns import Column, view
from chisel.model.profile import Steady
from chisel.model.timeline import NO_LINK, PROCESS_IDS, Kind, Process, Timeline, Track

MOST_SLICES = 120_000
_MOST_LANES = 48
_MOST_ROWS = 8
_ORDER: dict[Kind, int] = {"kernel": 0, "copy": 0, "range": 1, "line": 2, "backward_line": 2, "operator": 3, "call": 4}

# Start, end, label, how many events it stands for, their time in all, and the link of one that is alone.
Slice = tuple[int, ...]


class Lane(NamedTuple):
    kind: Kind
    title: str
    owner: tuple[int, int]  # its process and thread
    rows: list[list[Slice]]  # each in order and without overlaps


class Layout(NamedTuple):
    lanes: list[Lane]
    start_ns: int
    end_ns: int
    events: int
    left_out: int
    exact: tuple[int, int] | None  # set if events are merged, which those that start in this window are not


class _Row(NamedTuple):
    """Columns, since there may be millions of events. They are in order and do not overlap."""

    starts_ns: Column
    ends_ns: Column
    labels: Column
    links: Column


def titled(timeline: Timeline) -> list[tuple[str, Track]]:
    """The tracks that hold anything, the GPU's first."""
    tracks = [track for track in timeline.tracks if track.starts_ns and track.kind in _ORDER]
    tracks.sort(key=lambda track: (_ORDER[track.kind], track.device, track.process, len(track.title), track.title))
    several = len({track.process for track in tracks}) > 1
    return [(f"{track.title}, {_owner(timeline, track)}" if several else track.title, track) for track in tracks]


def _owner(timeline: Timeline, track: Track) -> str:
    process = timeline.processes.get(track.process, Process())
    if process.rank is not None:
        return f"rank {process.rank}"
    has_hosts = len({one.host for one in timeline.processes.values()}) > 1
    return f"process {track.process % PROCESS_IDS}" + (f" on {process.host}" if has_hosts and process.host else "")


def window(tracks: list[Track], steady: Steady | None, most: int) -> tuple[int, int] | None:
    """A stretch in which at most `most` events start, from where the steady state does. None if all fit."""
    if sum(len(track.starts_ns) for track in tracks) <= most:
        return None
    starts = columns.ascending(columns.joined(track.starts_ns for track in tracks))
    first = int(np.searchsorted(starts, steady.start_ns)) if steady else 0
    if first + most < len(starts):
        return starts.item(first), starts.item(first + most)
    return starts.item(-most - 1) + 1, starts.item(-1) + 1


def in_order(track: Track, within: tuple[int, int] | None = None) -> tuple[Column, Column, Column]:
    """The places, starts and ends of the events, each before those that it encloses."""
    starts, ends = view(track.starts_ns), view(track.ends_ns)
    places = np.flatnonzero((within[0] <= starts) & (starts < within[1])) if within else np.arange(len(starts))
    places = places[columns.ordered(starts[places], -ends[places])]
    return places, starts[places], np.maximum(starts[places], ends[places])


def overlapping(starts: Column, ends: Column) -> Column:
    """Of events in order, the places of those that overlap another. On most streams and threads none does."""
    begins_early = starts[1:] < np.maximum.accumulate(ends)[:-1]
    return np.flatnonzero(np.append(False, begins_early) | np.append(begins_early, False))


def arrange(timeline: Timeline, steady: Steady | None) -> Layout | None:
    if not (named := titled(timeline)):
        return None
    events = sum(len(track.starts_ns) for _, track in named)
    kept = {id(track) for track in _busiest([track for _, track in named])}
    named = [(title, track) for title, track in named if id(track) in kept]
    by_track = [_rows(track) for _, track in named]
    rows = [row for own in by_track for row in own]
    start_ns, end_ns = min(row.starts_ns.item(0) for row in rows), max(row.ends_ns.item(-1) for row in rows)
    drawn = sum(len(row.labels) for row in rows)
    exact = window([track for _, track in named], steady, MOST_SLICES // 2) if drawn > MOST_SLICES else None
    # A grain holds at most two slices of a row: one merged, and the start of a long event.
    grain_ns = (end_ns - start_ns) * len(rows) * 4 // MOST_SLICES + 1
    lanes = [
        Lane(track.kind, title, (track.process, track.thread), [_slices(row, grain_ns, exact) for row in own])
        for (title, track), own in zip(named, by_track, strict=True)
    ]
    return Layout(lanes, start_ns, end_ns, events, events - drawn, exact)


def _busiest(tracks: list[Track]) -> list[Track]:
    """Chooses the tracks to draw. Kinds take turns, so that hundreds of streams do not crowd out the host."""
    turns = {}
    for kind in _ORDER:
        ranked = sorted((track for track in tracks if track.kind == kind), key=lambda track: -len(track.starts_ns))
        turns.update({id(track): turn for turn, track in enumerate(ranked)})
    return sorted(tracks, key=lambda track: turns[id(track)])[:_MOST_LANES]


def _rows(track: Track) -> list[_Row]:
    """Each event goes into the first row that is free."""
    starts, ends = view(track.starts_ns), view(track.ends_ns)
    if (starts <= ends).all() and (ends[:-1] <= starts[1:]).all():
        return [_Row(starts, ends, view(track.labels), view(track.links))]
    places, starts, ends = in_order(track)
    tangled = overlapping(starts, ends)
    busy_until, found = [starts.item(0)] * _MOST_ROWS, []
    for start_ns, end_ns in zip(starts[tangled].data, ends[tangled].data, strict=True):
        depth = 0
        while depth < _MOST_ROWS and busy_until[depth] > start_ns:
            depth += 1
        if depth < _MOST_ROWS:
            busy_until[depth] = end_ns
        found.append(depth)
    depths, labels = np.zeros(len(places), np.int64), view(track.labels)[places]
    depths[tangled] = found
    whole = (starts, ends, labels, view(track.links)[places])
    return [_Row(*(column[own] for column in whole)) for depth, own in columns.members(depths) if depth < _MOST_ROWS]


def _slices(row: _Row, grain_ns: int, exact: tuple[int, int] | None) -> list[Slice]:
    """Outside `exact`, short events that start in one grain become one slice, with the label of the longest."""
    starts, ends, labels, links = row
    lengths = ends - starts
    first, last = np.searchsorted(starts, exact) if exact else (0, len(starts))
    is_first = columns.changes(starts // grain_ns) | (lengths >= grain_ns)  # only a grain's last event can be long
    is_first[first : last + 1] = True
    firsts = np.flatnonzero(is_first)
    counts = np.diff(firsts, append=len(starts))
    longest, busy_ns = columns.greatest(lengths, firsts), np.add.reduceat(lengths, firsts)
    own_links = np.where(counts == 1, links[firsts], NO_LINK)
    return list(columns.rows(starts[firsts], ends[firsts + counts - 1], labels[longest], counts, busy_ns, own_links))
