"""A trace as columns: what ran when, on the GPU and on the host. It is too large for run.json."""

import math
from array import array
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from chisel.model.profile import Dimensions, Kernel

# kernel and copy are on the GPU. call is the CUDA or HIP API, range is NVTX or ROCTx, operator is PyTorch's.
Kind = Literal["kernel", "copy", "call", "range", "operator"]
NO_LINK = -1


class Shape(NamedTuple):
    grid: Dimensions | None = None
    block: Dimensions | None = None
    registers: int | None = None
    shared_bytes: int | None = None


def threads(shape: Shape | Kernel | None) -> int:
    return math.prod((*shape.grid, *shape.block)) if shape and shape.grid and shape.block else 0


class Label(NamedTuple):
    """What many events have in common. A copy's name is its direction, as in Copies."""

    name: str
    shape: Shape | None = None  # of a kernel
    size_bytes: int | None = None  # of a copy


def _column() -> "array[int]":
    return array("q")


@dataclass
class Track:
    """One stream's kernels or copies, or one thread's calls, ranges or operators. Not sorted; ranges nest."""

    kind: Kind
    title: str  # such as "GPU 0, stream 7" or "Thread 4121"
    process: int = 0
    thread: int = 0  # on the host; 0 for a range that belongs to none
    device: int = 0
    starts_ns: "array[int]" = field(default_factory=_column)
    ends_ns: "array[int]" = field(default_factory=_column)
    labels: "array[int]" = field(default_factory=_column)  # places in Timeline.labels
    links: "array[int]" = field(default_factory=_column)  # within a process, the same for GPU work and its call

    def add(self, start_ns: int, end_ns: int, label: int, link: int = NO_LINK) -> None:
        self.starts_ns.append(start_ns)
        self.ends_ns.append(end_ns)
        self.labels.append(label)
        self.links.append(link)


@dataclass
class Timeline:
    """All on one clock, whose zero means nothing."""

    labels: list[Label] = field(default_factory=list)
    tracks: list[Track] = field(default_factory=list)
    _places: dict[Label, int] = field(default_factory=dict, repr=False)
    _tracks: dict[tuple[object, ...], Track] = field(default_factory=dict, repr=False)

    def label(self, label: Label) -> int:
        if label not in self._places:
            self._places[label] = len(self.labels)
            self.labels.append(label)
        return self._places[label]

    def track(self, kind: Kind, title: str, process: int = 0, thread: int = 0, device: int = 0) -> Track:
        key = kind, title, process, thread, device
        if key not in self._tracks:
            self._tracks[key] = Track(*key)
            self.tracks.append(self._tracks[key])
        return self._tracks[key]

    def of(self, *kinds: Kind) -> list[Track]:
        return [track for track in self.tracks if track.kind in kinds]

    def absorb(self, other: "Timeline") -> None:
        """Take in another file of the same recording."""
        places = list(map(self.label, other.labels))
        for theirs in other.tracks:
            ours = self.track(theirs.kind, theirs.title, theirs.process, theirs.thread, theirs.device)
            ours.starts_ns += theirs.starts_ns
            ours.ends_ns += theirs.ends_ns
            ours.links += theirs.links
            ours.labels.extend(places[label] for label in theirs.labels)
