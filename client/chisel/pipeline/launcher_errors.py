"""Explains a job that its launcher refused, started without the workspace, or ended from outside."""

import re

from chisel.model import redact
from chisel.model.codec import Json
from chisel.model.job import JobHandle
from chisel.model.message import Message
from chisel.model.status import Failure


def verdict(result: Json, handle: JobHandle) -> tuple[str, Failure] | None:
    """None if the job's own steps tell what happened."""
    if result.get("cancelled"):
        return None
    return next(filter(None, (_of_one(one, handle) for one in result.get("allocations", ()))), None)


def _of_one(allocation: Json, handle: JobHandle) -> tuple[str, Failure] | None:
    said, state, settings = "\n".join(allocation["said"]), allocation["state"], f"[hosts.{handle.host}]"
    kept = "What was recorded until then is kept."
    if "DUE TO TIME LIMIT" in said:
        hint = f"Raise time under [hosts.{handle.host}.slurm], or make the run do less. {kept}"
        return "timed_out", Failure("Slurm ended the job at its time limit.", hint)
    if ended := re.search(
        r"CANCELLED AT \S+ ?(DUE TO [^*,]*)?|Job allocation \d+ has been revoked|has been cancelled", said
    ):
        why = f" ({ended[1].strip().lower()})" if ended[1] else ""
        return "lost", Failure(
            f"Slurm cancelled the job{why}.", f"chisel never requeues; `chisel rerun` starts again. {kept}"
        )
    if state == "blind":
        hint = f"Set remote_dir under {settings} to a folder that every node shares; a container must mount {{root}}."
        return "target_failed", Failure(f"Where the launcher runs jobs, {handle.facts['root']} is out of sight.", hint)
    if state == "no_python":
        return "target_failed", Failure(
            "Where the launcher runs jobs, there is no Python 3.8 or later.", "Install one there."
        )
    errors = [line for line in allocation["said"] if re.search("(?i)error", line)] or allocation["said"][-1:]
    evidence = redact.clipped(" ".join(errors[:2]), 400)
    if state == "refused":
        hint = (
            f"Check the launcher's settings under {settings}. It must pass on standard input, as `docker run -i` does."
        )
        return "target_failed", Failure(Message("The launcher did not start the job.", quote=evidence), hint)
    if state == "started":
        message = Message(f"The launcher ended before the job did, on {allocation['node']}.", quote=evidence)
        return "lost", Failure(message, f"It may have run out of memory, or lost its node. {kept}")
    return None
