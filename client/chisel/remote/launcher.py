"""Builds the command prefix that puts a job into a Slurm allocation or a container."""

import re

from chisel.errors import UsageError
from chisel.model.target import Target

_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}")


def check(target: Target) -> None:
    slurm, where = target.slurm or {}, f"[hosts.{target.name}"
    if "time" in slurm and not _TIME.fullmatch(str(slurm["time"])):
        raise UsageError(
            f"time in {where}.slurm] is {slurm['time']!r}.", 'Give minutes, or Slurm\'s form, as "2:30:00".'
        )
    if not re.fullmatch(r"([\w.-]+:)?\d+", str(slurm.get("gpus", 1))):
        raise UsageError(
            f"gpus in {where}.slurm] is {slurm['gpus']!r}.", 'Give a count, or a type and one, as "h100:2".'
        )
    if target.spread < 1:
        raise UsageError(f"spread in {where}] is {target.spread}.", "Give 1 or more.")


def words(target: Target, gpus: int | None, nodes: int = 1) -> list[str]:
    """The agent fills in {root} and {name}. srun, unlike sbatch, never requeues and stores no variables."""
    if target.slurm is None:
        return list(target.launcher)
    kind, colon, count = str(target.slurm.get("gpus", 1)).rpartition(":")
    count = str(gpus or count)
    flags = ["--job-name={name}", f"--nodes={nodes}", f"--ntasks={nodes}", "--chdir=/", "--export=ALL"]
    if nodes > 1:
        # Each node waits for the others however long they take, unless one is lost.
        flags += ["--ntasks-per-node=1", "--input=all", "--wait=0", "--kill-on-bad-exit=1"]
    if int(count):
        flags.append(f"--gres=gpu:{kind}{colon}{count}")
    flags += [f"--{name}={target.slurm[name]}" for name in ("partition", "account", "time") if name in target.slurm]
    return ["srun", *flags, *target.slurm.get("flags", ()), *target.launcher]
