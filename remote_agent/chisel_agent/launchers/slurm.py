"""Describes a job's state in Slurm's queue."""

from __future__ import annotations

import subprocess

from chisel_agent import tool_paths

_TOO_LARGE = "it asks for more than the partition has or allows, so it may never start"
_REASONS = {
    "Resources": "waiting for a free GPU",
    "Priority": "behind other jobs",
    "PartitionNodeLimit": _TOO_LARGE,
    "PartitionConfig": _TOO_LARGE,
}


def queue_state(name: str, path: str) -> str | None:
    """Of a job that is waiting; None if it is not, or if squeue does not answer."""
    argv = [
        tool_paths.resolve("squeue", path),
        "--noheader",
        f"--name={name}",
        "--states=PD,CF",
        "--format=%i|%P|%S|%r",
    ]
    try:
        said = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=20).stdout
        number, partition, start, reason = said.decode(errors="replace").splitlines()[0].split("|", 3)
    except (OSError, subprocess.TimeoutExpired, IndexError, ValueError):
        return None
    why = "" if reason == "None" else f": {_REASONS.get(reason, reason)}"
    expected = f". Slurm expects it to start at {start[:16].replace('T', ' ')}" if start[:1].isdigit() else ""
    return f"Queued as Slurm job {number} in {partition}{why}{expected}"
