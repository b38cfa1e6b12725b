"""Runs a model's program again with no profiler, to time its steps, if the trace shows the GPU waiting.

Tracing makes every launch dearer, and nsys takes seconds to let go of a process. So only another start tells the truth.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import signal
import subprocess
import time
from collections import Counter
from typing import Any, Sequence

from chisel_agent import disk, pick_kernels
from chisel_agent.steady_state import DISPATCH_NS, STEADY
from chisel_agent.steps import time_limit
from chisel_agent.steps.workspace_copy import WorkspaceCopy

_LEAST_IDLE = 0.05  # below this, tracing cannot have added more
_LEAST_KERNELS, _LEAST_STEPS = 4, 6
_TIMED_NS, _LONGEST_GAP_NS = 8_000_000_000, 200_000_000
_LEAST_WRITES = 20  # the probe writes its log four times a second while steps pass
_PATIENCE_S = 90.0  # for a start that is slower than the traced one
_MOST_FILES, _MOST_BYTES = 20_000, 2 << 30  # of a workspace that is copied
_WORKSPACE = re.compile(r"(.*/workspaces/[^/]+/\d+)(/.*|)$")


def is_worth_it(trace: Any) -> bool:
    """Whether libraries' kernels repeat as in a model's step, with the GPU idle between them."""
    steady = [index for index, phase in enumerate(trace.phases) if phase == STEADY]
    later = steady[len(steady) // 2 :]
    counts = Counter(trace.configs[trace.launches[index]].name for index in steady)
    if sum(count >= _LEAST_STEPS for count in counts.values()) < _LEAST_KERNELS:
        return False
    is_library = [bool(pick_kernels.LIBRARY.search(config.name)) for config in trace.configs]
    library_ns = sum(trace.durations_ns[index] for index in later if is_library[trace.launches[index]])
    if 2 * library_ns < sum(trace.durations_ns[index] for index in later):
        return False
    spans = [(trace.starts_ns[index], trace.starts_ns[index] + trace.durations_ns[index]) for index in later]
    first_ns, last_ns, idle_ns = spans[0][0], spans[-1][1], 0
    reached_ns = first_ns
    for start_ns, end_ns in sorted([*spans, *(one for one in trace.copies if first_ns < one[0] < last_ns)]):
        idle_ns += start_ns - reached_ns if start_ns - reached_ns > DISPATCH_NS else 0
        reached_ns = max(reached_ns, end_ns)
    return bool(idle_ns >= _LEAST_IDLE * (last_ns - first_ns))


def _can_be_timed(artifacts: str) -> bool:
    """The probe needs Python 3.12 or PyTorch. The logs of the traced run's lines tell."""
    for path in glob.glob(f"{glob.escape(artifacts)}/*.pylines"):
        with open(path, "rb") as file:
            if any(b'"monitoring": true' in line or b', "torch/' in line for line in file):
                return True
    return False


def needed_ns(starts_ns: Sequence[int]) -> int:
    """Returns how long after its first launch the program has worked for long enough. Compiling counts for little."""
    worked_ns = 0
    for earlier_ns, start_ns in zip(starts_ns, starts_ns[1:]):
        worked_ns += min(start_ns - earlier_ns, _LONGEST_GAP_NS)
        if worked_ns > _TIMED_NS:
            return start_ns - starts_ns[0]
    return starts_ns[-1] - starts_ns[0]


def _is_small(workspace: str) -> bool:
    size_bytes = 0
    for count, path in enumerate(disk.files_under(workspace)):
        with contextlib.suppress(OSError):
            size_bytes += os.lstat(path).st_size
        if count > _MOST_FILES or size_bytes > _MOST_BYTES:
            return False
    return True


def run(trace: Any, request: dict[str, Any], start_up_s: float) -> str | None:
    """Returns "ran", "too_large", or None if there was no need.

    `start_up_s` is how long the program took to reach its first traced launch. It runs in a copy of the workspace,
    since it is stopped early, and would leave a half-trained model in place of the traced run's.
    """
    artifacts, place = os.path.dirname(request["summary"]), _WORKSPACE.match(os.getcwd())
    if not (place and _can_be_timed(artifacts) and is_worth_it(trace)):
        return None
    if not _is_small(place[1]):
        return "too_large"
    print("Running the program again with no profiler, to time its steps", flush=True)
    folder = os.path.join(os.path.dirname(artifacts), "untraced")
    copy = WorkspaceCopy(place[1], os.path.join(folder, "workspaces", "copy", "0"))
    env = copy.variables(place[2].lstrip("/"), request["site"])
    order = {"log": f"{artifacts}/untraced", "delay_s": request["delay_s"] or 0, "stop": f"{folder}/stop"}
    try:
        copy.prepare({})
        env["CHISEL_UNTRACED"] = json.dumps({**order, "copy": os.path.realpath(copy.folder), "workspace": place[1]})
        child = time_limit.start(request["program"], subprocess.DEVNULL, env, env["PWD"])
        _wait(child, order, start_up_s + needed_ns(trace.starts_ns) / 1e9)
    finally:
        disk.remove(folder)
    return "ran"


def _wait(child: subprocess.Popen[bytes], order: dict[str, Any], needed_s: float) -> None:
    """The probe ends the program between two steps. No gentler signal is sent, as many programs save on one."""
    deadline, sizes = time.monotonic() + needed_s, set()

    def is_over() -> bool:
        sizes.add(max(map(os.path.getsize, glob.glob(f"{glob.escape(order['log'])}.*")), default=0))
        if time.monotonic() > deadline and len(sizes) > _LEAST_WRITES:
            disk.touch(order["stop"])
        return time.monotonic() > deadline + _PATIENCE_S

    try:
        time_limit.wait(child, is_over)
    finally:
        time_limit.stop(child, signal.SIGKILL)
