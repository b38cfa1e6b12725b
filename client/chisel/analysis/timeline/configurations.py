"""Statistics for each launch configuration of each kernel, over all ranks."""

from collections import defaultdict

import numpy as np

from chisel.analysis.timeline.launches import Launches
from chisel.model import columns
from chisel.model.columns import Column, Mask
from chisel.model.profile import Configuration
from chisel.model.timeline import Shape, Timeline
from chisel_agent import steady_state


class Tally:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._parts: list[tuple[Column, Column, Mask]] = []

    def add(self, launches: Launches) -> None:
        self._parts.append((launches.labels, launches.durations_ns, launches.phases == steady_state.STEADY))

    def by_name(self) -> dict[str, list[Configuration]]:
        """The most steady time comes first."""
        labels, durations_ns, is_steady = map(np.concatenate, zip(*self._parts, strict=True))
        found = defaultdict(list)
        for label, places in columns.members(labels):
            name, shape, *_ = self._timeline.labels[label]
            every = durations_ns[places]
            kept = every[is_steady[places]]
            q1, median, q3 = _quartiles(kept if len(kept) else every)
            counts = len(every), int(every.sum()), len(kept), int(kept.sum())
            found[name].append(Configuration(*(shape or Shape()), *counts, median, q1, q3))
        return {name: sorted(own, key=lambda one: (-one.steady_total_ns, -one.total_ns)) for name, own in found.items()}


def _quartiles(sample: Column) -> list[int]:
    """Uses the inclusive method of statistics.quantiles."""
    sample, last = np.sort(sample), len(sample) - 1
    return [
        round((sample.item(at) * (4 - part) + sample.item(min(at + 1, last)) * part) / 4)
        for at, part in (divmod(quarter * last, 4) for quarter in (1, 2, 3))
    ]
