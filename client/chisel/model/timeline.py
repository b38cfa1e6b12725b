"""A trace as columns: what ran when, on the GPU and on the host. It is too large for run.json."""

import math
from array import array
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from chisel.model.profile import Dimensions, Kernel

# kernel and copy are on the GPU. call is the CUDA or HIP API, range is NVTX or ROCTx, operator is PyTorch's.
# line is the Python line that a thread is on. backward_line is the line that made the autograd node that it runs.
# capture lasts from the moment at which a thread captured a graph's kernel to the start of one of its replays.
Kind = Literal["kernel", "copy", "call", "range", "operator", "line", "backward_line", "capture"]
OPERATOR_SAMPLE = "chisel: a step with operators"  # the range in which the probe has PyTorch name them
NO_LINK = -1
PROCESS_IDS = 1 << 24  # where two files use one process id, a multiple of this is added to the second


class Shape(NamedTuple):
    grid: Dimensions | None = None
    block: Dimensions | None = None
    registers: int | None = None
    shared_bytes: int | None = None


def threads(shape: Shape | Kernel | None) -> int:
    return math.prod((*shape.grid, *shape.block)) if shape and shape.grid and shape.block else 0


class Frame(NamedTuple):
    file: str  # the user's is absolute on the target; a library's begins with its package
    line: int
    function: str  # with its class
    is_users: bool


class Label(NamedTuple):
    """What many events have in common. A copy's name is its direction, as in Copies."""

    name: str
    shape: Shape | None = None  # of a kernel
    size_bytes: int | None = None  # of a copy
    inputs: str | None = None  # the shapes of an operator's tensors
    stack: tuple[Frame, ...] = ()  # of a line, from the outermost in


def _column() -> "array[int]":
    return array("q")


@dataclass
class Track:
    """One stream's kernels or copies, or one thread's events of a kind. Ranges nest, and only lines are sorted."""

    kind: Kind
    title: str  # such as "GPU 0, stream 7" or "Thread 4121"
    process: int = 0
    thread: int = 0  # on the host; 0 for a range that belongs to none
    device: int = 0
    starts_ns: "array[int]" = field(default_factory=_column)
    ends_ns: "array[int]" = field(default_factory=_column)
    labels: "array[int]" = field(default_factory=_column)  # places in Timeline.labels
    links: "array[int]" = field(default_factory=_column)  # within a process, the same for GPU work and its call
    graph_breaks: "tuple[CompilerNote, ...]" = ()  # for a track of lines, those of its process
    recompiles: "tuple[CompilerNote, ...]" = ()

    def add(self, start_ns: int, end_ns: int, label: int, link: int = NO_LINK) -> None:
        self.starts_ns.append(start_ns)
        self.ends_ns.append(end_ns)
        self.labels.append(label)
        self.links.append(link)


class CompilerNote(NamedTuple):
    """Where and why torch.compile broke a graph, or compiled a function again."""

    file: str
    line: int
    reason: str


@dataclass
class Process:
    """What a trace says about one process of a job."""

    rank: int | None = None
    host: str | None = None
    messages: dict[int, tuple[str, int | None]] = field(default_factory=dict)  # by link: a collective, and its bytes


@dataclass
class Timeline:
    """All on one clock, whose zero means nothing."""

    labels: list[Label] = field(default_factory=list)
    tracks: list[Track] = field(default_factory=list)
    processes: dict[int, Process] = field(default_factory=dict)
    operators_are_ranges: bool = False  # as PyTorch's emit_nvtx makes them
    pauses: list[tuple[int, int]] = field(default_factory=list)  # in order; the steady state does not count them
    # By what they mark, the times at which a second start of the program passed it. That has a clock of its own.
    untraced_marks: dict[str, list[int]] = field(default_factory=dict)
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
