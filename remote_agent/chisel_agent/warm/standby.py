"""The next run's Python, started ahead of time: under its profiler, with PyTorch imported, and without the GPU.

A standby is stored as a job with one step. The workspace's next job either hands its script to it, or ends it.
Its monitor holds no lock on a workspace, a GPU or a droplet, so a standby does not count as activity.
"""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import time
from typing import Any

from chisel_agent import disk, processes, tool_paths
from chisel_agent.jobs import Job, JournalReader
from chisel_agent.protocol import STANDBY_PREFIX, Message, Step
from chisel_agent.wait_limits import Limit
from chisel_agent.warm.standby_monitor import StandbyJob

_MOST = 4  # on one machine; each holds a few hundred megabytes
_POLL_S = 0.003
_STOPPING_S = 180.0  # longer than a monitor takes to stop its step
# These name a connection, which may be another each time. No import reads them, so they are set afterwards.
_OF_LOGIN = ("SSH_CLIENT", "SSH_CONNECTION", "SSH_AUTH_SOCK", "XDG_SESSION_ID")


def _inherited() -> list[object]:
    """What a process takes from its parent, beside the variables."""
    os.umask(mask := os.umask(0o077))
    limits = [resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")]
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return [mask, limits, cores, os.nice(0), os.getgid(), sorted(os.getgroups())]


def _prefix(tree: str) -> str:
    return f"{STANDBY_PREFIX}{disk.key_of(tree)[:8]}-"


def _kill_monitor(standby: Job) -> None:
    monitor = disk.read_json(standby.path("supervisor.json"))
    if monitor and processes.is_alive(monitor):
        for pid in (*processes.descendants(monitor["pid"]), monitor["pid"]):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


class Standby:
    """Uses a standby for one step of a job, and starts the next one."""

    def __init__(self, job: Job, tree: str, step: Step, cwd: str, env: dict[str, str], python: str | None) -> None:
        self._job, self._step, self._cwd, self._env = job, step, cwd, env
        self._prefix = _prefix(tree)
        self._key = None
        if "standby" in step and "BASH_ENV" not in env:  # that file would run ahead of time
            steady = {name: value for name, value in env.items() if name not in _OF_LOGIN}
            programs = [python, tool_paths.resolve(step["standby"]["python"], env.get("PATH", ""))]
            parts = [{**step["standby"], "command": None, "idle_s": None}, cwd, steady, programs, _inherited()]
            self._key = disk.key_of(self._for(Job(job.root, "any"), parts))

    def take(self) -> Message | None:
        """The step's outcome, if a standby ran it. The workspace's standby is used up either way."""
        outcome = None
        for other in self._living(self._prefix):
            with contextlib.ExitStack() as stack:
                try:
                    if (lock := disk.try_lock(other.path("lock"))) is None:
                        continue
                    stack.callback(os.close, lock)
                    os.mkdir(other.path("asked"))
                except OSError:
                    continue  # it is on its way out
                fits = (disk.read_json(other.path("plan.json")) or {}).get("key", "") == self._key
                # What an earlier step put into this job's TMPDIR is not in the standby's.
                if fits and outcome is None and not os.listdir(self._job.tmp):
                    outcome = self._follow(other, stack)
        return outcome

    def _follow(self, other: Job, stack: contextlib.ExitStack) -> Message | None:
        login = {name: self._env.get(name) for name in _OF_LOGIN}
        order = {"command": self._step["standby"]["command"], "cwd": self._cwd, "login": login}
        disk.write_json(other.path("order.json"), order)
        bell = os.open(other.path("bell.pipe"), os.O_RDWR)
        stack.callback(os.close, bell)  # last, since a pipe that nobody has open forgets what it held
        os.write(bell, b"!")
        began, limit_s, journal = time.monotonic(), self._step.get("timeout_s"), JournalReader(other, {})
        outcome = stopped = None
        is_taken = False
        patience = Limit(lambda: stopped is not None, None, _STOPPING_S)
        while outcome is None:
            time.sleep(_POLL_S)
            outcome = other.result()
            if not is_taken and os.path.exists(other.path("taken")):
                is_taken = True
                self._job.say("Using a standby Python, which has imported torch; --cold starts a fresh one")
            if is_taken:
                for stream, data in journal.news():
                    self._job.log(stream, data)
            elif not stopped and (outcome is not None or os.path.exists(other.path("stale"))):
                return None
            if not stopped and (self._job.cancelled() or (limit_s and time.monotonic() - began > limit_s)):
                stopped = "cancelled" if self._job.cancelled() else "timed_out"
                disk.touch(other.path("cancel"))
            if outcome is None and patience.reason():
                _kill_monitor(other)
                raise OSError("the standby's monitor did not stop when it was told to")
        for name in os.listdir(other.artifacts):
            os.rename(os.path.join(other.artifacts, name), os.path.join(self._job.artifacts, name))
        if "exit_code" not in outcome:
            raise OSError(outcome.get("failure", "the standby's monitor was killed"))
        del outcome["artifacts"]
        timing = {"timeout_s": limit_s, "wall_s": round(time.monotonic() - began, 3)}
        return {**outcome, **timing, "stopped": outcome["stopped"] and stopped, "standby": True}

    def start_next(self) -> None:
        """Call once the job's own processes are gone, so that it disturbs no measurement of theirs."""
        others = [job for job in self._living(STANDBY_PREFIX) if not os.path.exists(job.path("asked"))]
        if self._key is None or len(others) >= _MOST:
            return
        waiting = StandbyJob(self._job.root, self._prefix + os.urandom(4).hex())
        step, env = self._for(waiting, {**self._step, "timeout_s": None}), self._for(waiting, self._env)
        plan = step.pop("standby")
        step["argv"], waiting.expires = plan["argv"], time.monotonic() + plan["idle_s"]
        try:
            waiting.claim()
            os.makedirs(waiting.tmp)
            os.mkfifo(waiting.path("bell.pipe"), 0o600)
            needed = {name: plan[name] for name in ("imports", "idle_s")}
            disk.write_json(waiting.path("plan.json"), {"key": self._key, **needed})
            for script in disk.files_under(self._job.path("bin")):
                os.makedirs(waiting.path("bin"), exist_ok=True)
                disk.copy(script, self._for(waiting, script))
                os.chmod(self._for(waiting, script), 0o700)
            waiting.supervise(lambda: waiting.monitor(step, self._cwd, env), with_locks=False)
        except OSError:  # the next run starts cold
            waiting.remove()

    def _living(self, prefix: str) -> list[Job]:
        names = os.listdir(os.path.join(self._job.root, "jobs"))
        jobs = [Job(self._job.root, name) for name in names if name.startswith(prefix)]
        return [job for job in jobs if job.is_supervised_here()]

    def _for(self, other: Job, value: Any) -> Any:
        """With the other job's folders and name in place of this one's."""
        if isinstance(value, str):
            return value.replace(self._job.id, other.id).replace(self._job.tmp, other.tmp)
        if isinstance(value, dict):
            return {name: self._for(other, item) for name, item in value.items()}
        return [self._for(other, item) for item in value] if isinstance(value, list) else value
