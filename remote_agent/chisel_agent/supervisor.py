"""Runs a job's steps in order, and decides which of them to wait for, reuse or skip."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import time
from typing import Callable, Iterator, TypeVar

from chisel_agent import artifacts, caches, disk, gpus, variables
from chisel_agent.jobs import Job
from chisel_agent.keeper import FREEING
from chisel_agent.protocol import JobSpec, Message, Step
from chisel_agent.runner import Runner
from chisel_agent.standby import Standby

_Held = TypeVar("_Held")


class _Cancelled(Exception):
    pass


class Supervisor:
    def __init__(self, job: Job, spec: JobSpec, tree: str, facts: Message) -> None:
        self.job, self.spec, self.tree, self.facts = job, spec, tree, facts
        self.cwd = os.path.normpath(os.path.join(tree, spec["cwd"]))
        self.env: dict[str, str] = {}
        self.gpus: list[Message] | None = None
        self.interrupted = False  # a cancel that comes after the last step changes nothing
        self._began_ns = 0
        self._pulled: Message | None = None
        self._standby: Standby | None = None

    def run(self) -> Message:
        result: Message = {"steps": [], "workspace": self.tree}
        try:
            for folder in (self.cwd, self.job.tmp):
                os.makedirs(folder, exist_ok=True)
            self._began_ns = self._clock_tick("began")
            self.env = variables.for_job(self.job, self.spec, self.facts)
            with contextlib.suppress(_Cancelled), contextlib.closing(Runner(self.job)) as runner:
                self._run_steps(runner, result["steps"])
            result.update(self._pull())
            if self._standby:
                self._standby.start_next()
        except OSError as error:
            result["failure"] = str(error)
        with contextlib.suppress(OSError):
            disk.remove(self.job.tmp)
        result["cancelled"] = self.interrupted
        result["gpu"] = self.gpus[0] if self.gpus else None
        result["secret_names"] = variables.secret_names(self.env)
        return result

    def _pull(self) -> Message:
        if self._pulled is None:
            self._pulled = artifacts.pull(self.spec["pull"], self.cwd, self._began_ns, self.job.artifacts)
        return self._pulled

    def _clock_tick(self, name: str) -> int:
        """A file time that is no earlier than what has been written so far, and earlier than all that follows.

        File times advance in ticks, and an edit within the current tick would leave no trace. The job's file of this
        name gets the next tick as its ctime.
        """
        marker = self.job.path(name)
        disk.touch(marker)
        began_ns = os.stat(marker).st_ctime_ns
        while os.stat(marker).st_ctime_ns == began_ns:
            time.sleep(0.001)
            disk.touch(marker)
        return began_ns

    def _run_steps(self, runner: Runner, outcomes: list[Message]) -> None:
        halted = False
        for step in self.spec["steps"]:
            if "needs_file" in step:
                if not glob.glob(step["needs_file"]):
                    continue
            elif halted or self.job.cancelled():
                self.interrupted |= not halted
                continue
            if step["kind"] == "counters":
                self._pull()  # that run of the program is cut short, and may leave its files half-written
            outcome = {"name": step["name"], "kind": step["kind"], **self._run_step(runner, step)}
            outcomes.append(outcome)
            self.interrupted |= outcome.get("stopped") == "cancelled"
            # A profiler's own failure leaves the next profiler its chance.
            code = outcome.get("program_exit_code") if "status_file" in step else outcome["exit_code"]
            failed = (code and code not in step.get("ended_codes", ())) or outcome.get("stopped")
            halted = halted or (step["kind"] not in ("export", "counters") and bool(failed))

    def _run_step(self, runner: Runner, step: Step) -> Message:
        if step["kind"] == "program" and self.gpus is None:
            self._queue_for_gpus()
            os.close(self._lock(FREEING, None))
            self._clock_tick("program-began")  # tells the program's files from the build's
        cwd = self.tree if step.get("at_root") else self.cwd
        env = {**self.env, **step.get("env", {})}
        if step["kind"] == "environment":  # our `python` points at what this step has yet to make
            env["PATH"] = env["PATH"].replace(self.job.path("bin") + os.pathsep, "")
        if "once" in step:
            with self._turn(disk.key_of(step["once"]), "Waiting for another run's set-up"):
                outcome = _REUSED if os.path.exists(step["once"]) else runner.run(step, cwd, env)
                if _succeeded(outcome):
                    os.makedirs(os.path.dirname(step["once"]), exist_ok=True)
                    disk.touch(step["once"])
            return outcome
        if "cache" in step:
            entry = caches.Build(self.job.root, step, self.tree, cwd, env)
            if entry.restore():
                return _REUSED
            outcome = runner.run(step, cwd, env)
            if _succeeded(outcome):
                entry.keep()
            return outcome
        if step["kind"] == "init":
            outcome = runner.run(variables.init_step(step, self.job, env), cwd, env)
            if _succeeded(outcome):
                self.env = variables.after_init(runner.take_report(), self.job, self.spec, self.env)
            return outcome
        if step["kind"] == "program" and self._standby is None:
            self._standby = Standby(self.job, self.tree, step, cwd, env, self.spec["python"])
            return self._standby.take() or runner.run(step, cwd, env)
        return runner.run(step, cwd, env)

    def _queue_for_gpus(self) -> None:
        """Take as many as the job wants, until this process ends."""
        every, count = self.facts["gpus"], self.spec["gpus"]
        seen = gpus.visible(every, self.env)
        if self.spec["is_scheduled"]:
            seen = seen or [gpus.Visible("", gpu) for gpu in every]  # a node's numbers may not be the allocation's
        elif count and count < len(seen):
            among = gpus.candidates(seen, self.facts)
            take = functools.partial(gpus.try_to_take, min(count, len(among)), among, self.job.locks)
            total, seen = len(seen), self._await(take, "Queued: other runs have the GPUs")
            self.env = gpus.narrowed(self.env, every, seen)
            self.job.say(f"Using GPU {', '.join(one.word for one in seen)} of {total}; --gpus all takes them all")
        else:
            for name in sorted({gpus.lock_name(one.gpu) for one in seen}):
                self._lock(name, "Queued: another run has the GPU")
        self.gpus = [one.gpu for one in seen]

    @contextlib.contextmanager
    def _turn(self, name: str, message: str) -> Iterator[None]:
        lock = self._lock(name, message)
        try:
            yield
        finally:
            os.close(lock)

    def _lock(self, name: str, message: str | None) -> int:
        return self._await(functools.partial(disk.try_lock, os.path.join(self.job.locks, name)), message)

    def _await(self, attempt: Callable[[], _Held | None], message: str | None) -> _Held:
        held = attempt()
        if held is None and message:
            self.job.say(message)
        while held is None:
            if self.job.cancelled():
                self.interrupted = True
                raise _Cancelled
            time.sleep(0.05)
            held = attempt()
        return held


_REUSED: Message = {"exit_code": 0, "reused": True}


def _succeeded(outcome: Message) -> bool:
    return outcome["exit_code"] == 0 and not outcome.get("stopped")
