"""One GPU's kernel launches in order, with the phase of each and the call that launched it."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from chisel.analysis.timeline import kernel_kinds
from chisel.model import columns
from chisel.model.columns import Column, Mask, joined, view
from chisel.model.timeline import NO_LINK, Timeline, threads
from chisel_agent import steady_state

NEVER = np.iinfo(np.int64).max  # when a launch was called whose call the trace lacks


class Launches:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        tracks = timeline.of("kernel")
        fields = [
            joined(track.starts_ns for track in tracks),
            joined(track.ends_ns for track in tracks),
            joined(track.labels for track in tracks),
            joined(np.full(len(track.labels), track.process) for track in tracks),
            joined(track.links for track in tracks),
        ]
        order = columns.ordered(*fields)
        for field in fields:
            field[:] = field[order]
        self.starts_ns, self.ends_ns, self.labels, self.processes, self.links = fields
        self.durations_ns = self.ends_ns - self.starts_ns
        configs = [steady_state.Config(label.name, threads(label.shape)) for label in timeline.labels]
        self.phases = np.frombuffer(steady_state.phases(configs, self.labels.data, self.durations_ns.data), np.uint8)
        numbers: dict[str, int] = {}
        self._names = np.zeros(len(timeline.labels), np.int64)
        for label in np.flatnonzero(np.bincount(self.labels)).tolist():
            self._names[label] = numbers.setdefault(timeline.labels[label].name, len(numbers))
        self.kernel_names = list(numbers)

    def names(self, places: Column) -> Column:
        """Returns an index into `kernel_names` for each of these launches."""
        return self._names[self.labels[places]]

    def are(self, *categories: str) -> Mask:
        return self.where(lambda name: kernel_kinds.category(name) in categories)

    def match(self, pattern: re.Pattern[str]) -> Mask:
        return self.where(pattern.search)

    def where(self, wanted: Callable[[str], object]) -> Mask:
        return np.array([bool(wanted(name)) for name in self.kernel_names], np.bool_)[self._names][self.labels]

    def totals(self, places: Column) -> dict[str, tuple[int, int]]:
        """Returns the count and the time of these launches, by their kernel's name."""
        names, size = self.names(places), len(self.kernel_names)
        sums = columns.rows(np.bincount(names, minlength=size), columns.totals(names, self.durations_ns[places], size))
        return {name: (count, ns) for name, (count, ns) in zip(self.kernel_names, sums, strict=True) if count}

    @property
    def called_ns(self) -> Column:
        return self._calls[0]

    @property
    def threads(self) -> Column:
        """The host thread that made each launch, or 0."""
        return self._calls[1]

    @cached_property
    def _calls(self) -> tuple[Column, Column]:
        called_ns, callers = np.full(len(self.links), NEVER), np.zeros(len(self.links), np.int64)
        for process in {track.process for track in self.timeline.of("kernel")}:
            own = np.flatnonzero(self.processes == process)
            called_ns[own], callers[own] = calls_of(self.timeline, process, self.links[own])
        return called_ns, callers


def calls_of(timeline: Timeline, process: int, links: Column) -> tuple[Column, Column]:
    """Returns when, and on which thread, the host launched the GPU work that has these links.

    If rocprofv3 traces no API, it gives a kernel the link of the ROCTx range in which it was launched.
    """
    tracks = [track for track in timeline.of("call") if track.labels] or timeline.of("range")
    tracks = [track for track in tracks if track.process == process or not process]  # its CSV may name no process
    known, starts = joined(track.links for track in tracks), joined(track.starts_ns for track in tracks)
    if not len(known):
        return np.full(len(links), NEVER), np.zeros(len(links), np.int64)
    callers = joined(np.full(len(view(track.links)), track.thread) for track in tracks)
    order = columns.ordered(known, starts)
    places = order[np.searchsorted(known[order][:-1], links)]
    is_linked = (known[places] == links) & (links != NO_LINK)
    return np.where(is_linked, starts[places], NEVER), np.where(is_linked, callers[places], 0)
