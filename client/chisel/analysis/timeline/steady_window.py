"""Which stretch of a trace stands for the program, and which pauses in it do not recur."""

from collections import Counter

import numpy as np

from chisel.analysis.timeline.launches import Launches
from chisel.model import columns
from chisel.model.columns import Column, Mask
from chisel_agent.steady_state import REPEATED, STEADY, TUNING

_FIRST_ROUND_SHARE = 0.36  # of the kernel time; a first round of three, with its extras
_TIMED_LOOP = 10  # launches
_LEAST_PAUSE_NS = 100_000


def of_loop(launches: Launches, own: Column) -> tuple[int, int] | None:
    """Returns the span from a loop's second iteration to its end. Kernels match by name, since shapes may vary."""
    kept = own[launches.phases[own] == STEADY]
    kept = kept if len(kept) else own
    firsts, names = columns.distinct(launches.names(kept))
    is_repeat = (np.bincount(names) >= REPEATED)[names]
    if not is_repeat.any():
        return None
    is_repeat[firsts] = False
    # A step repeats its layers' kernels, so the first iteration lasts until no new kernel appears.
    spent_ns = np.cumsum(launches.durations_ns[kept])
    by_time = int(np.searchsorted(spent_ns, int(_FIRST_ROUND_SHARE * spent_ns[-1]), "right"))
    newest = firsts[firsts < min(by_time, _FIRST_ROUND_SHARE * len(kept))].max(initial=0)
    return int(launches.starts_ns[kept[max(int(is_repeat.argmax()), newest + 1)]]), int(launches.ends_ns[kept].max())


def one_offs(launches: Launches, own: Column, starts: Column, ends: Column, count: int) -> Mask:
    """Finds the gaps that do not recur: loading or compiling a kernel, tuning, and one or two long pauses."""
    firsts, _ = columns.distinct(launches.names(own))
    tuning = launches.starts_ns[own[launches.phases[own] == TUNING]]
    # A benchmark checks a result and sets up the next size between its timed loops.
    loops = [places[:REPEATED] for _, places in columns.members(launches.labels[own]) if len(places) >= _TIMED_LOOP]
    shapes = Counter(launches.names(own[places[:1]]).item() for places in loops)
    swept = (places for places in loops if shapes[launches.names(own[places[:1]]).item()] > 1)
    loading = launches.starts_ns[own[np.sort(columns.joined((firsts, *swept)))]]
    found: Mask = np.searchsorted(loading, ends) != np.searchsorted(loading, ends, "right")
    found |= np.searchsorted(tuning, starts) != np.searchsorted(tuning, ends)
    lengths = np.where(found, 0, ends - starts)
    longest = [*np.sort(lengths)[:-4:-1].tolist(), 0, 0, 0]
    for number in (2, 1):
        if count > 3 * number + 1 and longest[number - 1] > max(10 * longest[number], _LEAST_PAUSE_NS):
            found |= lengths > longest[number]
            break
    return found
