"""rocprofv3's CSV files, read on the target for as much as choosing kernels needs."""

from __future__ import annotations

import bisect
import csv
import itertools
import math
import os
from collections import Counter
from typing import Dict, Iterator, Tuple

from chisel_agent import disk, steady_state

Row = Dict[str, str]
Key = Tuple[str, int, int, str, str]  # name, work-items, work-items of a group, registers, LDS

_LAUNCHES = 3
_KERNELS = "kernel_trace.csv"

csv.field_size_limit(1 << 24)  # templated kernel names are long


def files(folder: str, ending: str) -> list[str]:
    return sorted(path for path in disk.files_under(folder) if path.endswith(ending))


def rows(path: str) -> Iterator[Row]:
    """By lower-case column. A row that a killed process left half-written is skipped."""
    if os.path.exists(path):
        with open(path, newline="", errors="replace") as file:
            lines = csv.reader(file)
            header = [name.lower() for name in next(lines, [])]
            yield from (dict(zip(header, cells)) for cells in lines if len(cells) == len(header))


def key(row: Row, with_resources: bool) -> Key:
    """The same for a launch in the trace and among the counters. Before ROCm 7, a trace has no registers."""
    items, group = (
        int(row[size]) if size in row else math.prod(int(row[f"{size}_{axis}"]) for axis in "xyz")
        for size in ("grid_size", "workgroup_size")
    )
    registers, lds = (row.get(name, "") if with_resources else "" for name in ("vgpr_count", "lds_block_size"))
    return row["kernel_name"], items, group, registers, lds


class Trace:
    def __init__(self, folder: str, range_name: str | None) -> None:
        found = []
        self.has_resources = False
        for path in files(folder, _KERNELS):
            inside = None if range_name is None else _calls_inside(path[: -len(_KERNELS)], range_name)
            for row in rows(path):
                self.has_resources = "vgpr_count" in row
                span = int(row["start_timestamp"]), int(row["end_timestamp"])
                is_eligible = inside is None or row["correlation_id"] in inside
                found.append((*span, key(row, self.has_resources), (path, row["kernel_id"]), is_eligible))
        found.sort()
        places: dict[Key, int] = {}
        self.launches = [places.setdefault(launch[2], len(places)) for launch in found]
        self.keys = list(places)
        self.configs = [steady_state.Config(name, items) for name, items, *_ in places]
        self.starts_ns = [launch[0] for launch in found]
        self.durations_ns = [launch[1] - launch[0] for launch in found]
        self.copies: list[tuple[int, int]] = []  # those within the GPU are kernels
        self.eligible = [index for index, launch in enumerate(found) if launch[4]]
        self.phases = steady_state.phases(self.configs, self.launches, self.durations_ns)
        # As --kernel-iteration-range counts: from 1, for each compiled kernel of each process.
        self.numbers: list[int] = []
        counts: Counter[tuple[str, str]] = Counter()
        for launch in found:
            counts[launch[3]] += 1
            self.numbers.append(counts[launch[3]])

    def sample(self, place: int) -> list[int]:
        """A few launches of one shape: early ones, so that a pass can end soon, but not the first, which is cold."""
        own = list(itertools.islice((index for index in self.eligible if self.launches[index] == place), _LAUNCHES + 1))
        return own[1:] or own


def _calls_inside(prefix: str, range_name: str) -> set[str]:
    """On any thread of the process: PyTorch launches the backward pass from one of its own."""
    spans = sorted(
        (int(row["start_timestamp"]), int(row["end_timestamp"]))
        for row in rows(prefix + "marker_api_trace.csv")
        if row["function"] == range_name
    )
    starts, ends = [start for start, _ in spans], list(itertools.accumulate((end for _, end in spans), max))
    inside = set()
    if spans:
        for row in rows(prefix + "hip_api_trace.csv"):
            start = int(row["start_timestamp"])
            before = bisect.bisect_right(starts, start)
            if before and start <= ends[before - 1]:
                inside.add(row["correlation_id"])
    return inside
