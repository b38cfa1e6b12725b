"""A step's program: runs a command, and tells the PyTorch processes in it when to trace and when to save.

Its arguments are the seconds of delay and of duration (0 for none) and the command; or none, to have
the traces saved now. chisel_probes/torch_trace.py is the other side, and describes the files between them.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import sys
import time

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent import disk
from chisel_agent.steps import time_limit

_LONGEST_S = 120.0  # PyTorch keeps every event in memory
_PATIENCE_S = {"tracing": 15.0, "saving": 100.0}


def _path(name: str) -> str:
    return os.path.join(os.environ["CHISEL_TORCH_CONTROL"], name)


def save() -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(_path("wanted"))
    for name, patience_s in _PATIENCE_S.items():
        deadline = time.monotonic() + patience_s
        while _is_held(name) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_held(name: str) -> bool:
    try:
        with open(_path(name), "r+") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def run(delay_s: float, duration_s: float, argv: list[str]) -> int:
    signal.signal(signal.SIGINT, lambda *_: None)  # a cancel reaches the program too
    os.makedirs(_path(""), exist_ok=True)
    if not delay_s:
        disk.touch(_path("wanted"))
    child, began = time_limit.start(argv), time.monotonic()
    if delay_s:
        time_limit.wait(child, lambda: time.monotonic() > began + delay_s)
        disk.touch(_path("wanted"))
    # The duration counts from the first use of the GPU, since the imports alone can take longer.
    time_limit.wait(child, lambda: os.path.exists(_path("tracing")))
    deadline = time.monotonic() + (duration_s or _LONGEST_S)
    code = time_limit.wait(child, lambda: time.monotonic() > deadline)
    if code is None and not duration_s:
        disk.touch(_path("too_long"))
    save()
    if code is None and duration_s:
        print("chisel stopped the program after --duration.", flush=True)
        time_limit.stop(child, signal.SIGTERM, 5.0)
        return 0
    return time_limit.wait(child, lambda: False) or 0


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(run(float(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
    save()
