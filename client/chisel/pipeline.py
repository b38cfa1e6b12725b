"""The way a run takes: request, target, link, sync, steps, artifacts, readers, store."""

import contextlib
import functools
import os
import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from chisel import project, targets
from chisel.errors import ChiselError, LinkDropped, TargetError, UsageError
from chisel.job import outcome, plan, work
from chisel.job.collect import Collector, sole_collector
from chisel.job.submit import Submission
from chisel.job.ticket import Ticket
from chisel.link.remote import Remote
from chisel.machine import Machine
from chisel.progress import Progress
from chisel.records import Failure, Interrupted, Json, Request, Run
from chisel.store import runs, sources
from chisel.sync.selection import existing
from chisel.toolchain.program import RUNNABLE_SUFFIXES
from chisel_agent.protocol import Message


def execute(typed: Request, progress: Progress, home: project.Project | None = None) -> Run:
    home = home or project.find(Path(typed.cwd))
    request = _complete(typed, home)
    with _remote(request, progress) as remote:
        if remote.facts:
            remote.connect()  # a host we know: let the connection open while we look at the files
        prepared = work.prepare(request, home)
        submission = Submission(prepared, remote, job_id=f"{time.strftime('%Y%m%d')}-{os.urandom(8).hex()}")
        run = runs.create(
            home.results_root(Path(request.cwd), request.output_dir), "profile" if request.profile else "run"
        )
        run.request = replace(typed, host=remote.lease.name, detach=False).to_json()
        run.host, run.command, run.inputs = remote.lease.name, prepared.program.describe(), list(request.files)
        with sole_collector(run, progress):
            _record_plan(run, submission, progress)
            return _supervise(run, remote, lambda: _start(run, submission, remote))


def dry_run(typed: Request) -> Json:
    """What a run would send and start, from what is remembered of the target. It contacts nothing."""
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
    if run.job is None:
        return run
    ticket = Ticket.from_json(run.job)
    with Remote(ticket.lease(), progress) as remote:
        if cancel:
            _cancel(remote, ticket)
        with sole_collector(run, progress):
            run = runs.load(run.directory)  # another chisel may have collected it meanwhile
            if run.job is None:
                return run
            run.status, run.error = "running", None
            return _supervise(run, remote, lambda: _follow(run, remote))


def analyze(paths: list[Path], root: Path, *, demo_note: str | None = None) -> Run:
    from chisel import readers

    profile = readers.read_all(paths)
    run = runs.create(root, "demo" if demo_note else "analyze")
    run.warnings = [demo_note] if demo_note else []
    outcome.adopt(run, profile)
    run.status, run.inputs = "ok", list(map(str, paths))
    runs.save(run)
    return run


def _complete(request: Request, home: project.Project) -> Request:
    cwd = Path(request.cwd)
    first = request.command if isinstance(request.command, str) else "".join((request.command or ())[:1])
    if not request.files and first.endswith(RUNNABLE_SUFFIXES) and os.path.isfile(cwd / first):
        request = replace(request, files=(first,))  # `chisel profile kernel.cu`
    for path in request.files:
        existing(cwd, path)
    return home.complete(request)


def _remote(request: Request, progress: Progress) -> Remote:
    lease = targets.choose(request.host)
    return Remote(lease, progress, request.python or lease.python)


def _record_plan(run: Run, submission: Submission, progress: Progress) -> None:
    """Saved before the job can exist, so that a killed client never leaves one that nobody knows of."""
    warnings = submission.work.warnings() + submission.plan.warnings
    for warning in warnings:
        if warning not in run.warnings:
            progress.warn(warning)
    run.warnings, run.gpu = warnings, submission.plan.machine.gpu
    run.job = Ticket.issue(submission.work, submission.plan).to_json()
    runs.save(run)


def _start(run: Run, submission: Submission, remote: Remote) -> None:
    @functools.cache
    def meanwhile() -> None:
        submission.work.snapshot.save_hashes()
        sources.keep(submission.work.selection, submission.changed, run.directory)

    try:
        remote.persist(lambda: submission.start(meanwhile))
    except ChiselError as error:
        if not isinstance(error, LinkDropped) or not (remote.was_reached or error.was_connected):
            run.job = None  # the agent refused, or was never reached
        raise
    run.sync = {
        "files": len(submission.work.snapshot.manifest),
        "sent_files": submission.sent_files,
        "sent_bytes": submission.sent_bytes,
    }
    _record_plan(run, submission, remote.progress)
    submission.remember()
    if not submission.work.request.detach:
        _follow(run, remote, already_asked=True)


def _follow(run: Run, remote: Remote, *, already_asked: bool = False) -> None:
    assert run.job is not None
    ticket = Ticket.from_json(run.job)
    collector = Collector(run, remote, ticket.local_paths())
    ways: list[Callable[[], Message]] = [collector.receive] if already_asked else []
    result = remote.persist(lambda: ways.pop()() if ways else collector.follow(ticket.id))
    outcome.conclude(run, ticket, ticket.machine(remote.lease), result, collector.place(result["artifacts"]))
    runs.save(run)
    # Only now may the target forget it. If this is lost, its copy merely stays.
    with contextlib.suppress(TargetError):
        remote.send("ack", job=ticket.id)


def _cancel(remote: Remote, ticket: Ticket) -> None:
    def ask() -> None:
        remote.send("cancel", job=ticket.id)
        remote.receive()

    remote.persist(ask)


def _supervise(run: Run, remote: Remote, action: Callable[[], None]) -> Run:
    """Whatever happens, run.json says so, and a job that may still exist stays attachable."""
    try:
        _record_errors(run, remote, action)
    except KeyboardInterrupt:
        with contextlib.suppress(KeyboardInterrupt):
            _record_errors(run, remote, lambda: _stop(run, remote))
        if run.job is not None:
            hint = f"`chisel cancel {run.run_id}` makes sure of it, and collects what it recorded."
            run.status, run.error = "cancelled", Failure("Interrupted before the target confirmed the stop.", hint)
            runs.save(run)
        raise Interrupted(run) from None
    return run


def _stop(run: Run, remote: Remote) -> None:
    remote.disconnect()
    saved = runs.load(run.directory)  # the interrupt may have come half-way through judging it
    vars(run).update(vars(saved))
    if run.job is not None:
        remote.progress.note("Stopping the run; press Ctrl-C again to stop waiting")
        _cancel(remote, Ticket.from_json(run.job))
        _follow(run, remote)


def _record_errors(run: Run, remote: Remote, action: Callable[[], None]) -> None:
    try:
        action()
    except (ChiselError, OSError) as error:
        remote.disconnect()
        if isinstance(error, OSError):
            error = UsageError(f"Cannot write to {run.directory}: {error.strerror}.", "Free some space there.")
        run.status, run.error = error.status, Failure(error.message, error.hint)
        if run.job is not None:
            again = f"Nothing is removed from the target: `chisel attach {run.run_id}` picks the run up again."
            run.status, run.error = "lost", Failure(error.message, f"{error.hint} {again}")
        with contextlib.suppress(OSError):
            runs.save(run)
