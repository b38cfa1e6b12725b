"""The process that looks after one standby, from its start until it is used up or unwanted."""

from __future__ import annotations

import contextlib
import os
import time

from chisel_agent import disk
from chisel_agent.jobs import Job
from chisel_agent.protocol import Step
from chisel_agent.runner import Runner


class _Unwanted(Exception):
    pass


class StandbyJob(Job):
    """A standby as its monitor sees it. The job that uses it holds its lock."""

    expires = 0.0

    def cancelled(self) -> bool:
        is_done = time.monotonic() > self.expires or os.path.exists(self.path("asked"))
        if not self.exists() or ((is_done or super().cancelled()) and disk.try_lock(self.path("lock")) is not None):
            raise _Unwanted
        return super().cancelled()

    def monitor(self, step: Step, cwd: str, env: dict[str, str]) -> None:
        with contextlib.suppress(_Unwanted, OSError):
            try:
                outcome = Runner(self).run(step, cwd, env)
            except OSError as error:
                outcome = {"failure": str(error)}
            self.finish(outcome)
            self.expires = 0.0
            while True:
                self.cancelled()
                time.sleep(0.05)
        self.remove()
