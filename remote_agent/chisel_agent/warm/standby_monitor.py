"""The process that looks after one standby, from its start until it is used up or unwanted."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time

from chisel_agent import disk, processes
from chisel_agent.jobs import Job
from chisel_agent.protocol import Step
from chisel_agent.runner import Runner

FREEING = "freeing"  # a lock, held from a script's reported end until the kernel has freed what it had on the GPU
MOST_FREEING_S = 30.0


class _Unwanted(Exception):
    pass


class Kept(Job):
    """A standby, to its keeper. Whoever follows it holds its lock."""

    expires = 0.0

    def cancelled(self) -> bool:
        is_done = time.monotonic() > self.expires or os.path.exists(self.path("asked"))
        if not self.exists() or ((is_done or super().cancelled()) and disk.try_lock(self.path("lock")) is not None):
            raise _Unwanted
        return super().cancelled()

    def keep(self, step: Step, cwd: str, env: dict[str, str]) -> None:
        with contextlib.suppress(_Unwanted, OSError):
            try:
                outcome = _PromptRunner(self).run(step, cwd, env)
            except OSError as error:
                outcome = {"failure": str(error)}
            self.finish(outcome)
            self.expires = 0.0
            while True:
                self.cancelled()
                time.sleep(0.05)
        self.remove()


class _PromptRunner(Runner):
    """Reports a success once the process has run its last instruction.

    A parent hears of it only after the kernel has freed its CUDA context, which is a seventh of a short rerun.
    """

    def _watch(self, child: subprocess.Popen[bytes], step: Step) -> str | None:
        def is_over() -> bool:
            return child.returncode is not None or self.job.cancelled()

        self._wait(lambda: is_over() or os.path.exists(self.job.path(f"ending-{child.pid}")), None)
        self._wait(lambda: is_over() or processes.has_succeeded(child.pid), None, every_s=0.002)
        if not (is_over() or processes.descendants(child.pid) or processes.descendants(os.getpid(), [child.pid])):
            self._report_success(child)
        return super()._watch(child, step)

    def _report_success(self, child: subprocess.Popen[bytes]) -> None:
        if (lock := disk.try_lock(os.path.join(self.job.locks, FREEING))) is None:
            return
        try:
            self._drain()
            self.job.finish({"exit_code": 0, "stopped": None})
            self._wait(lambda: child.returncode is not None, MOST_FREEING_S)
        finally:
            os.close(lock)
