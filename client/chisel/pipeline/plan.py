"""Turns prepared work and what a machine has into the steps of a job. No input or output."""

import re
from dataclasses import dataclass

from chisel import disk, profilers
from chisel.errors import TargetError, UsageError
from chisel.model.codec import Json
from chisel.model.host import Machine
from chisel.model.request import JobLimits, Request
from chisel.pipeline.build import compiler
from chisel.pipeline.prepare import PreparedRun
from chisel.profilers.flags import Flags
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


def make(work: PreparedRun, machine: Machine, job_id: str, terms: JobLimits | None = None) -> Plan:
    request, compiled = work.request, work.program.compiled
    _check_vendor(work, machine)
    python, steps = _python(work, machine)
    steps += _project_steps(work, machine)
    build_flags = None
    if request.build:
        steps.append(compiler.build_step(request, machine, at_root=request.build == work.project.script("build")))
        build_flags = disk.key_of(steps[-1]["env"])
    if compiled:
        steps.append(compiler.compile_step(compiled, work.snapshot.manifest, machine, request))
    sudo, argv, limit_s = request.sudo or machine.target.sudo, work.program.argv(machine.shell), request.timeout_s
    parts: list[list[Step]] = []
    if work.program.order:
        from chisel.benchmark import harness_spec

        parts = [[*steps, step] for step in _spread(work.program.order, request, machine, job_id)]
        steps.append(harness_spec.step(work.program.order, machine, machine.folder("jobs", job_id)))
        argv, limit_s = harness_spec.replay(work.program.order, machine)
    launch = Launch(machine, job_id, argv, limit_s, sudo, frozenset(request.env), request.focus)
    chosen = (
        profilers.choose(request.profilers, compiled.vendor if compiled else None, machine) if request.profile else {}
    )
    for name in profilers.in_order(chosen):
        steps += profilers.find(name).steps(Flags(name, chosen[name]), launch)
    if request.profile and not request.profilers:
        steps += profilers.counter_steps(chosen, launch)
    elif idle := _idle_options(request):
        launch.warnings.append(f"{' and '.join(idle)}: no effect beside a profiler's own flag.")
    if not (chosen or work.program.order):
        steps.append(launch.plain_step())
    if work.program.uses_python:
        from chisel.pipeline.warm import standby

        standby.offer(steps, work, launch, chosen)
    terms = terms or JobLimits()
    for step in steps:
        step["timeout_s"] = _limit_s(step, request.timeout_s, terms.step_limit_s)
    spec: JobSpec = {
        "id": job_id,
        "cwd": work.selection.cwd,
        "steps": steps,
        "parts": parts,
        "launcher": launcher.words(machine.target, request.gpus),
        "is_scheduled": machine.target.slurm is not None,
        "gpus": _gpus(work, machine),
        "search": machine.target.search(request.python or machine.target.python),
        "env": request.env,
        "path": list(machine.target.path),
        "python": python,
        "pin_python": bool(request.python) or steps[0]["kind"] == "environment",
        "pull": list(request.pull),
        "build_flags": build_flags,
        "stop_at": terms.stop_at,
    }
    return Plan(machine, spec, chosen, launch.warnings)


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


def _spread(whole: Json, request: Request, machine: Machine, job_id: str) -> list[Step]:
    """The harness's step for each part of a sweep, if it has several. They share a workspace, so none may build."""
    from chisel.benchmark import harness_spec
    from chisel.benchmark import shards as parts

    assert request.bench_request
    if request.profile or request.build or request.pull or request.bench_request.variant_of:
        return []
    orders = parts.split(whole, machine.target.spread)
    folders = (machine.folder("jobs", job_id, f"part{number}") for number in range(1, len(orders) + 1))
    return [harness_spec.step(own, machine, folder) for own, folder in zip(orders, folders, strict=True) if orders[1:]]


def _gpus(work: PreparedRun, machine: Machine) -> int | None:
    """How many the job takes of those that it can see; None for all."""
    request, present = work.request, len(machine.facts["gpus"])
    if request.gpus and 0 < present < request.gpus and machine.target.slurm is None:
        raise UsageError(f"--gpus {request.gpus} cannot be met: {machine.target.name} has {present}.", "Ask for fewer.")
    if request.gpus is not None:
        return request.gpus or None
    chooses = any(name.endswith("_VISIBLE_DEVICES") for name in request.env)
    return None if chooses or _STARTS_RANKS.search(work.program.describe()) else 1


def _idle_options(request: Request) -> list[str]:
    """Those that steer the automatic profile. The memory tracer follows two of them."""
    focus = request.focus
    given: dict[str, object] = {"--top": focus.top, "--budget": focus.budget_s}
    if "memory" not in request.profilers:
        given |= {"--kernel": focus.kernel, "--range": focus.range}
    return [option for option, value in given.items() if value is not None]


def _check_vendor(work: PreparedRun, machine: Machine) -> None:
    compiled, vendor = work.program.compiled, machine.gpu.vendor
    if compiled and vendor and compiled.vendor != vendor:
        source = f"{compiled.paths[0]} is for {profilers.VENDOR_NAMES[compiled.vendor]} GPUs"
        raise UsageError(f"{source}, and {machine.target.name} has {machine.gpu.name}.", "Choose another --host.")


def _python(work: PreparedRun, machine: Machine) -> tuple[str | None, list[Step]]:
    pythons, chosen = machine.facts["pythons"], work.request.python or machine.target.python
    if chosen and not pythons:
        if not (machine.may_change or machine.facts.get("is_unseen")):
            hint = "Give a path on the target, or leave it out and chisel finds one with torch."
            raise TargetError(f"{machine.target.name} has no working Python 3.8 or later at {chosen}.", hint)
        if not (work.needs and work.needs.lines):
            return (chosen if "/" in chosen else None), []
    if work.needs is None:
        best = max(pythons, key=lambda python: python["torch_vendor"] is not None, default=None)
        return best and best["path"], []
    from chisel.pipeline.build import python

    environment = python.plan(work.needs, work.program.imported, work.snapshot.manifest, machine)
    return environment.python, [environment.step] if environment.step else []


def _project_steps(work: PreparedRun, machine: Machine) -> list[Step]:
    steps: list[Step] = []
    if setup := work.project.script("setup"):
        step: Step = {"name": "setup", "kind": "setup", "label": "Running setup (once)", "stream": "build"}
        marker = machine.folder("workspaces", work.project.workspace, f"setup-{disk.key_of(setup)}")
        steps.append({**step, "argv": [machine.shell, "-ec", setup], "at_root": True, "once": marker})
    if init := work.project.script("init"):
        steps.append(
            {"name": "init", "kind": "init", "argv": [machine.shell, init], "stream": "build", "at_root": True}
        )
    return steps
