"""A timeline's kernel launches in order, with the phase of each and statistics for each configuration."""

from collections import defaultdict

import numpy as np

from chisel.model import columns
from chisel.model.columns import Column, joined
from chisel.model.profile import Configuration
from chisel.model.timeline import Shape, Timeline, threads
from chisel_agent import steady_state


class Launches:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        tracks = timeline.of("kernel")
        fields = [
            joined(track.starts_ns for track in tracks),
            joined(track.ends_ns for track in tracks),
            joined(track.labels for track in tracks),
            joined(np.full(len(track.labels), track.device) for track in tracks),
            joined(track.links for track in tracks),
        ]
        order = columns.ordered(*fields)
        for field in fields:
            field[:] = field[order]
        self.starts_ns, self.ends_ns, self.labels, self.devices, self.links = fields
        self.durations_ns = self.ends_ns - self.starts_ns
        configs = [steady_state.Config(label.name, threads(label.shape)) for label in timeline.labels]
        self.phases = np.frombuffer(steady_state.phases(configs, self.labels.data, self.durations_ns.data), np.uint8)
        numbers: dict[str, int] = {}
        self._names = np.array([numbers.setdefault(label.name, len(numbers)) for label in timeline.labels], np.int64)

    def names(self, places: Column) -> Column:
        """A number for each of these launches, the same for all shapes of one kernel."""
        return self._names[self.labels[places]]

    def configurations(self) -> dict[str, list[Configuration]]:
        """By kernel name, the most steady time first."""
        found, is_steady = defaultdict(list), self.phases == steady_state.STEADY
        for label, places in columns.members(self.labels):
            name, shape, _ = self.timeline.labels[label]
            every = self.durations_ns[places]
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
