"""--nodes: one job on several nodes of a Slurm cluster, each traced on its own."""

import re
from dataclasses import replace
from pathlib import Path

from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.host import Machine
from chisel.model.request import Request
from chisel.model.timeline import Process
from chisel.pipeline.build.program import Program, words_of
from chisel.profilers.reading import Reading


def check(request: Request, program: Program, machine: Machine) -> None:
    if request.bench_request:
        raise UsageError("--nodes does not apply to verify or bench.", "Set `spread` for the host to use several GPUs.")
    if machine.target.slurm is None:
        hint = "Name a host that has a `slurm` table; docs/clusters.md shows one."
        raise UsageError(f"--nodes needs a Slurm cluster, and {machine.target.name} is not one.", hint)
    if "--standalone" in words_of(program.command):
        raise UsageError("torchrun's --standalone keeps a job on one node.", "Leave it out: chisel connects the nodes.")


def under_torchrun(request: Request, program: Program, machine: Machine) -> Program:
    """A script that is named without a command starts once for each GPU of each node."""
    if request.command or not program.uses_python:
        return program
    python, *script = words_of(program.command)
    gpus = request.gpus or int(str((machine.target.slurm or {}).get("gpus", 1)).rpartition(":")[2]) or 1
    return replace(program, command=(python, "-m", "torch.distributed.run", f"--nproc-per-node={gpus}", *script))


def name_hosts(readings: list[Reading], path: Path, artifacts: Path, allocations: list[Json]) -> None:
    """Gives what was read from this artifact the name of its node. The first node's lie in no folder of their own."""
    part = re.fullmatch(r"part(\d+)", path.relative_to(artifacts).parts[0])
    host = allocations[int(part[1]) if part else 0]["node"]
    for reading in readings:
        reading.origin |= {("node", host)}
        for track in reading.timeline.tracks if reading.timeline else ():
            assert reading.timeline
            reading.timeline.processes.setdefault(track.process, Process()).host = host
