"""What one file contributes to a profile: columns and sums, never an object for each launch."""

import functools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from chisel.errors import InputError
from chisel.model import columns
from chisel.model.columns import Column, joined, view
from chisel.model.counters import Instruction, RawLaunch
from chisel.model.line_log import LineLog
from chisel.model.memory_trace import Recording
from chisel.model.profile import Operator
from chisel.model.run import Gpu
from chisel.model.timeline import Kind, Label, Shape, Timeline

# kernels and copies have timestamps; summary has only totals; other adds no times at all.
ReadingKind = Literal["kernels", "copies", "graphs", "summary", "counters", "other"]


class UnknownFormat(InputError):
    """Not a profiler's file, as opposed to a damaged one."""


class ClockMark(NamedTuple):
    """An NVTX mark that the probe of Python lines made, to pair its clock with the trace's."""

    time_ns: int
    process: int


class Totals(NamedTuple):
    total_ns: int
    min_ns: int | None
    max_ns: int | None

    def plus(self, other: "Totals | None") -> "Totals":
        if other is None:
            return self
        lows, highs = ([ns for ns in pair if ns is not None] for pair in zip(self[1:], other[1:], strict=True))
        return Totals(self.total_ns + other.total_ns, min(lows, default=None), max(highs, default=None))


@dataclass
class Launches:
    count: int = 0
    durations_ns: "array[int]" = field(default_factory=lambda: array("q"))
    totals: Totals | None = None  # where the file has no single launches
    time_by_shape: Counter[Shape] = field(default_factory=Counter)
    metrics: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, duration_ns: int | None, shape: Shape, metrics: dict[str, float] | None = None) -> None:
        self.count += 1
        self.time_by_shape[shape] += duration_ns or 1
        if duration_ns is not None:
            self.durations_ns.append(duration_ns)
        for name, value in (metrics or {}).items():
            self.metrics[name].append(value)


@dataclass
class Moved:
    count: int = 0
    total_ns: int = 0
    total_bytes: int | None = 0

    def add(self, count: int, time_ns: int, each_bytes: int | None) -> None:
        self.count += count
        self.total_ns += time_ns
        self.total_bytes = (
            None if each_bytes is None or self.total_bytes is None else self.total_bytes + count * each_bytes
        )


@dataclass
class Reading:
    path: Path
    tool: str
    kind: ReadingKind
    holds: str = ""  # in words, for the message when no file has kernels
    version: str | None = None
    gpu: Gpu | None = None
    kernels: dict[str, Launches] = field(default_factory=lambda: defaultdict(Launches))
    copies: dict[str, Moved] = field(default_factory=lambda: defaultdict(Moved))
    starts_ns: "array[int]" = field(default_factory=lambda: array("q"))
    ends_ns: "array[int]" = field(default_factory=lambda: array("q"))
    vendor: str | None = None  # nvidia or amd; many files tell this without naming the GPU
    origin: frozenset[object] = frozenset()  # the same for two exports of one recording
    is_fullest_export: bool = False  # of two exports of one recording, this one is kept
    has_own_clock: bool = False  # otherwise the files in one folder share a clock
    clock_zero_ns: int | None = None  # since 1970, where the file tells
    is_framework_trace: bool = False  # a vendor's trace has better times, and spells kernel names differently
    pass_name: str = ""  # for tools that run the whole program again for each counter pass
    pass_counters: frozenset[str] | None = None  # what that pass measured; None if a file holds all passes
    rounded: bool = False
    warnings: list[str] = field(default_factory=list)
    timeline: Timeline | None = None  # this reading's part of it
    counted: dict[str, list[RawLaunch]] = field(default_factory=lambda: defaultdict(list))  # ncu's single launches
    code: list[tuple[str, list[Instruction]]] = field(default_factory=list)  # a kernel's name, and one launch of it
    operators: list[Operator] = field(default_factory=list)
    are_operators_sampled: bool = False  # they are of one step, and not in the timeline
    recording: Recording | None = None
    line_log: LineLog | None = None
    untraced_marks: dict[str, list[int]] = field(default_factory=dict)
    clock_marks: dict[str, dict[int, ClockMark]] = field(default_factory=dict)  # by a log's id, and their number

    @classmethod
    def of_timeline(cls, path: Path, tool: str, holds: str, timeline: Timeline) -> "list[Reading]":
        """Returns a reading of the kernels, which keeps the timeline, and one of the copies."""
        kernels, copies = cls(path, tool, "kernels", holds, timeline=timeline), cls(path, tool, "copies")
        kernels.count_kernels(timeline)
        for label, durations_ns in copies._take_spans(timeline, "copy"):
            copies.copies[label.name].add(len(durations_ns), int(durations_ns.sum()), label.size_bytes)
        return [kernels, copies]

    def count_kernels(self, timeline: Timeline) -> None:
        """Replaces the launches with those of the timeline. A kernel's metrics are kept."""
        earlier, self.kernels = self.kernels, defaultdict(Launches)
        for (name, shape, *_), durations_ns in self._take_spans(timeline, "kernel"):
            launches = self.kernels[name]
            launches.count, launches.metrics = launches.count + len(durations_ns), earlier[name].metrics
            launches.time_by_shape[shape or Shape()] += int(np.maximum(durations_ns, 1).sum())
            columns.extend(launches.durations_ns, durations_ns)

    def _take_spans(self, timeline: Timeline, kind: Kind) -> Iterator[tuple[Label, Column]]:
        """Makes these events the reading's spans, and yields each label with its durations."""
        tracks = timeline.of(kind)
        starts, ends = joined(track.starts_ns for track in tracks), joined(track.ends_ns for track in tracks)
        for start_ns, end_ns in columns.rows(starts[ends < starts][:1], ends[ends < starts][:1]):
            raise self.backwards(start_ns, end_ns)
        self.starts_ns, self.ends_ns = array("q", starts.tobytes()), array("q", ends.tobytes())
        durations_ns = ends - starts
        for label, places in columns.members(joined(track.labels for track in tracks)):
            yield timeline.labels[label], durations_ns[places]

    @property
    def zero_ns(self) -> int:
        return self.clock_zero_ns or 0

    @functools.cached_property
    def span_ns(self) -> tuple[int, int]:
        """From its first work to its last, on the clock that it shares with other files."""
        return int(view(self.starts_ns).min()) + self.zero_ns, int(view(self.ends_ns).max()) + self.zero_ns

    def add_span(self, start_ns: int, end_ns: int) -> int:
        if end_ns < start_ns:
            raise self.backwards(start_ns, end_ns)
        self.starts_ns.append(start_ns)
        self.ends_ns.append(end_ns)
        return end_ns - start_ns

    def add_copy(self, direction: str, start_ns: int, end_ns: int, size_bytes: int | None) -> None:
        self.copies[direction].add(1, self.add_span(start_ns, end_ns), size_bytes)

    def backwards(self, start_ns: int, end_ns: int) -> InputError:
        message = f"{self.path} has work that ends ({end_ns}) before it starts ({start_ns})."
        return InputError(message, "The file is damaged or cut off; export it again.")
