"""Installs on a droplet what a run needs and the image lacks. Users' own hosts are never changed."""

import os

from chisel.errors import TargetError
from chisel.model.codec import Json
from chisel.model.job import JobLimits
from chisel.remote.link.session import Remote
from chisel_agent.protocol import HEARTBEAT_S, INSTALL_PREFIX, JobSpec

_LIMIT_S = 1800


class InstallFailed(TargetError):
    pass


def job_id_for(run_job_id: str) -> str:
    """The watchdog counts a job with such an id as a part of that run's upload."""
    return f"{INSTALL_PREFIX}{run_job_id}-{os.urandom(4).hex()}"


class Install:
    """Starts apt in a job of its own, which outlives a dropped connection and counts as activity."""

    def __init__(self, remote: Remote, needs: list[str], for_job: str, limits: JobLimits) -> None:
        self._remote, self._names, self._job_id = remote, ", ".join(needs), job_id_for(for_job)
        facts = remote.facts or remote.probe()
        program = [facts["agent_python"], "-I", "-S", f"{facts['agent']}/chisel_agent/steps/install.py", *needs]
        spec: JobSpec = {
            "id": self._job_id,
            "cwd": ".",
            "steps": [{"name": "apt", "kind": "install", "argv": program, "stream": "progress", "timeout_s": _LIMIT_S}],
            "parts": [],
            "nodes": [],
            "launcher": [],
            "is_scheduled": False,
            "gpus": None,
            "search": {},
            "env": {},
            "path": [],
            "python": None,
            "pin_python": False,
            "pull": [],
            "build_flags": None,
            "stop_at": limits.stop_at,
        }
        remote.progress.note(f"Installing {self._names} on {remote.target.name} (once)")
        self._has_started = remote.persist(lambda: self._submit(spec))

    def _submit(self, spec: JobSpec) -> bool:
        remote, kind = self._remote, "facts"
        while kind == "facts":
            files = {"workspace": "install", "base": "", "manifest": "", "changes": {}}
            stamp = (remote.facts or {})["stamp"]
            remote.send("submit", b"", job=spec, search=remote.search, stamp=stamp, follow=False, **files)
            kind = remote.receive(9 * HEARTBEAT_S)[0]["type"]
        return kind == "started"

    def wait(self) -> None:
        remote = self._remote
        result = follow(remote, self._job_id) if self._has_started else {}
        step: Json = next(iter(result.get("steps", [])), {})
        if step.get("exit_code") != 0 or step.get("stopped"):
            said = (step.get("tail", "").strip().splitlines() or [result.get("lost") or "it was stopped"])[-1]
            hint = "Run the command again, or install it yourself with `setup` in chisel.yaml."
            raise InstallFailed(f"Installing {self._names} on {remote.target.name} failed: {said[:300]}", hint)
        remote.probe(refresh=True)


def follow(remote: Remote, job_id: str) -> Json:
    """Waits for a job that has no results to download, and shows its progress."""

    def conversation() -> Json:
        result: Json = {}
        remote.send("follow", job=job_id, offsets={}, have={})
        while True:
            message, body = remote.receive(9 * HEARTBEAT_S)
            result.update(message.get("result", {}))
            if message["type"] == "output" and message["stream"] == "progress":
                for line in body.decode(errors="replace").splitlines():
                    remote.progress.note(line)
            elif message["type"] in ("done", "closed"):
                return result

    try:
        result = remote.persist(conversation)
    except KeyboardInterrupt:
        remote.disconnect()  # apt goes on, since stopping it would break the next install
        raise
    remote.tell("ack", job=job_id)
    return result
