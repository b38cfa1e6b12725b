"""Runs the program under ncu until the counters are in. On a rerun, that can begin before the trace is ready."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import select
import signal
import subprocess
import sys
import time
from typing import Any

from chisel_agent import disk, processes, tool_paths

_QUIET_S = 5.0
_EXIT_PATIENCE_S = 30.0
_POLL_S = 0.01
_RESULT = re.compile(rb'==PROF== Profiling "(.*?)"[^\n]* - \d+ pass')


class Ncu:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._last_counted = os.environ.pop("CHISEL_LAST_COUNTED", None)  # a file with the last run's filter
        self._early: tuple[subprocess.Popen[bytes], list[str]] | None = None
        self._gate: int | None = None
        self.has_guessed = False

    def wait_for_turn(self) -> None:
        """If this step was started ahead, it counts last time's kernels as soon as the traced program has ended.

        nsys then needs another second for its report, which would otherwise come first.
        """
        if not (path := os.environ.pop("CHISEL_GATE", None)):
            return
        processes.adopt_orphans()
        with open(path, "rb", buffering=0) as turn:
            if flags := self._last_counted and disk.read_json(self._last_counted):
                os.mkfifo(path + ".early", 0o600)
                self._gate = os.open(path + ".early", os.O_RDWR)
                self._early = self._start(flags, CHISEL_GATE=path + ".early"), flags
            while self._early and not (self.has_guessed or select.select([turn], [], [], _POLL_S)[0]):
                if disk.read_json(self._request["traced_status"]) == 0:
                    self._let_the_program_start()
                    self.has_guessed = True
            if not turn.read(1):
                self.drop_guess()
                sys.exit("The job has ended.")

    def count(self, flags: list[str], expected: int, lead_s: float) -> dict[str, Any]:
        """Returns how ncu ended, and the end of its output."""
        if self._early and (self._early[1] != flags or self._early[0].poll()):
            self.drop_guess()
        self._let_the_program_start()
        ncu, self._early = self._early[0] if self._early else self._start(flags), None
        with ncu:
            found = _follow(ncu, self._request, expected, lead_s)
        self.remember(flags if found["results"] else None)
        return found

    def remember(self, flags: list[str] | None) -> None:
        if self._last_counted:
            with contextlib.suppress(OSError):
                disk.write_json(self._last_counted, flags)

    def drop_guess(self) -> None:
        """Ends an early start whose kernels are not this trace's, and removes its report."""
        if self._early:
            (ncu, _), self._early = self._early, None
            with ncu:
                _end(ncu)
            for report in glob.glob(glob.escape(self._request["report"]) + ".ncu-rep*"):
                disk.remove(report)

    def _let_the_program_start(self) -> None:
        if self._gate is not None:
            os.write(self._gate, b"\n")

    def _start(self, flags: list[str], **variables: str) -> subprocess.Popen[bytes]:
        tool, *ours = self._request["ncu"]
        argv = [tool_paths.resolve(tool, os.environ.get("PATH", "")), *ours, *flags, *self._request["program"]]
        env = {**os.environ, **variables}
        return subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )


def _follow(ncu: subprocess.Popen[bytes], request: dict[str, Any], expected: int, lead_s: float) -> dict[str, Any]:
    limit_s = min(request["budget_s"] + 2 * lead_s, request["timeout_s"] or float("inf"))
    delay_s, output, done, stopped = request["delay_s"] or 0, b"", 0, None
    began = last_result = time.monotonic()
    while stopped is None and ncu.poll() is None:
        output += _read(ncu)
        now, results = time.monotonic(), len(_RESULT.findall(output))
        done, last_result = results, now if results > done else last_result
        # Before a delayed trace, shapes may have run that it does not show.
        if done >= expected and (not delay_s or (now > began + delay_s and now > last_result + _QUIET_S)):
            stopped = "complete"
        elif now > began + limit_s or b"ERR_NVGPUCTRPERM" in output:
            stopped = "budget" if now > began + limit_s else "refused"
    output += _end(ncu)
    return {
        "stopped": stopped,
        "exit_code": ncu.returncode,
        "results": len(_RESULT.findall(output)),
        "output": output[-4096:].decode(errors="replace"),
    }


def _read(ncu: subprocess.Popen[bytes], wait_s: float = 0.05) -> bytes:
    assert ncu.stdout
    return os.read(ncu.stdout.fileno(), 1 << 16) if select.select([ncu.stdout], [], [], wait_s)[0] else b""


def _end(ncu: subprocess.Popen[bytes]) -> bytes:
    """ncu saves its report once the program has ended, and passes no signal on to that."""
    output = b""
    for number, patience_s in ((0, 0.2), (signal.SIGINT, 3.0), (signal.SIGKILL, _EXIT_PATIENCE_S)):
        if number and ncu.poll() is None:
            for pid in processes.descendants(ncu.pid):
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
        if number == signal.SIGINT:
            ncu.send_signal(number)
        give_up_at = time.monotonic() + patience_s
        while ncu.poll() is None and time.monotonic() < give_up_at:
            output += _read(ncu)
    ncu.kill()
    return output + _read(ncu, 0)
