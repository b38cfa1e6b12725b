"""Adds up a step's GPU time, idle time and synchronisations by Python line and by module."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from chisel.analysis.source_lines import Sources
from chisel.analysis.timeline import host_work, stacks
from chisel.analysis.timeline.host_lines import UNKNOWN, HostLines
from chisel.analysis.timeline.intervals import Spans
from chisel.analysis.timeline.launches import Launches, calls_of
from chisel.analysis.timeline.stacks import Stack
from chisel.analysis.timeline.steps import Steps
from chisel.model import columns
from chisel.model.columns import Column, Mask, joined, view
from chisel.model.path_map import inside_workspace
from chisel.model.profile import ModuleTime, PythonLine, Source
from chisel.model.timeline import CompilerNote, Frame, Track
from chisel_agent.steady_state import TUNING

_MOST_LINES, _MOST_MODULES, _MOST_FOR_A_KERNEL = 300, 200, 3
_AS_WELL_FOLLOWED = 0.95  # of the share of launches that have lines in the best step
_LEADS = 0.2  # the share of a cause's time that its line must have
_TAKES_PART = 0.1


class LineTimes:
    """It counts the steps whose lines were followed best. A program with no step counts as one."""

    def __init__(
        self,
        launches: Launches,
        main: Track,
        steps: Steps | None,
        sources: Sources,
        localise: Callable[[str], str | None],
    ) -> None:
        self._launches, self._timeline, self._host = launches, launches.timeline, HostLines(launches, main)
        self._sources, self._localise = sources, functools.cache(localise)
        self._source = functools.cache(lambda line: self._source_of(self._stack(line)))
        self._lines, self._is_backward = self._host.of_launches()
        if steps:
            step = np.searchsorted(steps.starts_ns, launches.starts_ns[steps.launches], "right") - 1
            known = np.bincount(step, self._lines[steps.launches] != UNKNOWN, steps.count)
            shares = known / np.maximum(1, np.bincount(step, minlength=steps.count))
            is_kept = shares >= _AS_WELL_FOLLOWED * shares.max()
            self._inside, self._count = steps.launches[is_kept[step]], int(is_kept.sum())
            self._windows = Spans.between(steps.starts_ns[is_kept], steps.ends_ns[is_kept])
        else:
            self._inside, self._count = np.flatnonzero(launches.phases != TUNING), 1
            self._windows = Spans.between(launches.starts_ns[:1], launches.ends_ns.max(keepdims=True))
        self._copies = self._read_copies()
        self._waits_ended_ns, self._wait_lines = self._read_waits()

    def _read_copies(self) -> tuple[Column, Mask, Column]:
        """Returns each copy's line, whether it is backward work, and its time."""
        tracks = self._timeline.of("copy")
        calls = [calls_of(self._timeline, track.process, view(track.links)) for track in tracks]
        called_ns, threads = (joined(pair[part] for pair in calls) for part in (0, 1))
        starts, ends = joined(track.starts_ns for track in tracks), joined(track.ends_ns for track in tracks)
        lines, is_backward = self._host.of_work(threads, called_ns, joined(track.labels for track in tracks))
        own = self._windows.hold(starts)
        return lines[own], is_backward[own], (ends - starts)[own]

    def _read_waits(self) -> tuple[Column, Column]:
        ended, lines = [], []
        for track in self._timeline.of("call"):
            waits = host_work.waits(self._timeline, [track])
            waits = waits.where(self._windows.hold(waits.ends))
            ended.append(waits.ends)
            lines.append(self._host.at(np.full(len(waits.ends), track.thread), (waits.starts + waits.ends) // 2))
        return joined(ended), joined(lines)

    def _stack(self, line: int) -> Stack:
        return () if line == UNKNOWN else self._timeline.labels[line].stack

    def _source_of(self, stack: Stack) -> Source | None:
        """A program that is all a library's, as with `python -m`, gets the library's line."""
        library = stacks.library_frame(stack)
        if (frame := stacks.users_frame(stack) or library) is None:
            return None
        file = self._localise(frame.file) or inside_workspace(frame.file) or frame.file
        text = "".join(self._sources.get(file, [])[max(0, frame.line - 1) : frame.line]).strip()[:400]
        inner = f"{library.file}:{library.line}" if library and library is not frame else None
        return Source(file, frame.line, text or None, stacks.module(stack), inner)

    def _placed(self, notes: tuple[CompilerNote, ...]) -> list[tuple[Source, str]]:
        sources = (self._source_of((Frame(note.file, note.line, "", is_users=True),)) for note in notes)
        return [(source, note.reason) for source, note in zip(sources, notes, strict=True) if source]

    @property
    def graph_breaks(self) -> list[tuple[Source, str]]:
        return self._placed(self._host.main.graph_breaks)

    @property
    def recompiles(self) -> list[tuple[Source, str]]:
        """The function that was compiled most often comes first."""
        return self._placed(self._host.main.recompiles)

    def _by_source(self, lines: Column, values: Column) -> Counter[Source | None]:
        found = Counter[Source | None]()
        for line, total in _sums(lines, values):
            found[self._source(line)] += total
        return found

    def _in_gaps(self, gaps: Spans) -> Counter[Source | None]:
        """Returns how long the host was on each line while the GPU was idle."""
        main, gaps = self._host.main, gaps.where(self._windows.hold((gaps.starts + gaps.ends) // 2))
        found = self._by_source(view(main.labels), gaps.within_ns(view(main.starts_ns), view(main.ends_ns)))
        found[None] += int((gaps.ends - gaps.starts).sum()) - found.total()
        return found

    @functools.cached_property
    def _work(self) -> tuple[Column, tuple[Column, Column, Column]]:
        """Returns the line of each kernel and copy, and what each adds: time, backward time and launches."""
        own, (lines, is_backward, times_ns) = self._inside, self._copies
        is_backward = np.concatenate((self._is_backward[own], is_backward))
        times_ns = joined((self._launches.durations_ns[own], times_ns))
        launches = joined((np.ones(len(own), np.int64), np.zeros(len(lines), np.int64)))
        return joined((self._lines[own], lines)), (times_ns * ~is_backward, times_ns * is_backward, launches)

    @property
    def known_pct(self) -> float:
        """The share of the GPU's time that has a line."""
        lines, (forward_ns, backward_ns, _) = self._work
        times_ns = self._by_source(lines, forward_ns + backward_ns)
        return round(100 - 100 * times_ns[None] / max(1, times_ns.total()), 1)

    def table(self, idle: Spans, true_idle_ns: float | None) -> list[PythonLine]:
        """The lines share `true_idle_ns`, which is a step's without what tracing added, as they share the gaps."""
        lines, measures = self._work
        forward, backward, launches = (self._by_source(lines, values) for values in measures)
        idle_ns, syncs, count = self._in_gaps(idle), self.syncs(), self._count
        idle_factor = 1 if true_idle_ns is None else true_idle_ns * count / max(1, idle_ns.total())
        weights = forward + backward + idle_ns
        # A line that waits may have no time of its own, and is always listed.
        chosen = dict.fromkeys([*(one for one, _ in weights.most_common(_MOST_LINES)), *syncs])
        return [
            PythonLine(
                **asdict(source),
                gpu_ns=round(forward[source] / count),
                backward_gpu_ns=round(backward[source] / count),
                idle_ns=round(idle_factor * idle_ns[source] / count),
                launches=round(launches[source] / count, 2),
                syncs=syncs.get(source, 0),
            )
            for source in chosen
            if source
        ]

    def syncs(self) -> dict[Source, float]:
        """Returns how often each line waits for the GPU in a step, the commonest first."""
        counts = self._by_source(self._wait_lines, np.ones(len(self._wait_lines), np.int64))
        return {source: round(count / self._count, 2) for source, count in counts.most_common() if source}

    def modules(self) -> list[ModuleTime]:
        """Returns the tree from the top down, with the costlier of two siblings first."""
        lines, measures = self._work
        sums: dict[tuple[str, ...], list[int]] = defaultdict(lambda: [0, 0, 0])
        for part, values in enumerate(measures):
            for line, total in _sums(lines, values):
                path = stacks.modules(self._stack(line))
                for depth in range(len(path)):
                    sums[path[: depth + 1]][part] += total

        def cost(path: tuple[str, ...]) -> tuple[int, int, tuple[str, ...]]:
            return -sum(sums[path][:2]), len(path), path

        paths = sorted(sums, key=cost)[:_MOST_MODULES]
        paths.sort(key=lambda path: [cost(path[: depth + 1]) for depth in range(len(path))])
        means = ([total / self._count for total in sums[path]] for path in paths)
        return [
            ModuleTime(list(path), round(gpu_ns), round(backward_ns), round(launches, 2))
            for path, (gpu_ns, backward_ns, launches) in zip(paths, means, strict=True)
        ]

    def of_each_kernel(self) -> dict[str, list[Source]]:
        """Returns the lines that have most of each kernel's time."""
        launches, found = self._launches, {}
        for name, places in columns.members(launches.names(self._inside)):
            own = self._inside[places]
            times_ns = self._by_source(self._lines[own], launches.durations_ns[own])
            found[launches.kernel_names[name]] = [one for one, _ in times_ns.most_common(_MOST_FOR_A_KERNEL) if one]
        return found

    # The rest find the line of a cause. They return None unless one line stands out.

    def _launches_of(self, wanted: Callable[[str], object]) -> Column:
        own: Column = self._inside[self._launches.where(wanted)[self._inside]]
        return own

    def of_kernels(self, wanted: Callable[[str], object]) -> Source | None:
        own = self._launches_of(wanted)
        return _leader(self._by_source(self._lines[own], self._launches.durations_ns[own]))[0]

    def first_of(self, places: Column) -> Source | None:
        """Returns where the code begins that makes these launches: the first of its lines that take part."""
        own = np.intersect1d(places, self._inside)
        times_ns = self._by_source(self._lines[own], self._launches.durations_ns[own])
        if (leader := _leader(times_ns)[0]) is None or leader.library:
            return leader
        least_ns = _TAKES_PART * times_ns.total()
        alike = (one for one, ns in times_ns.items() if one and ns >= least_ns)
        same = (one for one in alike if (one.file, one.module) == (leader.file, leader.module))
        return min(same, key=lambda one: one.line)

    def calling_the_model(self, wanted: Callable[[str], object]) -> Source | None:
        """Returns the line that calls the outermost module around these kernels, where autocast would go."""
        own, times_ns = self._launches_of(wanted), Counter[Source | None]()
        for line, total in _sums(self._lines[own], self._launches.durations_ns[own]):
            if not stacks.is_in_backward(stack := self._stack(line)):
                times_ns[self._source_of(stacks.outside_the_model(stack))] += total
        return _leader(times_ns)[0]

    def in_gaps(self, gaps: Spans | None) -> tuple[Source | None, float]:
        """Returns the line that the host was on for most of these gaps, and its share of them."""
        return _leader(self._in_gaps(gaps)) if gaps else (None, 0.0)

    def waiting_before(self, gaps: Spans | None) -> Source | None:
        """Returns the line whose waits lead to most of these gaps."""
        if gaps is None:
            return None
        places = np.searchsorted(gaps.ends[:-1], self._waits_ended_ns)
        is_inside = gaps.hold(self._waits_ended_ns)
        return _leader(self._by_source(self._wait_lines, (gaps.ends - gaps.starts)[places] * is_inside))[0]


def _sums(lines: Column, values: Column) -> list[tuple[int, ...]]:
    """Returns each line with the sum of its values, where that is not zero."""
    sums = columns.totals(lines - UNKNOWN, values, lines.max(initial=0) + 2)
    return list(columns.rows(np.flatnonzero(sums) + UNKNOWN, sums[sums != 0]))


def _leader(times_ns: Counter[Source | None]) -> tuple[Source | None, float]:
    """Within a library, one line of the user's has many frames. They count together, and the largest is named."""
    by_line = Counter[tuple[str, int]]()
    for source, time_ns in times_ns.items():
        if source:
            by_line[source.file, source.line] += time_ns
    for line, time_ns in by_line.most_common(1):
        if time_ns and time_ns >= max(_LEADS * times_ns.total(), times_ns[None]):
            own = (one for one, _ in times_ns.most_common() if one and (one.file, one.line) == line)
            return next(own), time_ns / times_ns.total()
    return None, 0.0
