"""Turns a prepared run and a machine's facts into the steps of a job. It does no input or output."""

import itertools
import re
from dataclasses import dataclass, replace

from chisel import disk, profilers
from chisel.errors import TargetError, UsageError
from chisel.model.host import Machine
from chisel.model.job import JobLimits
from chisel.pipeline import workload
from chisel.pipeline.build import compiler
from chisel.pipeline.prepare import PreparedRun
from chisel.profilers.launch import Launch
from chisel.remote import launcher
from chisel_agent.protocol import JobSpec, Step

_STARTS_RANKS = re.compile(r"\b(torchrun|torch\.distributed|accelerate|deepspeed|mpirun|mpiexec|horovodrun)\b")
# --timeout is chosen to suit the program, which may take seconds where installing PyTorch takes minutes.
_SHORTEST_OWN_LIMIT_S = 600.0


@dataclass(frozen=True)
class Plan:
    machine: Machine
    spec: JobSpec
    profilers: dict[str, str]
    warnings: list[str]


def make(prepared: PreparedRun, machine: Machine, job_id: str, limits: JobLimits | None = None) -> Plan:
    request, compiled = prepared.request, prepared.program.compiled
    _check_vendor(prepared, machine)
    program = prepared.program
    if request.spans_nodes:
        from chisel.pipeline import nodes

        nodes.check(request, program, machine)
        program = nodes.under_torchrun(request, program, machine)
    python, steps = _python(prepared, machine)
    steps += _project_steps(prepared, machine)
    build_flags = None
    if request.build:
        steps.append(compiler.build_step(request, machine, at_root=request.build == prepared.project.script("build")))
        build_flags = disk.key_of(steps[-1]["env"])
    if compiled:
        steps.append(compiler.compile_step(compiled, prepared.snapshot.manifest, machine, request))
    sudo, argv = request.sudo or machine.target.sudo, program.argv(machine.shell)
    launch = Launch(machine, job_id, argv, request.timeout_s, sudo, frozenset(request.env), request.focus)
    planned = workload.of_kind(request.kind).steps(prepared, launch)
    parts = [[*steps, shard] for shard in planned.shards]
    inits = [step for step in steps if step["kind"] == "init"]
    others = [replace(launch, node=node, warnings=[]) for node in range(1, request.nodes or 1)]
    other_nodes = [[*inits, *workload.of_kind(request.kind).steps(prepared, one).steps] for one in others]
    steps += planned.steps
    limits = limits or JobLimits()
    for step in itertools.chain(steps, *other_nodes):
        step["timeout_s"] = _limit_s(step, request.timeout_s, limits.step_limit_s)
    spec: JobSpec = {
        "id": job_id,
        "cwd": prepared.selection.cwd,
        "steps": steps,
        "parts": parts,
        "nodes": other_nodes,
        "launcher": launcher.words(machine.target, request.gpus, request.nodes or 1),
        "is_scheduled": machine.target.slurm is not None,
        "gpus": _gpus(prepared, machine),
        "search": machine.target.search(request.python or machine.target.python),
        "env": request.env,
        "path": list(machine.target.path),
        "python": python,
        "pin_python": bool(request.python) or steps[0]["kind"] == "environment",
        "pull": list(request.pull),
        "build_flags": build_flags,
        "stop_at": limits.stop_at,
    }
    return Plan(machine, spec, planned.profilers, launch.warnings)


def _limit_s(step: Step, timeout_s: float | None, droplet_limit_s: float | None) -> float | None:
    """The user's own scripts get --timeout as it is. The steps that chisel adds get at least ten minutes."""
    own_s = step.get("timeout_s")
    if timeout_s and step["kind"] in ("setup", "init"):
        return timeout_s
    if timeout_s and step["kind"] == "export":
        return max(timeout_s, _SHORTEST_OWN_LIMIT_S)
    if own_s:
        return own_s
    if droplet_limit_s:
        return max(droplet_limit_s, timeout_s or 0)
    if timeout_s and step["kind"] in ("environment", "build"):
        return max(timeout_s, _SHORTEST_OWN_LIMIT_S)
    return None


def _gpus(prepared: PreparedRun, machine: Machine) -> int | None:
    """How many the job takes of those that it can see; None for all."""
    request, present = prepared.request, len(machine.facts["gpus"])
    if request.gpus and 0 < present < request.gpus and machine.target.slurm is None:
        raise UsageError(f"--gpus {request.gpus} cannot be met: {machine.target.name} has {present}.", "Ask for fewer.")
    if request.gpus is not None:
        return request.gpus or None
    chooses = any(name.endswith("_VISIBLE_DEVICES") for name in request.env)
    return None if chooses or _STARTS_RANKS.search(prepared.program.describe()) else 1


def _check_vendor(prepared: PreparedRun, machine: Machine) -> None:
    compiled, vendor = prepared.program.compiled, machine.gpu.vendor
    if compiled and vendor and compiled.vendor != vendor:
        source = f"{compiled.paths[0]} is for {profilers.VENDOR_NAMES[compiled.vendor]} GPUs"
        raise UsageError(
            f"{source}, and {machine.target.name} has {machine.gpu.name}.", "Choose another --host or --gpu-type."
        )


def _python(prepared: PreparedRun, machine: Machine) -> tuple[str | None, list[Step]]:
    pythons, chosen = machine.facts["pythons"], prepared.request.python or machine.target.python
    if chosen and not pythons:
        if not (machine.may_change or machine.facts.get("is_unseen")):
            hint = "Give a path on the target, or leave it out and chisel finds one with torch."
            raise TargetError(f"{machine.target.name} has no working Python 3.8 or later at {chosen}.", hint)
        if not (prepared.needs and prepared.needs.lines):
            return (chosen if "/" in chosen else None), []
    if prepared.needs is None:
        best = max(pythons, key=lambda python: python["torch_vendor"] is not None, default=None)
        return best and best["path"], []
    from chisel.pipeline.build import python

    environment = python.plan(prepared.needs, prepared.program.imported, prepared.snapshot.manifest, machine)
    return environment.python, [environment.step] if environment.step else []


def _project_steps(prepared: PreparedRun, machine: Machine) -> list[Step]:
    steps: list[Step] = []
    if setup := prepared.project.script("setup"):
        step: Step = {"name": "setup", "kind": "setup", "label": "Running setup (once)", "stream": "build"}
        marker = machine.folder("workspaces", prepared.project.workspace, f"setup-{disk.key_of(setup)}")
        steps.append({**step, "argv": [machine.shell, "-ec", setup], "at_root": True, "once": marker})
    if init := prepared.project.script("init"):
        steps.append(
            {"name": "init", "kind": "init", "argv": [machine.shell, init], "stream": "build", "at_root": True}
        )
    return steps
