"""The way a run takes: request, target, link, sync, steps, artifacts, readers, store.

Stages are imported where they are first needed, so that the connection opens while they load.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from chisel import project
from chisel.errors import TargetError, UsageError
from chisel.model.codec import Json
from chisel.model.progress import Progress
from chisel.model.request import RUNNABLE_SUFFIXES, Focus, Request
from chisel.model.status import Interrupted
from chisel.pipeline import choose_target
from chisel.remote import targets
from chisel.remote.link.session import Remote

if TYPE_CHECKING:
    from chisel.analysis.compare.runs import Comparison
    from chisel.cloud.account import Account
    from chisel.model.bench import BenchRequest
    from chisel.model.run import Run
    from chisel.pipeline.fetch_files import Fetched
    from chisel.pipeline.prepare import PreparedRun
    from chisel.pipeline.submit import Submission

_NOTHING = ("/bin/sh", "-c", ":")


def execute(
    typed: Request, progress: Progress, home: project.Project | None = None, *, batch: str | None = None
) -> Run:
    """`batch` is the same for each target of one command."""
    home = home or project.find(Path(typed.cwd))
    request = _complete(typed, home)
    target = choose_target.choose(request.host, request.gpu_type)
    job_id = f"{time.strftime('%Y%m%d')}-{os.urandom(8).hex()}"
    if isinstance(target, choose_target.Cloud):
        return _compared(_execute_rented(typed, request, home, target, job_id, progress, batch))
    with Remote(target, progress, request.python or target.python) as remote:
        if remote.facts:
            remote.connect(home.workspace)
        from chisel.pipeline import lifecycle, prepare

        submission = _submission(prepare.prepare(request, home, progress), remote, job_id)
        run = _new_run(replace(typed, host=target.name), submission.work, target.name, batch)
        if request.down or request.max_cost_usd:
            run.warnings.append(f"--down and --max-cost have no effect: {target.name} is not rented by chisel.")
        return _compared(lifecycle.Lifecycle(run, remote).start(submission))


def _submission(prepared: PreparedRun, remote: Remote, job_id: str) -> Submission:
    from chisel.pipeline.submit import Submission

    if remote.target.is_launched and prepared.request.command != _NOTHING:
        if not (remote.facts or remote.probe()).get("is_unseen"):
            with contextlib.suppress(TargetError):  # what is missing may have been installed since the last job
                return Submission(prepared, remote, job_id)
        look(remote)
    return Submission(prepared, remote, job_id)


def look(remote: Remote) -> Json:
    """A target's facts as they are now. Behind a launcher only a job can see them, so one is run that does nothing."""
    if remote.target.is_launched:
        import tempfile

        remote.progress.note(
            f"Starting a short job, to see the GPU and tools behind the launcher of {remote.target.name}"
        )
        with tempfile.TemporaryDirectory() as results:
            request = Request(os.path.dirname(results), command=_NOTHING, output_dir=results)
            request = replace(request, host=remote.target.name, python=remote.search["python"])
            try:
                run = execute(request, remote.progress, project.Project(Path(request.cwd)))
            except Interrupted:
                raise KeyboardInterrupt from None
        if run.error:
            raise TargetError(run.error.message, run.error.hint)
    return remote.probe(refresh=True)


def _execute_rented(
    typed: Request,
    request: Request,
    home: project.Project,
    cloud: choose_target.Cloud,
    job_id: str,
    progress: Progress,
    batch: str | None,
) -> Run:
    from chisel.pipeline import lifecycle, prepare, submit
    from chisel.pipeline.cloud_acquire import Rental

    rental = Rental(cloud, prepare.prepare(request, home, progress), job_id, progress)
    with rental.begin(home.results_root(Path(request.cwd), request.output_dir)) as session:
        submission = submit.Submission(rental.work, session.remote, job_id, rental.terms)
        # A rerun wants this kind of GPU, not this very droplet.
        run = _new_run(replace(typed, host=None, gpu_type=session.record.size), rental.work, session.record.name, batch)
        rental.open(run, session, submission.plan)
        job = lifecycle.Lifecycle(run, session.remote)
        return _settled(lambda: job.start(submission), job_id, session.remote, rental.account)


def _new_run(again: Request, prepared: PreparedRun, host: str, batch: str | None) -> Run:
    from chisel.store import runs

    request = prepared.request
    root = prepared.project.results_root(Path(request.cwd), request.output_dir)
    kind = "profile" if request.profile else "run"
    run = runs.create(root, ("bench" if request.bench_request.timed else "verify") if request.bench_request else kind)
    run.request = replace(again, detach=False).to_json()
    run.request["directory"] = str(run.directory)  # shows `rerun` whether the project has moved since
    if batch:
        run.request["batch"] = batch
    run.host, run.command, run.inputs = host, prepared.program.describe(), list(request.files)
    return run


def _settled(action: Callable[[], Run], job_id: str, remote: Remote, payer: Account | None = None) -> Run:
    from chisel.pipeline.cloud_release import settle

    try:
        run = action()
    except Interrupted as interrupted:
        if interrupted.run.job is None:  # after a second Ctrl-C the user waits for nothing more
            with contextlib.suppress(KeyboardInterrupt):
                settle(interrupted.run, job_id, remote, payer)
        raise
    settle(run, job_id, remote, payer)
    return run


def _compared(run: Run) -> Run:
    if run.kind == "profile" and run.status == "ok" and run.is_measured:
        from chisel.pipeline import baseline

        baseline.note_difference(run)
    return run


def memory_flags(tools: str | None, limits: dict[str, object]) -> dict[str, str]:
    """The entry for Request.profilers, from --memory's value and the options that bound it."""
    given = {name: value for name, value in limits.items() if value is not None}
    if tools is None and given:
        raise UsageError(f"--{min(given)} has no effect without --memory.", "Add --memory, or leave it out.")
    words = [f"--{name}={value}" for name, value in {"tools": tools, **given}.items()]
    return {} if tools is None else {"memory": shlex.join(words)}


def with_bench_request(request: Request, bench_request: BenchRequest) -> Request:
    """The request that verifies or times a candidate."""
    project.existing(Path(request.cwd), bench_request.candidate, "the path of the candidate")
    return as_bench_request(
        replace(request, files=tuple(dict.fromkeys((bench_request.candidate, *request.files)))), bench_request
    )


def as_bench_request(request: Request, bench_request: BenchRequest) -> Request:
    """The same, for a request that has its files."""
    from chisel.benchmark import harness_spec

    focus = Focus(range=harness_spec.RANGE if bench_request.explain else None)
    return replace(request, bench_request=bench_request, profile=bench_request.explain, focus=focus)


def check(typed: Request) -> Request:
    """The request with the project's defaults. It raises what would be wrong on any target."""
    return _complete(typed, project.find(Path(typed.cwd)))


def dry_run(typed: Request, progress: Progress | None = None) -> Json:
    """What a run would send and start, from what is remembered of the target. It contacts no machine."""
    from chisel.model.host import Machine
    from chisel.pipeline import plan, prepare

    home = project.find(Path(typed.cwd))
    request = _complete(typed, home)
    target, prepared = choose_target.choose(request.host, request.gpu_type), prepare.prepare(request, home, progress)
    price, warnings = None, prepared.warnings()
    if isinstance(target, choose_target.Cloud):
        from chisel.pipeline.cloud_acquire import Rental

        machine, price = Rental(target, prepared, "JOB", Progress()).quote(warnings)
    else:
        facts = Remote(target, Progress(), request.python or target.python).facts
        machine = Machine(target, facts, may_change=True) if facts else Machine.unseen(target)
    planned = plan.make(prepared, machine, "JOB")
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
        "commands": [shlex.join(step["argv"]) for step in planned.spec["steps"]],
        "warnings": warnings + planned.warnings,
    }


def attach(run: Run, progress: Progress, *, cancel: bool = False, patient: bool = True) -> Run:
    """Follow a run that is not collected yet, from where its logs end."""
    from chisel.pipeline.job_handle import JobHandle
    from chisel.pipeline.lifecycle import Lifecycle

    if run.job is None:
        return run
    handle = JobHandle.from_json(run.job)
    if run.droplet is None:
        with Remote(handle.target(), progress) as remote:
            return _compared(Lifecycle(run, remote).resume(cancel=cancel))
    from chisel.pipeline import cloud_release

    if (target := cloud_release.way_back(run)) is None:
        return run
    with Remote(target, progress, patient=patient) as remote:
        return _compared(_settled(lambda: Lifecycle(run, remote).resume(cancel=cancel), handle.id, remote))


def fetch(run: Run, patterns: list[str], progress: Progress) -> Fetched:
    from chisel.pipeline import fetch_files as fetch

    return fetch.fetch(up_to_date(run), patterns, progress)


def up_to_date(run: Run) -> Run:
    """A stored run, marked as lost if the droplet that held its results is known to be gone."""
    if run.job is not None and run.droplet is not None:
        from chisel.pipeline import cloud_release

        if (record := cloud_release.record_of(run)) and record.ended_at is not None:
            cloud_release.lose(run, record)
    return run


def report_paths(typed: Sequence[str]) -> list[Path]:
    """As a path, an empty name would be the working directory."""
    if not (typed and all(typed)):
        raise UsageError("A report's name is empty or missing.", "Give the path of a report, or of a folder of them.")
    return list(map(Path, typed))


def analyze(paths: list[Path], root: Path, *, demo_note: str | None = None, memory: str | None = None) -> Run:
    from chisel.pipeline import diagnose
    from chisel.profilers import read as readers
    from chisel.report import run_files
    from chisel.store import runs

    profile = readers.read_all(paths)
    if memory is not None:
        from chisel.analysis.memory import choose

        choose(profile.recording, memory)
    run = runs.create(root, "demo" if demo_note else "analyze")
    run.warnings = [demo_note] if demo_note else []
    run.adopt(profile)
    diagnose.of_reports(run, paths)
    run.status, run.inputs = "ok", list(map(str, paths))
    run_files.save(run)
    return run


def diff(root: Path, before: Run | str | None, after: Run | str | None, limit_pct: float | None = None) -> Comparison:
    """Each side is a run, a reference to one, or a report's path, which is analysed first."""
    from chisel.analysis.compare import regression_gate
    from chisel.analysis.compare.runs import compare
    from chisel.pipeline import baseline
    from chisel.store import sources

    regression_gate.check_limit(limit_pct)
    # Both are looked up before either report is stored, which would change what `latest` means.
    found = baseline.choose(root, before, after)
    first, second = (analyze([side], root) if isinstance(side, Path) else side for side in found)
    baseline.check_measured(first, second)
    comparison = replace(compare(first, second), source_diff=sources.difference(first, second))
    return comparison if limit_pct is None else regression_gate.hold(comparison, limit_pct)


def _complete(request: Request, home: project.Project) -> Request:
    cwd = Path(request.cwd)
    command = request.command or ()
    for first in (command, *command.split()[:1]) if isinstance(command, str) else command[:1]:
        if not request.files and first.endswith(RUNNABLE_SUFFIXES) and os.path.isfile(cwd / first):
            request = replace(request, files=(first,))  # `chisel profile kernel.cu`
    for path in request.files:
        project.existing(cwd, path)
    request = home.complete(request)
    if request.bench_request and request.bench_request.device == "cpu" and not (request.host or request.gpu_type):
        return replace(request, host=targets.default_host() or targets.LOCAL)  # no GPU is rented for that
    return request
