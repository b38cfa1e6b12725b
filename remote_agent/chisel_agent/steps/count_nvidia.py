"""A step's program: reads the job's nsys trace, picks kernels, and runs the program again under ncu for just those.

Its argument is a JSON request. What it prints is shown as progress, and its summary becomes an artifact.
"""

from __future__ import annotations

import bisect
import contextlib
import glob
import itertools
import json
import math
import os
import re
import signal
import sys
from collections import Counter
from typing import Any

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent import steady_state
from chisel_agent.steps import counter_summary, time_untraced
from chisel_agent.steps.run_ncu import Ncu

_MOST_SHAPES = 24  # ncu takes about a second for each
_MOST_SKIPPED = 8
_LARGEST_PREVIEW_BYTES = 8 << 20
_KERNELS = """
    SELECT start, end, demangledName, mangledName, gridX, gridY, gridZ, blockX, blockY, blockZ,
           staticSharedMemory + dynamicSharedMemory, globalPid, correlationId
    FROM CUPTI_ACTIVITY_KIND_KERNEL ORDER BY start
"""
_COPIES = {  # within the GPU
    "CUPTI_ACTIVITY_KIND_MEMCPY": "SELECT start, end FROM CUPTI_ACTIVITY_KIND_MEMCPY WHERE copyKind = 8",
    "CUPTI_ACTIVITY_KIND_MEMSET": "SELECT start, end FROM CUPTI_ACTIVITY_KIND_MEMSET",
}
_RANGES = """
    SELECT start, end, globalTid >> 24 FROM NVTX_EVENTS LEFT JOIN StringIds ON textId = id
    WHERE end IS NOT NULL AND COALESCE(text, value) = ? ORDER BY start
"""


class Trace:
    def __init__(self, path: str, range_name: str | None) -> None:
        import sqlite3

        with contextlib.closing(sqlite3.connect(path)) as database:
            database.text_factory = lambda data: data.decode(errors="replace")
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            rows = database.execute(_KERNELS).fetchall() if "CUPTI_ACTIVITY_KIND_KERNEL" in tables else []
            names = dict(database.execute("SELECT id, value FROM StringIds"))
            places: dict[tuple[int, ...], int] = {}
            self.launches = [places.setdefault(row[2:11], len(places)) for row in rows]
            self.configs = [steady_state.Config(names[key[0]], math.prod(key[2:8])) for key in places]
            self.symbols = [names[key[1]] for key in places]
            self.starts_ns, self.durations_ns = [row[0] for row in rows], [row[1] - row[0] for row in rows]
            self.eligible = list(range(len(rows)))
            self.copies = [row for table in tables & _COPIES.keys() for row in database.execute(_COPIES[table])]
            if range_name is not None:
                has_ranges = {"NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_RUNTIME"} <= tables
                inside = _calls_inside(database, range_name) if has_ranges else set()
                self.eligible = [index for index, row in enumerate(rows) if (row[11] >> 24, row[12]) in inside]
        self.phases = steady_state.phases(self.configs, self.launches, self.durations_ns)


def _calls_inside(database: Any, range_name: str) -> set[tuple[int, int]]:
    """On any thread of the process: PyTorch launches the backward pass from one of its own."""
    starts: dict[int, list[int]] = {}
    ends: dict[int, list[int]] = {}
    for start, end, process in database.execute(_RANGES, [range_name]):
        starts.setdefault(process, []).append(start)
        ends.setdefault(process, []).append(max([end, *ends.get(process, [])[-1:]]))
    inside = set()
    for start, process, link in database.execute(
        "SELECT start, globalTid >> 24, correlationId FROM CUPTI_ACTIVITY_KIND_RUNTIME"
    ):
        before = bisect.bisect_right(starts.get(process, []), start)
        if before and start <= ends[process][before - 1]:
            inside.add((process, link))
    return inside


def plan(trace: Trace, chosen: list[int], skips_tuning: bool) -> tuple[list[str], int, float]:
    """ncu's filter, how many results it takes until every chosen shape is among them, and when the last one ran.

    Launch numbers do not carry over from a trace, since programs launch less under ncu. Shapes do.
    """
    symbols = {trace.symbols[place] for place in chosen}
    names = "^(" + "|".join(map(re.escape, sorted(symbols))) + ")$"
    order = [
        index
        for index, place in enumerate(trace.launches)
        if trace.symbols[place] in symbols and not (skips_tuning and trace.phases[index] == steady_state.TUNING)
    ]
    own = {place: [index for index in order if trace.launches[index] == place] for place in chosen}
    typical, weights = _typical(trace, own)
    # ncu skips the same number of launches for every shape, so find the number that suits most of them.
    skips = range(max(1, min(_MOST_SKIPPED + 1, *map(len, own.values()))))
    merits = [
        sum(weights[place] for place in own if typical.intersection(own[place][skip : skip + 1])) for skip in skips
    ]
    skip = merits.index(max(merits))
    last = max((indices[skip] for indices in own.values() if indices), default=0)
    shapes = sum(count > skip for count in Counter(trace.launches[index] for index in order if index <= last).values())
    if (shapes > _MOST_SHAPES or 2 * max(merits) < sum(weights.values())) and steady_state.TUNING not in trace.phases:
        # Too many shapes come first, or no early launch is typical. Without tuning, the numbers are likely to hold.
        wanted = {next(index for index in indices if index in typical) for indices in own.values()}
        numbers, counts = set(), dict.fromkeys(symbols, 0)
        for index in (index for index in order if index <= max(wanted)):
            counts[trace.symbols[trace.launches[index]]] += 1
            numbers.update([counts[trace.symbols[trace.launches[index]]]] if index in wanted else [])
        flags = ["--kernel-id", f"::regex:{names}:^({'|'.join(map(str, sorted(numbers)))})$"]
        results = sum(number <= count for count in counts.values() for number in numbers)
        return flags, results, trace.starts_ns[max(wanted)] / 1e9
    flags = ["--kernel-name", "regex:" + names, "--filter-mode", "per-launch-config", "--launch-count", "1"]
    return flags + (["--launch-skip", str(skip)] if skip > 0 else []), max(1, shapes), trace.starts_ns[last] / 1e9


def _typical(trace: Trace, own: dict[int, list[int]]) -> tuple[set[int], dict[int, int]]:
    """The launches that can stand for their shape, and each shape's time. A persistent kernel has one for all sizes."""
    eligible, weights = set(trace.eligible), {}
    typical: set[int] = set()
    for place, indices in own.items():
        times = sorted([trace.durations_ns[index] for index in indices if index in eligible] or [0])
        weights[place] = sum(times)
        # Take the time-weighted median launch.
        middle_ns = times[bisect.bisect_left(list(itertools.accumulate(times)), weights[place] / 2)]
        typical.update(index for index in indices if abs(trace.durations_ns[index] - middle_ns) <= middle_ns / 3)
    return typical, weights


def _offer_preview(trace_path: str, link: str) -> None:
    """The laptop diagnoses the timeline while ncu runs."""
    with contextlib.suppress(OSError):
        if os.path.getsize(trace_path) <= _LARGEST_PREVIEW_BYTES:
            os.symlink(trace_path, link)


def main() -> None:
    request = json.loads(sys.argv[1])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    ncu = Ncu(request)
    with counter_summary.summarised(request["summary"]) as summary, contextlib.ExitStack() as stack:
        stack.callback(ncu.drop_guess)
        ncu.wait_for_turn()
        summary["guessed"] = ncu.has_guessed
        for path in glob.glob(request["trace"])[:1]:
            trace = Trace(path, request["range"])
            chosen = counter_summary.choose(trace, request, summary)
            summary["chosen"] = list(dict.fromkeys(trace.configs[place].name for place in chosen))
            if not chosen:
                ncu.drop_guess()
                ncu.remember(None)
            start_up_s = sum(trace.starts_ns[:1]) / 1e9 + (request["delay_s"] or 0)
            summary["timed"] = time_untraced.run(trace, request, start_up_s)
            signal.signal(signal.SIGINT, lambda *_: None)  # a cancel reaches ncu too, which then saves its report
            if chosen:
                number = len(summary["chosen"])
                print(
                    f"Running the program again, until ncu has counters for {number} kernel{'s' if number > 1 else ''}",
                    flush=True,
                )
                if not summary["timed"]:  # with that, the findings go by another step than the traced one
                    _offer_preview(path, request["preview"])
                flags, expected, last_s = plan(trace, chosen, os.path.exists(request["tuning"]))
                summary.update(ncu.count(flags, expected, last_s + (request["delay_s"] or 0)))


if __name__ == "__main__":
    main()
