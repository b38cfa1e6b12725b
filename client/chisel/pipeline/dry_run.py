"""Describes what a run would send and start, from what is cached about the target. It contacts no machine."""

import itertools
import shlex
from pathlib import Path

from chisel import pipeline, project
from chisel.model.codec import Json
from chisel.model.host import Machine
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.pipeline import choose_target, plan, prepare
from chisel.profilers.launch import without_wrappers
from chisel.remote.link.session import Remote
from chisel_agent.protocol import Step


def describe(typed: Request, progress: Progress | None = None) -> Json:
    home = project.find(Path(typed.cwd))
    request = pipeline.complete(typed, home)
    target, prepared = choose_target.choose(request.host, request.gpu_type), prepare.prepare(request, home, progress)
    price, warnings = None, prepared.warnings()
    if isinstance(target, choose_target.Cloud):
        from chisel.pipeline.cloud_acquire import CloudRun

        machine, price = CloudRun(target, prepared, "JOB", Progress()).quote(warnings)
    else:
        facts = Remote(target, Progress(), request.python or target.python).facts
        machine = Machine(target, facts, may_change=True) if facts else Machine.unseen(target)
    planned = plan.make(prepared, machine, "JOB")
    steps = [step for step in planned.spec["steps"] if not step.get("after_clash")]
    entries = sorted(prepared.selection.entries.items())
    return {
        "status": "ok",
        "dry_run": True,
        "host": machine.target.name,
        "gpu": {"name": machine.gpu.name},
        "rented": isinstance(target, choose_target.Cloud),
        "price_per_hour_usd": price,
        "files": [{"path": path, "local": local, "size_bytes": info.st_size} for path, (local, info) in entries],
        "left_out": sorted(prepared.selection.left_out),
        "commands": [shlex.join(step["argv"]) for step in steps],
        "steps": [_readable(step) for step in steps if step["kind"] != "export"],
        "warnings": warnings + planned.warnings,
    }


def _readable(step: Step) -> str:
    """The steps that are chisel's own scripts are described, and not shown."""
    if step["kind"] == "counters":
        return f"# then the program again under {step['name']}, for the counters of its longest kernels"
    argv = without_wrappers(step["argv"])
    if step["kind"] == "environment" or "stdin" in step:
        return f"# {step.get('label', 'checking and timing the candidate')}"
    if step["kind"] in ("setup", "init") or step["name"] == "build":
        return argv[-1]
    if script := next((word for word in argv if "/chisel_agent/steps/" in word), None):
        started = itertools.dropwhile(lambda word: word.replace(".", "").isdigit(), argv[argv.index(script) + 1 :])
        return f"{shlex.join(started)}  # {step.get('label', step['name'])}"
    return shlex.join(argv)
