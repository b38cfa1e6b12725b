"""Runs a job's steps in order, and decides which of them to wait for, reuse or skip."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from typing import TYPE_CHECKING, Callable, Iterator, TypeVar

from chisel_agent import disk, gpus, variables, wait_limits
from chisel_agent.files import caches
from chisel_agent.jobs import Job, failure_of
from chisel_agent.protocol import JobSpec, Message, Step
from chisel_agent.runner import Runner
from chisel_agent.wait_limits import Limit, Stopped
from chisel_agent.warm.standby import Standby

if TYPE_CHECKING:
    from chisel_agent.files.pull import Pull

_Held = TypeVar("_Held")

_CACHE_CHECK_S = 60.0  # after so long, compiling is the quicker way
_TIDYING_S, _TIDYING_GRACE_S = 60.0, 2.0


class Supervisor:
    def __init__(self, job: Job, spec: JobSpec, tree: str, facts: Message) -> None:
        self.job, self.spec, self.tree, self.facts = job, spec, tree, facts
        self.cwd = os.path.normpath(os.path.join(tree, spec["cwd"]))
        self.env: dict[str, str] = {}
        self.gpus: list[Message] | None = None
        self.interrupted = False  # a cancel that cuts nothing short changes nothing
        self.has_failed = False
        self.before_program: Callable[[], None] = lambda: None
        self._result: Message = {"steps": [], "workspace": tree}
        self._began_ns = 0
        self._pending_pull: Pull | None = None
        self._standby: Standby | None = None

    def run(self) -> Message:
        with self._recording_errors():
            for folder in (self.cwd, self.job.tmp):
                os.makedirs(folder, exist_ok=True)
            self._began_ns = self._clock_tick("began")
            self._prepare_pull()
            self.env = variables.for_job(self.job, self.spec, self.facts)
            with contextlib.closing(Runner(self.job)) as runner:
                self._run_steps(runner, self._result["steps"])
        with self._recording_errors():
            self._pull()
            if self._standby and "failure" not in self._result:
                self._standby.start_next()
        with contextlib.suppress(Stopped):
            wait_limits.call_within(Limit(self.job.cancelled, _TIDYING_S, _TIDYING_GRACE_S), self.job.remove_tmp)
        self._result.setdefault("pulled", [])
        self._result["cancelled"] = self.interrupted
        self._result["gpu"] = self.gpus[0] if self.gpus else None
        self._result["secret_names"] = variables.secret_names(self.env)
        return self._result

    @contextlib.contextmanager
    def _recording_errors(self) -> Iterator[None]:
        """Whatever goes wrong, the job still reports the steps that it ran and the artifacts that it has."""
        try:
            yield
        except Stopped:
            self.interrupted = True
        except Exception as error:
            self.has_failed = True
            self._result.setdefault("failure", failure_of(error))
            if self._pending_pull and isinstance(error, OSError) and disk.is_full(error):
                self._pending_pull = None
                self._result["warnings"] = [
                    f"--pull took nothing, since a full disk leaves files half-written. They are still in {self.cwd}."
                ]

    def _prepare_pull(self) -> None:
        if self.spec["pull"]:
            from chisel_agent.files.pull import Pull

            limits_s = (step.get("timeout_s") for step in self.spec["steps"] if step["kind"] == "program")
            self._pending_pull = Pull(self.job, self.spec["pull"], self.cwd, next(limits_s, None), self.spec["env"])

    def _pull(self) -> None:
        pull, self._pending_pull = self._pending_pull, None
        if pull is None:
            return
        for key, value in pull.run(self._began_ns).items():
            self._result.setdefault(key, value)  # an earlier failure is the one to report
        if pull.stopped:
            self._result["steps"].append({"name": "pull", "kind": "pull", **_stopped(pull.stopped, pull.limit_s)})
            self.interrupted |= pull.stopped == "cancelled"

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
        halted = has_clashed = False
        for step in self.spec["steps"]:
            if step.get("after_clash", has_clashed) != has_clashed:
                continue
            if step["kind"] == "counters" and not halted:
                self._pull()  # that run of the program is cut short, and may leave its files half-written
            if "needs_file" in step:
                if not glob.glob(step["needs_file"]):
                    continue
            elif halted or self.job.cancelled():
                self.interrupted |= not halted
                continue
            self._start_ahead(runner, step)
            outcome = {"name": step["name"], "kind": step["kind"], **self._run_step(runner, step)}
            outcomes.append(outcome)
            self.interrupted |= outcome.get("stopped") == "cancelled"
            if outcome.get("stopped") == "clash" and "after_clash" in step:
                has_clashed = True
                continue
            # A profiler's own failure does not stop the next profiler.
            code = outcome.get("program_exit_code") if "status_file" in step else outcome["exit_code"]
            failed = (code and code not in step.get("ended_codes", ())) or outcome.get("stopped")
            self.has_failed = halted = halted or (step["kind"] not in ("export", "counters") and bool(failed))

    def _start_ahead(self, runner: Runner, current: Step) -> None:
        """Not if the job has yet to choose among the GPUs, since that changes its variables."""
        for step in self.spec["steps"]:
            if step.get("starts_with") == current["name"] and not self._chooses_gpus():
                runner.start_ahead(step, self.cwd, {**self.env, **step.get("env", {})})

    def _chooses_gpus(self) -> bool:
        return 0 < (self.spec["gpus"] or 0) < len(gpus.visible(self.facts["gpus"], self.env))

    def _run_step(self, runner: Runner, step: Step) -> Message:
        if step["kind"] == "program" and self.gpus is None:
            self._queue_for_gpus()
            self._clock_tick("program-began")  # tells the program's files from the build's
            self.before_program()
        cwd = self.tree if step.get("at_root") else self.cwd
        env = {**self.env, **step.get("env", {})}
        if "python_site" in step:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, (step["python_site"], env.get("PYTHONPATH"))))
        if step["kind"] == "environment":  # our `python` points at what this step has yet to make
            env["PATH"] = env["PATH"].replace(self.job.path("bin") + os.pathsep, "")
        if "replaceable" in step and self.spec["python"]:
            step = _with_own_tool(step, self.spec["python"])
        if "once" in step:
            return self._run_once(runner, step, cwd, env)
        if "cache" in step:
            return self._run_cached(runner, step, cwd, env)
        if step["kind"] == "init":
            outcome = runner.run(variables.init_step(step, self.job, env), cwd, env)
            if _succeeded(outcome):
                self.env = variables.after_init(runner.take_report(), self.job, self.spec, self.env)
            return outcome
        if step["kind"] == "program" and self._standby is None:
            self._standby = Standby(self.job, self.tree, step, cwd, env, self.spec["python"])
            return self._standby.take() or runner.run(step, cwd, env)
        return runner.run(step, cwd, env)

    def _run_once(self, runner: Runner, step: Step, cwd: str, env: dict[str, str]) -> Message:
        limit_s = step.get("timeout_s")
        try:
            lock = self._lock(disk.key_of(step["once"]), "Waiting for another run's set-up", limit_s)
        except Stopped as stop:
            return {**_stopped(stop.reason, limit_s), "was_waiting": True}
        try:
            outcome = _REUSED if os.path.exists(step["once"]) else runner.run(step, cwd, env)
            if _succeeded(outcome):
                os.makedirs(os.path.dirname(step["once"]), exist_ok=True)
                disk.touch(step["once"])
        finally:
            os.close(lock)
        return outcome

    def _run_cached(self, runner: Runner, step: Step, cwd: str, env: dict[str, str]) -> Message:
        """The cache only saves time, so the step runs without it if its inputs cannot be listed."""
        limit = Limit(self.job.cancelled, _CACHE_CHECK_S)
        reminder = wait_limits.Reminder(self.job.say, "Still checking the build's inputs")
        try:
            entry = wait_limits.call_within(
                limit, lambda: caches.Build(self.job.root, step, self.tree, cwd, env), reminder
            )
        except (Stopped, OSError, RecursionError):
            if self.job.cancelled():
                return _stopped("cancelled", None)
            self.job.say("Not using the build cache: its inputs are unreadable, or too many to check")
            os.makedirs(os.path.dirname(os.path.join(cwd, step["cache"]["output"])), exist_ok=True)
            return runner.run(step, cwd, env)
        if entry.restore():
            return _REUSED
        outcome = runner.run(step, cwd, env)
        if _succeeded(outcome):
            entry.keep()
        return outcome

    def _queue_for_gpus(self) -> None:
        """Take as many as the job wants, until this process ends."""
        every, count = self.facts["gpus"], self.spec["gpus"]
        seen = gpus.visible(every, self.env)
        if self.spec["is_scheduled"]:
            seen = seen or [gpus.Visible("", gpu) for gpu in every]  # a node's numbers may not be the allocation's
        elif count and self._chooses_gpus():
            total, seen = len(seen), self._take(count, gpus.alike(seen), "Queued: other runs have the GPUs")
            self.env = gpus.narrowed(self.env, every, seen)
            self.job.say(f"Using GPU {', '.join(one.word for one in seen)} of {total}; --gpus all takes them all")
        elif seen:
            self._take(len(seen), seen, "Queued: another run has the GPU")
        self.gpus = [one.gpu for one in seen]

    def _take(self, count: int, among: list[gpus.Visible], message: str) -> list[gpus.Visible]:
        """The wait has no time limit, since the jobs ahead may rightly take hours."""
        unique = list({gpus.lock_name(one.gpu): one for one in among}.values())
        limit, count = Limit(self.job.cancelled, None), min(count, len(unique))
        with contextlib.closing(gpus.QueueEntry(self.job.locks, self.job.submitted_ns(), unique)) as entry:
            preferred = unique
            if count < len(unique):
                preferred = wait_limits.call_within(limit, lambda: gpus.unused_first(unique, self.facts))
            return self._await(lambda: entry.try_to_take(count, preferred), message, limit)

    def _lock(self, name: str, message: str | None, limit_s: float | None) -> int:
        path = os.path.join(self.job.locks, name)
        return self._await(lambda: disk.try_lock(path), message, Limit(self.job.cancelled, limit_s))

    def _await(self, attempt: Callable[[], _Held | None], message: str | None, limit: Limit) -> _Held:
        held = attempt()
        if held is None and message:
            self.job.say(message)
        while held is None:
            time.sleep(0.05)
            limit.check()
            held = attempt()
        return held


_REUSED: Message = {"exit_code": 0, "reused": True}


def _with_own_tool(step: Step, python: str) -> Step:
    """Only the target can choose, since the job itself may make the Python environment."""
    tool, home = step["replaceable"], os.path.dirname(python)
    own = os.path.join(home, os.path.basename(tool))
    if not (os.access(own, os.X_OK) and os.path.exists(os.path.join(home, os.pardir, "pyvenv.cfg"))):
        return step
    return {**step, "argv": [own if word == tool else word for word in step["argv"]]}


def _stopped(reason: str, limit_s: float | None) -> Message:
    """The outcome of a stage that was stopped while it had no process."""
    return {"exit_code": None, "stopped": reason, "timeout_s": limit_s, "tail": ""}


def _succeeded(outcome: Message) -> bool:
    return outcome["exit_code"] == 0 and not outcome.get("stopped")
