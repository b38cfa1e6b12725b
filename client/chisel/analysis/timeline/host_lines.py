"""Finds the Python line of each launch, copy and call. A line is a label of the timeline, or UNKNOWN."""

import numpy as np

from chisel.analysis.timeline import host_work, kernel_kinds, stacks
from chisel.analysis.timeline.launches import Launches
from chisel.model import columns
from chisel.model.columns import Column, Mask, joined, view
from chisel.model.timeline import Track

UNKNOWN = -1
_LEAST_LAUNCHES = 0.05


def main_thread(launches: Launches) -> Track | None:
    """Returns the lines of the thread that drives the GPU. Autograd's may launch more, but is seldom in Python."""
    tracks = (track for track in launches.timeline.of("line") if track.labels)
    launching = [track for track in tracks if (launches.threads == track.thread).mean() >= _LEAST_LAUNCHES]
    return max(launching, key=lambda track: (view(track.ends_ns) - view(track.starts_ns)).sum(), default=None)


class HostLines:
    def __init__(self, launches: Launches, main: Track) -> None:
        self.main, self._launches, timeline = main, launches, launches.timeline
        self._tracks, self._node_tracks = timeline.of("line"), timeline.of("backward_line")
        # The last entry is what UNKNOWN points at.
        self._is_backward = np.array([*(stacks.is_in_backward(label.stack) for label in timeline.labels), False])
        autograd = launches.threads[host_work.launched_by_backward(launches)]
        self._autograd_threads = np.union1d(autograd, [track.thread for track in self._node_tracks])

    def at(self, threads: Column, moments_ns: Column) -> Column:
        """Autograd's threads have no Python of their own. They work for the line that waits in `backward`."""
        found = _at(self._tracks, threads, moments_ns)
        for_main = np.flatnonzero((found == UNKNOWN) & np.isin(threads, self._autograd_threads))
        waiting = _of_track(self.main, moments_ns[for_main])
        found[for_main] = np.where(self._is_backward[waiting], waiting, UNKNOWN)
        return found

    def of_work(self, threads: Column, called_ns: Column, names: Column) -> tuple[Column, Mask]:
        """Returns the line of GPU work, and whether it is backward work. That goes to its forward line if it can."""
        lines, passes = self.at(threads, called_ns), self._passes(called_ns)
        inside = np.flatnonzero((passes >= 0) & np.isin(threads, [*self._autograd_threads, self.main.thread]))
        inside = inside[columns.ordered(called_ns[inside])]
        hooked = _at(self._node_tracks, threads[inside], called_ns[inside])
        forward = _from_like_passes(passes[inside], names[inside], hooked)
        lines[inside] = np.where(forward == UNKNOWN, lines[inside], forward)
        is_backward = np.zeros(len(lines), np.bool_)
        is_backward[inside] = True
        return lines, is_backward

    def of_launches(self) -> tuple[Column, Mask]:
        launches = self._launches
        every = np.arange(len(launches.labels))
        lines, is_backward = self.of_work(launches.threads, launches.called_ns, launches.names(every))
        self._lead_to_captures(lines, is_backward)
        # A collective carries the gradients of many lines.
        own = np.flatnonzero(is_backward & launches.are(kernel_kinds.COMMUNICATION))
        lines[own] = self.at(launches.threads[own], launches.called_ns[own])
        return lines, is_backward

    def _lead_to_captures(self, lines: Column, is_backward: Mask) -> None:
        """Gives each kernel of a graph the line that captured it, in place of the line that replays it."""
        launches, tracks = self._launches, self._launches.timeline.of("capture")
        starts_ns = joined(track.ends_ns for track in tracks)
        places = np.searchsorted(launches.starts_ns[:-1], starts_ns)
        is_ours = launches.starts_ns[places] == starts_ns  # a process may use several GPUs
        moments_ns = joined(track.starts_ns for track in tracks)[is_ours]
        threads = joined(np.full(len(track.labels), track.thread) for track in tracks)[is_ours]
        if len(places := places[is_ours]):
            # The eager launches go along, since their backward passes may have the lines that a captured one lacks.
            firsts, nodes = columns.distinct(moments_ns, threads)
            eager = np.setdiff1d(np.arange(len(lines)), places)
            found, in_backward = self.of_work(
                joined((threads[firsts], launches.threads[eager])),
                joined((moments_ns[firsts], launches.called_ns[eager])),
                launches.names(joined((places[firsts], eager))),
            )
            is_known = found[nodes] != UNKNOWN
            lines[places[is_known]], is_backward[places[is_known]] = (
                found[nodes[is_known]],
                in_backward[nodes[is_known]],
            )

    def _passes(self, moments_ns: Column) -> Column:
        """Numbers the backward passes, and returns the one that each moment lies in, or -1."""
        is_inside = self._is_backward[view(self.main.labels)]
        numbers = np.append(np.where(is_inside, np.cumsum(columns.changes(is_inside)), -1), -1)
        found: Column = numbers[_places(self.main, moments_ns)]
        return found


def _places(track: Track, moments_ns: Column) -> Column:
    """Returns the place of the event that holds each moment, or -1. A thread's lines are in order."""
    places = np.searchsorted(view(track.starts_ns), moments_ns, "right") - 1
    return np.where(moments_ns < np.append(view(track.ends_ns), 0)[places], places, -1)


def _of_track(track: Track, moments_ns: Column) -> Column:
    found: Column = joined((track.labels, np.array([UNKNOWN])))[_places(track, moments_ns)]
    return found


def _at(tracks: list[Track], threads: Column, moments_ns: Column) -> Column:
    found = np.full(len(threads), UNKNOWN)
    for track in tracks:
        own = np.flatnonzero(threads == track.thread)
        found[own] = _of_track(track, moments_ns[own])
    return found


def _from_like_passes(passes: Column, names: Column, lines: Column) -> Column:
    """Only a few passes have lines. If two launch a kernel equally often, its nth launch has one line in both.

    Where the passes that have lines disagree about that, the others get none.
    """
    _, groups = columns.distinct(passes, names)
    order, counts = columns.ordered(groups), np.bincount(groups)
    nth = np.empty(len(groups), np.int64)
    nth[order] = np.arange(len(groups)) - columns.running(counts)[groups[order]]
    firsts, alike = columns.distinct(names, nth, counts[groups])
    is_known = lines != UNKNOWN
    lowest, highest = np.full(len(firsts), np.iinfo(np.int64).max), np.full(len(firsts), UNKNOWN)
    np.minimum.at(lowest, alike[is_known], lines[is_known])
    np.maximum.at(highest, alike[is_known], lines[is_known])
    return np.where(is_known, lines, np.where(lowest == highest, highest, UNKNOWN)[alike])
