"""The agent's side of the exchange with the watchdog, on a droplet that chisel made. Other machines have none."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import time
from typing import TYPE_CHECKING

from chisel_agent import tool_paths
from chisel_agent.jobs import Job
from chisel_agent.protocol import INSTALL_PREFIX, JobSpec, Message

if TYPE_CHECKING:
    from chisel_agent.watchdog import State


def here(root: str) -> Droplet | None:
    if not os.access(os.environ.get("CHISEL_SYSROOT", "") + "/var/lib/chisel/settings", os.R_OK):
        return None
    from chisel_agent.watchdog import State

    return Droplet(State(), root)


class Droplet:
    def __init__(self, state: State, root: str) -> None:
        self._state, self._root = state, root

    def obey(self, order: Message) -> Message:
        """Carries out each part that the client's message has, and returns the droplet's status."""
        state = self._state
        with state.gate():
            if "token" in order:
                state.write("token", order["token"])
            if "deadline" in order:
                state.extend(order["deadline"])
            if "idle_s" in order:
                state.write("idle-limit", order["idle_s"])
            if order.get("keep"):
                for name in ("drain", "refusing", *("cap-" + job for job in state.names("cap-"))):
                    state.remove(name)
            for job in order.get("leave", ()):
                self.release(job)
            if order.get("down"):
                state.write("drain")
            if order.get("refuse_jobs"):
                state.write("refusing")  # `down` is saving what there is; the watchdog must not hurry it
            if order.get("close") and not state.closed() and (reason := self._due()):
                state.write("closed-" + reason)
            if order.get("enter") and not state.closed():
                self._enter(order)
            status = self._status()
        return {**status, "cloud_init": _cloud_init()} if order.get("booting") else status

    def _due(self) -> str | None:
        from chisel_agent.watchdog import logins

        state = self._state
        if not self._is_watched() and logins():
            state.stamp("shell")  # nobody has seen whether it is in use
            state.stamp("active")
        return state.due()

    def _enter(self, order: Message) -> None:
        state, job_id = self._state, order.get("job")
        if job_id and state.ending() == "deadline" and state.is_drained(set()):
            state.write("closed-deadline")  # of no use to this run or any other
            return
        if not state.names("contacted"):
            state.write("contacted")
        state.stamp("active")
        if job_id:
            # This run takes over the bill from capped runs that are done.
            for done in state.names("cap-") - state.names("waiting-") - state.names("upload-"):
                state.remove("cap-" + done)
            self.transferring("upload", job_id)
            if order.get("cap_in_s") is not None:
                state.write("cap-" + job_id, state.now() + order["cap_in_s"])

    def _is_watched(self) -> bool:
        return bool(self._state.age_s("heartbeat") < 60 + 3 * self._state.settings["poll_s"])

    def _status(self) -> Message:
        state = self._state
        busy, caps = state.is_busy(), [state.read("cap-" + job) for job in state.names("cap-")]
        return {
            "watchdog": self._is_watched(),
            **(state.read("report") or {"token": "missing", "fingerprint": None}),
            "now": state.now(),
            "deadline": state.deadline(),
            "jobs_stop_at": state.deadline() - state.settings["margin_s"],
            "credit": state.read("credit"),
            "closed": state.closed(),
            "busy": busy,
            "idle_s": 0.0 if busy else state.idle_s(),
            "idle_limit_s": state.idle_limit_s(),
            "down": bool(state.names("drain") or state.names("refusing")),
            "cap_at": min(filter(None, caps), default=None),
            "waiting": {job: not self._is_running(job) for job in state.names("waiting-")},
        }

    def _is_running(self, job_id: str) -> bool:
        job = Job(self._root, job_id)
        return job.alive() and not os.path.exists(job.path("result.json"))

    def transferring(self, direction: str, job_id: str) -> None:
        """Called as data moves, so that a transfer whose client fell asleep stops counting."""
        self._state.stamp("active")
        self._state.stamp(f"{direction}-{_run_of(job_id)}")

    def downloading(self, job_id: str, position: int) -> None:
        """A download that keeps failing at the same place does not count as activity."""
        if position > (self._state.read("downloaded-" + job_id) or 0):
            self._state.write("downloaded-" + job_id, position, lasting=False)
            self.transferring("download", job_id)

    def admit(self, spec: JobSpec) -> int | None:
        """A descriptor for the supervisor to hold, or None once the end has begun."""
        state = self._state
        with state.gate():
            if state.closed() or state.ending() or state.names("refusing"):
                return None
            busy = state.occupy()
            if not spec["id"].startswith(INSTALL_PREFIX):  # which has no results to wait for
                state.write("waiting-" + spec["id"])
                state.remove("upload-" + spec["id"])
            return busy

    def release(self, job_id: str) -> None:
        """The client has this job's results, or never started it."""
        for prefix in ("waiting-", "upload-", "download-", "downloaded-"):
            self._state.remove(prefix + job_id)

    def stop_in_time(self, job: Job, stop_at: float | None) -> None:
        """Runs beside the supervisor. The deadline is read anew each time, since it can be extended."""
        is_warned = bool((self._state.read("credit") or {}).get("warning"))  # the client has said that one
        while job.stop_reason is None:
            if not is_warned and (warning := (self._state.read("credit") or {}).get("warning")):
                is_warned = True
                with contextlib.suppress(OSError):  # a full disk must not keep the job from being stopped
                    job.say(warning)
            self._state.stamp("active")
            self._expect_run_after(job.id)
            if ending := self._state.ending():
                job.stop_reason = ending
            elif stop_at is not None and self._state.now() >= stop_at:
                job.stop_reason = "cost"
            time.sleep(min(1.0, self._state.settings["poll_s"]))

    def job_ended(self, job_id: str) -> float:
        self._state.stamp("active")
        self._expect_run_after(job_id)
        return self._state.now()

    def _expect_run_after(self, job_id: str) -> None:
        """A job that installs tools counts as the upload of the run that needs them, until that run has left."""
        if job_id.startswith(INSTALL_PREFIX) and _run_of(job_id) in self._state.names("upload-"):
            self.transferring("upload", job_id)


def _run_of(job_id: str) -> str:
    """A job that equips the droplet acts for its run, and so under that run's cost cap."""
    return job_id[len(INSTALL_PREFIX) :].rpartition("-")[0] if job_id.startswith(INSTALL_PREFIX) else job_id


def _cloud_init() -> str:
    """done, running or failed. Exit code 2 means that it finished despite errors."""
    program = tool_paths.which("cloud-init", os.environ.get("PATH", os.defpath).split(os.pathsep))
    if program is None:
        return "done"
    try:
        asked = subprocess.run([program, "status"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return "running"
    if re.search(rb"status: (degraded )?(running|not run|not started)", asked.stdout):
        return "running"
    return "done" if asked.returncode in (0, 2) and b"status: error" not in asked.stdout else "failed"
