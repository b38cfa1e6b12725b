"""Which Python line each thread of one process was on, by its own clock. chisel_probes/lines/log.py has the format."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field

from chisel.model.timeline import CompilerNote, Frame

LINE_BITS = 24
PAUSED = -1
_DEEPEST = 64  # of a recursion, only the innermost frames are kept


@dataclass
class LineLog:
    id: str
    process: int
    # By number: the site that made the call, the file, the function, and whether it is the user's.
    calls: dict[int, tuple[int, str, str, bool]] = field(default_factory=dict)
    # By another clock's name: our time, and its reading then.
    clocks: dict[str, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    # By the thread, and by whether they are of backward nodes: times and sites, in turn.
    events: "dict[tuple[int, bool], array[int]]" = field(default_factory=lambda: defaultdict(lambda: array("q")))
    graph_breaks: tuple[CompilerNote, ...] = ()
    recompiles: tuple[CompilerNote, ...] = ()
    ended: str | None = None

    def stack(self, site: int) -> tuple[Frame, ...]:
        """Returns the followed frames, from the outermost in."""
        frames: list[Frame] = []
        while len(frames) < _DEEPEST and (call := self.calls.get(site >> LINE_BITS)):
            line, (site, file, function, is_users) = site & (1 << LINE_BITS) - 1, call
            frames.append(Frame(file, line, function, is_users))
        return tuple(reversed(frames))
