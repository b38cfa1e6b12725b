"""What the memory tracer saw. It stays in artifacts/, as it is too large for run.json."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from chisel.model.profile import Dimensions, Source

SECTOR_BYTES = 32
RANGE_BYTES = 2 << 20
KINDS = ("load", "store", "atomic")


@dataclass(eq=False)
class Call:
    """A PyTorch operator, with those that it runs inside."""

    names: tuple[str, ...]  # the outermost first
    source: Source | None

    @property
    def name(self) -> str:
        return self.names[-1]


@dataclass(eq=False)
class Buffer:
    """An allocation, or a tensor inside one. Times count from the start of the recording."""

    name: str
    kind: str  # device, managed, pinned, module or tensor; `other` stands for all that is in no allocation
    size_bytes: int | None = None
    address: int | None = None
    gpu: str | None = None
    made_ns: int = 0
    freed_ns: int | None = None
    source: Source | None = None
    shape: str | None = None  # as float32[8,128]
    call: Call | None = None  # in which it was made
    is_copied: bool = False  # by a memcpy or a memset
    inside: "Buffer | None" = None  # a tensor's allocation
    holds_tensors: bool = False


class Traffic(NamedTuple):
    """One launch's accesses of one kind to one buffer."""

    buffer: Buffer
    kind: str
    instructions: int  # as warps ran them
    accesses: int  # by threads
    accessed_bytes: int
    sectors: int  # that the instructions asked for
    ideal_sectors: int  # had they been coalesced
    # Distinct sectors. Each counts for the kind of access that reached it first, so that a buffer's kinds add up.
    new_bytes: int
    new_sectors: int


@dataclass(eq=False)
class Site:
    """One instruction's accesses to one buffer."""

    offset: int  # in the kernel's code
    source: Source | None
    buffer: Buffer
    kind: str
    size_bytes: int
    instructions: int
    accesses: int
    sectors: int
    ideal_sectors: int


class Cell(NamedTuple):
    """One site's accesses to one sector, from one block."""

    address: int
    site: Site
    accesses: int
    warps: int  # a bit for each


class Edge(NamedTuple):
    """Sectors that `reader` read after `origin` had written them, or else read them first."""

    origin: Site
    reader: Site
    scope: str  # same warp, same block or other block
    sectors: int


class Access(NamedTuple):
    address: int
    site: Site
    block: int  # counted with x fastest, as is the thread
    thread: int


@dataclass(eq=False)
class Traced:
    """One launch. Only the first launch of each shape has `sites` and the results of the detailed probes."""

    kernel: str
    time_ns: int
    process: int
    gpu: str
    grid: Dimensions
    block: Dimensions
    traffic: list[Traffic]
    call: Call | None = None
    arguments: list[Buffer] = field(default_factory=list)  # the operator's, and tensors made inside it
    unseen: str | None = None  # tma or texture: the kernel also has accesses that no probe sees
    cut: tuple[str, ...] = ()  # which of its tables were full
    ranges: dict[int, int] = field(default_factory=dict)  # accesses, by the address of each 2 MB
    sites: list[Site] = field(default_factory=list)
    cells: list[Cell] | None = None
    chosen_block: int = 0
    blocks: list[int] | None = None  # memory instructions
    edges: list[Edge] | None = None
    accesses: list[Access] | None = None

    @property
    def touched_bytes(self) -> int:
        return sum(part.new_bytes for part in self.traffic)

    @property
    def working_set_bytes(self) -> int:
        return SECTOR_BYTES * sum(part.new_sectors for part in self.traffic)

    def by_buffer(self) -> dict[Buffer, list[Traffic]]:
        found: dict[Buffer, list[Traffic]] = {}
        for part in self.traffic:
            found.setdefault(part.buffer, []).append(part)
        return found


@dataclass
class Recording:
    tools: list[str]  # that it was made for
    probes: list[str]  # that were on
    launches: list[Traced] = field(default_factory=list)  # by time
    buffers: list[Buffer] = field(default_factory=list)  # by when they were made
    passed: dict[str, Counter[str]] = field(default_factory=dict)  # launches not traced: by kernel, and by reason
    l2_bytes: dict[str, int] = field(default_factory=dict)  # by GPU
    end_ns: int = 0
    is_whole: bool = True  # every process ended in order, and no log reached its size limit
    problems: list[str] = field(default_factory=list)  # the tracer's own

    def localise(self, find: Callable[[str], str | None]) -> None:
        """Replace the target's paths by what `find` gives for them."""
        calls = {owner.call for owners in (self.launches, self.buffers) for owner in owners if owner.call}
        sites = [site for launch in self.launches for site in launch.sites]
        placed: list[Call | Buffer | Site] = [*calls, *self.buffers, *sites]
        for item in placed:
            if item.source and (file := find(item.source.file)):
                item.source = replace(item.source, file=file)

    def by_kernel(self) -> dict[str, list[Traced]]:
        found: dict[str, list[Traced]] = {}
        for launch in self.launches:
            found.setdefault(launch.kernel, []).append(launch)
        return found
