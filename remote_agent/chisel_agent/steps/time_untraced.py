"""Runs a model's program again with no profiler, to time its steps, if the trace shows the GPU waiting.

Tracing makes every launch dearer, and nsys takes seconds to let go of a process. So only another start tells the truth.
"""

from __future__ import annotations

import glob
import os
import signal
import subprocess
import time
from collections import Counter
from typing import Any, Sequence

from chisel_agent import pick_kernels
from chisel_agent.steady_state import STEADY
from chisel_agent.steps import time_limit, trackers

_LEAST_IDLE = 0.05  # below this, tracing cannot have added more
_DISPATCH_NS = 2500  # a shorter gap is the GPU's own
_LEAST_KERNELS, _LEAST_STEPS = 4, 6
_TIMED_NS, _LONGEST_GAP_NS = 8_000_000_000, 200_000_000
_LEAST_WRITES = 20  # the probe writes its log four times a second while steps pass
_PATIENCE_S = 90.0  # for a start that is slower than the traced one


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
        idle_ns += start_ns - reached_ns if start_ns - reached_ns > _DISPATCH_NS else 0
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


def run(trace: Any, request: dict[str, Any], start_up_s: float) -> bool:
    """Returns whether the program ran. `start_up_s` is how long it took to reach its first traced launch."""
    artifacts = os.path.dirname(request["summary"])
    if not (_can_be_timed(artifacts) and is_worth_it(trace)):
        return False
    print("Running the program again with no profiler, to time its steps", flush=True)
    env = {**os.environ, **trackers.NO_UPLOADS, "CHISEL_UNTRACED": f"{artifacts}/untraced"}
    env["CHISEL_LINES_DELAY"] = str(request["delay_s"] or 0)
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (request["site"], env.get("PYTHONPATH"))))
    deadline = time.monotonic() + start_up_s + needed_ns(trace.starts_ns) / 1e9
    sizes: set[int] = set()

    def is_over() -> bool:
        sizes.add(max(map(os.path.getsize, glob.glob(f"{glob.escape(artifacts)}/untraced.*")), default=0))
        return time.monotonic() > deadline + (0 if len(sizes) > _LEAST_WRITES else _PATIENCE_S)

    child = time_limit.start(request["program"], subprocess.DEVNULL, env)
    time_limit.wait(child, is_over)
    time_limit.stop(child, signal.SIGKILL)  # on a gentler signal, many programs save their half-trained model
    return True
