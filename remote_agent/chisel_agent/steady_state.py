"""Separates warm-up and autotuning from a program's steady state. It is pure, and the client uses it too."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple, Sequence

STEADY, WARM_UP, TUNING = 0, 1, 2
REPEATED = 3  # launches that make a loop
DISPATCH_NS = 2500  # a shorter gap between two kernels is the GPU's own
_FLUSH_THREADS = 1 << 20
_KERNELS_OF_A_STEP = 4


class Config(NamedTuple):
    """A kernel with one launch shape."""

    name: str
    threads: int  # in the whole grid; 0 if unknown


def phases(configs: Sequence[Config], launches: Sequence[int], durations_ns: Sequence[int]) -> bytearray:
    """Returns the phase of each launch. `launches` are indices into `configs`, in the order that they started."""
    found = bytearray(len(launches))
    _mark_tuning(configs, launches, found)
    _mark_warm_up(configs, launches, durations_ns, found)
    return found if STEADY in found else bytearray(len(launches))


def _mark_tuning(configs: Sequence[Config], launches: Sequence[int], found: bytearray) -> None:
    """Triton and Inductor clear the L2 cache before each timed launch, by zeroing a large buffer of ints."""
    fills = {
        place
        for place, config in enumerate(configs)
        if ("FillFunctor<int>" in config.name or "FillFunctor<signed char>" in config.name)
        and config.threads >= _FLUSH_THREADS
    }
    flushes = {place for place, count in Counter(launches if fills else ()).items() if place in fills and count >= 5}
    if not flushes:
        return
    by_name = defaultdict(list)
    for index, place in enumerate(launches):
        if place in flushes:
            found[index] = TUNING
        else:
            by_name[configs[place].name].append((index, place, index > 0 and launches[index - 1] in flushes))
    for own in by_name.values():
        for index in _trials(own):
            found[index] = TUNING


def _trials(own: list[tuple[int, int, bool]]) -> list[int]:
    """Finds one kernel's tuning trials: several shapes timed in a row, one of which is then used again."""
    trials: list[int] = []
    episode: list[int] = []
    shapes: set[int] = set()
    for place, group in itertools.groupby(own, key=lambda launch: launch[1]):
        burst = list(group)
        if place in shapes and len(shapes) > 1 and not _is_timed(burst[:7]):
            trials, episode, shapes = trials + episode, [], set()
        elif not any(flushed for _, _, flushed in burst):
            episode, shapes = [], set()
        else:
            shapes.add(place)
            end = _end_of_trial(burst)
            episode += [index for index, _, _ in burst[:end]]
            if end < len(burst) and len(shapes) > 1:  # the last one tried is the winner
                trials, episode, shapes = trials + episode, [], set()
    return trials


def _is_timed(start: list[tuple[int, int, bool]]) -> bool:
    """A trial is one launch, five for an estimate, a warm-up, and the timed ones. A real call comes before that."""
    return [flushed for _, _, flushed in start[:2]] == [False, True]


def _end_of_trial(burst: list[tuple[int, int, bool]]) -> int:
    """Shapes can be the same for several trials, so the burst is followed for as long as trials go on."""
    position, groups = 0, 0
    for flushed, group in itertools.groupby(launch[2] for launch in burst):
        size = len(list(group))
        is_last = position + size == len(burst)
        if not flushed and groups and (is_last or (groups % 2 == 0 and size > 1)):
            break
        position, groups = position + size, groups + flushed
    return position


def _mark_warm_up(
    configs: Sequence[Config], launches: Sequence[int], durations_ns: Sequence[int], found: bytearray
) -> None:
    """Marks what ran only once or twice before a loop, or in one burst before a loop of many kernels.

    Kernels match by name, since a loop's shapes may change in every iteration.
    """
    kept = found.translate(bytes(phase == STEADY for phase in range(256)))
    first, last, counts = _tally(configs, launches, kept)
    repeated = {name for name, count in counts.items() if count >= REPEATED}
    bursts = {name for name in repeated if last[name] - first[name] < 4 * counts[name]}
    is_step = len(repeated - bursts) >= _KERNELS_OF_A_STEP
    loop = repeated - bursts if is_step else repeated
    loop_begins = max((first[name] for name in loop), default=0)
    before = [(index, configs[launches[index]].name) for index in itertools.compress(range(loop_begins), kept)]
    times: Counter[str] = Counter()
    for index, name in before:
        times[name] += durations_ns[index]
    total_ns = sum(itertools.compress(durations_ns, kept))
    early = {name for name in times if name not in loop and last[name] < loop_begins and times[name] < total_ns / 5}
    if sum(times[name] for name in early) < total_ns / 2:  # else it is what the program is about
        for index, name in before:
            if name in early:
                found[index] = WARM_UP


def _tally(
    configs: Sequence[Config], launches: Sequence[int], kept: bytearray
) -> tuple[dict[str, int], dict[str, int], Counter[str]]:
    """Returns each name's first and last launch and its count, without a Python loop over millions of launches."""
    by_place = Counter(itertools.compress(launches, kept))
    counts: Counter[str] = Counter()
    for place, count in by_place.items():
        counts[configs[place].name] += count

    indices = range(len(launches))
    lasts = dict(itertools.compress(zip(launches, indices), kept))
    firsts = dict(itertools.compress(zip(launches[::-1], indices[::-1]), kept[::-1]))
    first = {configs[place].name: firsts[place] for place in sorted(firsts, key=firsts.__getitem__, reverse=True)}
    last = {configs[place].name: lasts[place] for place in sorted(lasts, key=lasts.__getitem__)}
    return first, last, counts
