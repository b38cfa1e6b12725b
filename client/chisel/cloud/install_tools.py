"""Installs on a droplet what a run needs and the image lacks. Users' own hosts are never changed."""

import os

from chisel.errors import TargetError
from chisel.model.codec import Json
from chisel.model.job import JobLimits
from chisel.remote.link.session import Remote
from chisel_agent.protocol import HEARTBEAT_S, INSTALL_PREFIX, JobSpec

_LIMIT_S = 1800


def install(remote: Remote, needs: list[str], for_job: str, limits: JobLimits) -> None:
    """Installs in a job of its own, so that this outlives a dropped connection and counts as activity."""
    facts, job_id = remote.facts or remote.probe(), f"{INSTALL_PREFIX}{for_job}-{os.urandom(4).hex()}"
    program = [facts["agent_python"], "-I", "-S", f"{facts['agent']}/chisel_agent/steps/install.py", *needs]
    spec: JobSpec = {
        "id": job_id,
        "cwd": ".",
        "steps": [{"name": "apt", "kind": "install", "argv": program, "stream": "build", "timeout_s": _LIMIT_S}],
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
    remote.progress.note(f"Installing {', '.join(needs)} on {remote.target.name} (once)")
    try:
        result = remote.persist(lambda: _run(remote, spec))
    except KeyboardInterrupt:
        remote.disconnect()  # apt goes on, since stopping it would break the next install
        raise
    remote.tell("ack", job=job_id)
    step: Json = next(iter(result.get("steps", [])), {})
    if step.get("exit_code") != 0 or step.get("stopped"):
        said = (step.get("tail", "").strip().splitlines() or [result.get("lost") or "it was stopped"])[-1]
        hint = "Run the command again, or install it yourself with `setup` in chisel.yaml."
        raise TargetError(f"Installing {', '.join(needs)} on {remote.target.name} failed: {said[:300]}", hint)
    remote.probe(refresh=True)


def _run(remote: Remote, spec: JobSpec) -> Json:
    result: Json = {}
    message: Json = {"type": "facts"}
    while message["type"] not in ("done", "closed"):
        if message["type"] == "facts":
            stamp = (remote.facts or {})["stamp"]
            files = {"workspace": "install", "base": "", "manifest": "", "changes": {}}
            remote.send("submit", b"", job=spec, search=remote.search, stamp=stamp, follow=True, **files)
        message = remote.receive(9 * HEARTBEAT_S)[0]
        result = message.get("result", result)
    return result
