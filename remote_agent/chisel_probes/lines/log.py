"""The file of one process's lines. chisel/profilers/lines/read.py reads it.

Each record is a line of JSON. One that has `events` is followed by that many pairs of 64-bit numbers: a time of
perf_counter_ns, and the site that the thread was at from then on. A site is a call's number and a line, in one number.
"""

from __future__ import annotations

import contextlib
import json
import os
import struct
import sys
import time
from typing import Any, Callable

from chisel_probes.lines.nvtx import Nvtx

LINE_BITS = 24
NOWHERE, PAUSED = 0, -1  # the sites of a thread that is in no followed function, and of one that is not being followed
_READINGS = 4  # a mark's first call after a break takes 100 microseconds, and the third takes one
_SYNC_NS = 100_000_000

now_ns = time.perf_counter_ns


class Log:
    def __init__(self, prefix: str) -> None:
        self._id = os.urandom(4).hex()
        self._path = f"{prefix}.{os.getpid()}.{self._id}.pylines"
        self._nvtx: Nvtx | None = None
        self._mark: Callable[[bytes], None] | None = None
        self._marks = self._synced_ns = 0

    def write(self, facts: dict[str, Any], streams: list[tuple[dict[str, Any], list[int]]]) -> None:
        """The file is opened each time, since a program may close descriptors that it does not know."""
        parts = []
        if self._nvtx is None:
            self._nvtx = Nvtx()
            with contextlib.suppress(OSError, AttributeError):  # the tool's library is missing, or is not NVTX's
                self._mark = self._nvtx.connect()
            head = {"chisel_lines": 1, "process": os.getpid(), "id": self._id, "monitoring": hasattr(sys, "monitoring")}
            parts.append(_line(head))
        if now_ns() - self._synced_ns > _SYNC_NS or "ended" in facts:
            self._synced_ns, facts = now_ns(), {**facts, **self._clocks()}
        parts.append(_line(facts))
        for about, events in streams:
            parts += _line({**about, "events": len(events) // 2}), struct.pack(f"<{len(events)}q", *events)
        with open(self._path, "ab") as file:
            file.write(b"".join(parts))

    def _clocks(self) -> dict[str, tuple[int, int]]:
        """Pairs our clock with each profiler's: PyTorch's, rocprofv3's, and the number of a mark in nsys's trace."""
        clocks = {"epoch": _tightest(time.time_ns)}
        if hasattr(time, "CLOCK_BOOTTIME"):
            clocks["boot"] = _tightest(lambda: time.clock_gettime_ns(time.CLOCK_BOOTTIME))
        if self._mark:
            clocks["mark"] = _tightest(self._next_mark)
        return clocks

    def _next_mark(self) -> int:
        assert self._mark
        self._marks += 1
        self._mark(f"chisel.clock {self._id} {self._marks}".encode())
        return self._marks


def _tightest(read: Callable[[], int]) -> tuple[int, int]:
    """Returns our time and the other clock's reading, from the attempt that took least time."""
    before_ns, reading, after_ns = min(
        ((now_ns(), read(), now_ns()) for _ in range(_READINGS)), key=lambda attempt: attempt[2] - attempt[0]
    )
    return (before_ns + after_ns) // 2, reading


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record).encode() + b"\n"
