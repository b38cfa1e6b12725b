"""The way a run takes: request, target, link, sync, steps, artifacts, readers, store.

Stages are imported where they are first needed, so that the connection opens while they load.
"""

import os
import shlex
import time
from dataclasses import replace
from pathlib import Path

from chisel import project, targets
from chisel.link.remote import Remote
from chisel.machine import Machine
from chisel.progress import Progress
from chisel.records import RUNNABLE_SUFFIXES, Json, Request, Run


def execute(typed: Request, progress: Progress, home: project.Project | None = None) -> Run:
    home = home or project.find(Path(typed.cwd))
    request = _complete(typed, home)
    with _remote(request, progress) as remote:
        if remote.facts:
            remote.connect()
        from chisel.job import lifecycle, submit, work
        from chisel.store import runs

        prepared = work.prepare(request, home)
        submission = submit.Submission(prepared, remote, job_id=f"{time.strftime('%Y%m%d')}-{os.urandom(8).hex()}")
        run = runs.create(
            home.results_root(Path(request.cwd), request.output_dir), "profile" if request.profile else "run"
        )
        run.request = replace(typed, host=remote.lease.name, detach=False).to_json()
        run.request["directory"] = str(run.directory)  # shows `rerun` whether the project has moved since
        run.host, run.command, run.inputs = remote.lease.name, prepared.program.describe(), list(request.files)
        return lifecycle.Lifecycle(run, remote).start(submission)


def dry_run(typed: Request) -> Json:
    """What a run would send and start, from what is remembered of the target. It contacts nothing."""
    from chisel.job import plan, work

    home = project.find(Path(typed.cwd))
    request = _complete(typed, home)
    remote, prepared = _remote(request, Progress()), work.prepare(request, home)
    machine = Machine(remote.lease, remote.facts, may_change=True) if remote.facts else Machine.unseen(remote.lease)
    planned = plan.make(prepared, machine, "JOB")
    entries = sorted(prepared.selection.entries.items())
    return {
        "status": "ok",
        "dry_run": True,
        "host": remote.lease.name,
        "gpu": {"name": machine.gpu.name},
        "price_per_hour_usd": None,
        "files": [{"path": path, "local": local, "size_bytes": info.st_size} for path, (local, info) in entries],
        "left_out": sorted(prepared.selection.left_out),
        "commands": [shlex.join(step["argv"]) for step in planned.spec["steps"]],
        "warnings": prepared.warnings() + planned.warnings,
    }


def attach(run: Run, progress: Progress, *, cancel: bool = False) -> Run:
    """Follow a run that is not collected yet, from where its logs end."""
    from chisel.job.lifecycle import Lifecycle
    from chisel.job.ticket import Ticket

    if run.job is None:
        return run
    with Remote(Ticket.from_json(run.job).lease(), progress) as remote:
        return Lifecycle(run, remote).resume(cancel=cancel)


def analyze(paths: list[Path], root: Path, *, demo_note: str | None = None) -> Run:
    from chisel import readers
    from chisel.store import runs

    profile = readers.read_all(paths)
    run = runs.create(root, "demo" if demo_note else "analyze")
    run.warnings = [demo_note] if demo_note else []
    run.adopt(profile)
    run.status, run.inputs = "ok", list(map(str, paths))
    runs.save(run)
    return run


def _complete(request: Request, home: project.Project) -> Request:
    cwd = Path(request.cwd)
    command = request.command or ()
    for first in (command, *command.split()[:1]) if isinstance(command, str) else command[:1]:
        if not request.files and first.endswith(RUNNABLE_SUFFIXES) and os.path.isfile(cwd / first):
            request = replace(request, files=(first,))  # `chisel profile kernel.cu`
    for path in request.files:
        project.existing(cwd, path)
    return home.complete(request)


def _remote(request: Request, progress: Progress) -> Remote:
    lease = targets.choose(request.host)
    return Remote(lease, progress, request.python or lease.python)
