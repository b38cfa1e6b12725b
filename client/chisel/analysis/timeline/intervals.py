"""Spans of host calls or copies, with vectorised queries about which of them fall into each of many gaps."""

from collections.abc import Callable
from typing import Self

import numpy as np

from chisel.model import columns
from chisel.model.columns import Column, Mask, joined, view
from chisel.model.timeline import Label, Timeline, Track


class Spans:
    def __init__(self, starts: Column, ends: Column, labels: Column) -> None:
        order = columns.ordered(ends)
        self.starts, self.ends, self.labels = starts[order], ends[order], labels[order]
        self._united_starts, self._united_ends = columns.united(starts, ends)

    @classmethod
    def of(cls, timeline: Timeline, tracks: list[Track], wanted: Callable[[Label], object]) -> Self:
        is_wanted = np.zeros(len(timeline.labels), np.bool_)
        for label in np.flatnonzero(np.bincount(joined(track.labels for track in tracks))).tolist():
            is_wanted[label] = bool(wanted(timeline.labels[label]))
        chosen = [(track, np.flatnonzero(is_wanted[view(track.labels)])) for track in tracks]
        return cls(
            joined(view(track.starts_ns)[places] for track, places in chosen),
            joined(view(track.ends_ns)[places] for track, places in chosen),
            joined(view(track.labels)[places] for track, places in chosen),
        )

    @classmethod
    def between(cls, starts: Column, ends: Column) -> Self:
        return cls(starts, ends, np.zeros(len(starts), np.int64))

    def where(self, chosen: Mask) -> "Spans":
        return Spans(self.starts[chosen], self.ends[chosen], self.labels[chosen])

    def __add__(self, other: "Spans") -> "Spans":
        return Spans(
            joined((self.starts, other.starts)), joined((self.ends, other.ends)), joined((self.labels, other.labels))
        )

    def touch(self, starts: Column, ends: Column) -> Mask:
        return np.searchsorted(self._united_ends, starts, "right") < np.searchsorted(self._united_starts, ends)

    def hold(self, moments: Column) -> Mask:
        return np.searchsorted(self._united_ends, moments) < np.searchsorted(self._united_starts, moments, "right")

    def end_around(self, moments: Column) -> Column:
        """Returns when the spans end that hold each of these moments."""
        return self._united_ends[np.searchsorted(self._united_ends, moments)]

    def gaps_within(self, starts: Column, ends: Column) -> tuple[Column, Column]:
        """Returns the stretches of these windows, which are in order, that no span covers."""
        covered_starts, covered_ends = columns.united(
            joined((self._united_starts, starts[:1], ends[:-1], ends[-1:])),
            joined((self._united_ends, starts[:1], starts[1:], ends[-1:])),
        )
        is_inside = (covered_ends[:-1] >= starts[0]) & (covered_starts[1:] <= ends[-1])
        return covered_ends[:-1][is_inside], covered_starts[1:][is_inside]

    def within_ns(self, starts: Column, ends: Column) -> Column:
        """How much of each gap they cover."""
        found, touched = np.zeros(len(starts), np.int64), np.flatnonzero(self.touch(starts, ends))
        found[touched] = self._before_ns(ends[touched]) - self._before_ns(starts[touched])
        return found

    def _before_ns(self, moments: Column) -> Column:
        begun = np.searchsorted(self._united_starts, moments)
        ahead_ns = np.where(begun, np.maximum(self._united_ends[begun - 1] - moments, 0), 0)
        return columns.running(self._united_ends - self._united_starts)[begun] - ahead_ns

    def count_ending(self, starts: Column, ends: Column) -> Column:
        return np.searchsorted(self.ends, ends, "right") - np.searchsorted(self.ends, starts)

    def labels_ending(self, starts: Column, ends: Column) -> Column:
        """Returns the labels of all spans that end in these gaps."""
        return self.labels[self._ending(starts, ends)[0]]

    def longest_ending(self, starts: Column, ends: Column) -> Column:
        """The label of the longest that ends in each gap. Each must have one."""
        places, firsts = self._ending(starts, ends)
        return self.labels[places[columns.greatest(self.ends[places] - self.starts[places], firsts)]]

    def _ending(self, starts: Column, ends: Column) -> tuple[Column, Column]:
        """Returns the indices of the spans that end in each gap, and the offset at which each gap's indices begin."""
        counts = self.count_ending(starts, ends)
        before = columns.running(counts)
        return np.repeat(np.searchsorted(self.ends, starts) - before[:-1], counts) + np.arange(before[-1]), before[:-1]
