"""Where one GPU's time went in the steady state. gaps.py and ranks.py measure it, and the causes read it."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from chisel.analysis.peaks import Peaks
from chisel.analysis.source_lines import Sources
from chisel.model.loop import Breakdown, Collective, Loop, Rank
from chisel.model.profile import Steady
from chisel.model.timeline import Frame, Timeline
from chisel.model.units import duration, percent

if TYPE_CHECKING:  # these import numpy
    from chisel.analysis.timeline.intervals import Spans
    from chisel.analysis.timeline.line_times import LineTimes
    from chisel.model.columns import Column


@dataclass
class Blame:
    """The time that is attributed to one cause."""

    time_ns: int = 0
    count: int = 0  # of the gaps, or of the kernels, in which it is lost
    names: Counter[str] = field(default_factory=Counter)  # of API calls, or of the kernels that came next
    gaps: "Spans | None" = None  # in which it is lost
    launches: "Column | None" = None  # the indices of those in which it is lost


@dataclass(frozen=True)
class RankTime:
    """What ranks are compared by. Times are for one step, or for the whole trace if the rank has no step."""

    rank: Rank
    steady: Breakdown
    count: int  # of the steps
    loading_ns: int
    kernels_ns: Counter[str]
    collectives: list[Collective]  # of all its steps

    def share(self, time_ns: float) -> float:
        return time_ns / max(1, self.steady.span_ns)

    @property
    def exposed_share(self) -> float:
        return self.share(self.steady.exposed_communication_ns)


@dataclass
class GpuTime:
    timeline: Timeline
    has_loop: bool
    has_calls: bool
    has_loader_ranges: bool
    launches: int
    typical_ns: int
    copied_bytes: int  # in the whole trace, and of large copies only
    copying_ns: int
    framework: str | None
    kernels_ns: Counter[str]  # by name
    syncs: int
    size_syncs: int  # those that wait for the size of a result
    blames: dict[str, Blame] = field(default_factory=lambda: defaultdict(Blame))  # of the idle time
    steady: Steady = field(init=False)
    idle: "Spans" = field(init=False)  # the gaps that the steady state counts
    pauses: list[tuple[int, int]] = field(init=False)  # the longest stretches within it that its figures leave out

    # These are set where the program has them.
    host_work: tuple[str, float] | None = None  # what fills the host's long gaps, and how much of them
    loop: Loop | None = None  # only a model's step, which is then the steady state
    attention: Blame = field(default_factory=Blame)
    fusible: Blame = field(default_factory=Blame)
    own: RankTime | None = None
    others: list[RankTime] = field(default_factory=list)  # the other ranks
    lines: "LineTimes | None" = None
    operators: dict[str, str] = field(default_factory=dict)  # with their shapes, by kernel, the longest first
    peaks: Peaks | None = None
    sources: Sources = field(default_factory=dict)

    @property
    def whole_ns(self) -> int:
        return self.steady.busy_ns + self.idle_ns

    @property
    def idle_ns(self) -> int:
        """Without what tracing added, where that is known."""
        return sum(blame.time_ns for blame in self.blames.values())

    def correct(self, whole_ns: int) -> None:
        """Fits the idle time to the true length of the steady state. Tracing mostly adds to the cost of calls."""
        of_calls = [self.blames[cause] for cause in ("launch_bound", "sync_in_loop") if cause in self.blames]
        for blames in (of_calls if self.whole_ns > whole_ns else [], list(self.blames.values())):
            if own_ns := sum(blame.time_ns for blame in blames):
                factor = max(0.0, 1 + (whole_ns - self.whole_ns) / own_ns)
                for blame in blames:
                    blame.time_ns = round(blame.time_ns * factor)

    def describe(self, time_ns: int) -> str:
        """Puts a part of the steady state in words."""
        share = percent(time_ns / self.whole_ns)
        if self.loop:
            return f"{share} of the step ({duration(time_ns / self.loop.steps)})"
        return f"{share} of the {'steady state' if self.has_loop else 'time'} ({duration(time_ns)})"

    def add(self, cause: str, more: Blame) -> None:
        if more.time_ns > 0:
            self.blames[cause].time_ns += more.time_ns
            self.blames[cause].count += more.count
            self.blames[cause].names.update(more.names)
            earlier = self.blames[cause].gaps
            self.blames[cause].gaps = earlier + more.gaps if earlier and more.gaps else earlier or more.gaps

    def names_of(self, *kinds: str) -> set[str]:
        """Returns the names of this rank's ranges, operators or other events."""
        tracks = (track for track in self.timeline.tracks if track.kind in kinds)
        return {self.timeline.labels[label].name for track in tracks for label in set(track.labels)}

    @property
    def is_compiled(self) -> bool:
        """Whether torch.compile made any of its kernels."""
        return any(name.startswith(("triton_poi_", "triton_red_", "triton_per_")) for name in self.kernels_ns)

    def is_within(self, package: str) -> bool:
        """Whether the program runs code of a library whose path begins so."""
        return any(frame.file.startswith(package) for frame in self.frames)

    @functools.cached_property
    def frames(self) -> set[Frame]:
        """Every Python frame that this rank was in."""
        labels = {label for track in self.timeline.of("line") for label in set(track.labels)}
        return {frame for label in labels for frame in self.timeline.labels[label].stack}
