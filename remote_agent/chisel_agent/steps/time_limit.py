"""Runs a program until its time is up, and then stops it in a way that lets a profiler write its results.

As a step's program, its arguments are the seconds and the command. To be stopped on time is a success.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from typing import Callable

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent import processes, tool_paths

_WRITING_S = 30.0
_POLL_S = 0.02


def start(
    argv: list[str], output: int | None = None, env: dict[str, str] | None = None, cwd: str | None = None
) -> subprocess.Popen[bytes]:
    processes.adopt_orphans()
    path = tool_paths.resolve(argv[0], os.environ.get("PATH", ""))
    return subprocess.Popen([path, *argv[1:]], stdout=output, stderr=output, env=env, cwd=cwd)


def wait(child: subprocess.Popen[bytes], is_over: Callable[[], bool]) -> int | None:
    """The exit code as a shell reports it, or None if the program outlasts `is_over`."""
    while child.poll() is None:
        if is_over():
            return None
        time.sleep(_POLL_S)
    return 128 - child.returncode if child.returncode < 0 else child.returncode


def stop(child: subprocess.Popen[bytes], number: int = signal.SIGINT, patience_s: float = _WRITING_S) -> None:
    """Every process gets the time to write, also after the shell that started it has died."""

    def left() -> set[int]:
        return {*processes.descendants(os.getpid()), *([child.pid] if child.poll() is None else [])}

    for sent, wait_s in ((number, patience_s), (signal.SIGKILL, 5.0)):
        for pid in left():
            with contextlib.suppress(OSError):
                os.kill(pid, sent)
        deadline = time.monotonic() + wait_s
        while left() and time.monotonic() < deadline:
            time.sleep(_POLL_S)


def run(limit_s: float, argv: list[str]) -> int:
    signal.signal(signal.SIGINT, lambda *_: None)  # a cancel reaches the program too
    deadline = time.monotonic() + limit_s
    try:
        child = start(argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    code = wait(child, lambda: time.monotonic() > deadline)
    if code is None:
        stop(child)
    return code or 0


if __name__ == "__main__":
    sys.exit(run(float(sys.argv[1]), sys.argv[2:]))
