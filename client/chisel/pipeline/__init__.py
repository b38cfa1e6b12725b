"""Takes a run from its request to its result: target, link, sync, steps, artifacts, readers and store.

Stages are imported where they are first needed, so that the connection opens while they load.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from chisel import project
from chisel.errors import TargetError
from chisel.errors import UsageError as UsageError
from chisel.model.codec import Json
from chisel.model.progress import Progress
from chisel.model.request import RUNNABLE_SUFFIXES, Request
from chisel.model.request import Focus as Focus
from chisel.model.status import Interrupted
from chisel.pipeline import choose_target
from chisel.remote import targets
from chisel.remote.link.session import Remote

if TYPE_CHECKING:
    from chisel.analysis.compare.changes import Comparison as Comparison
    from chisel.cloud.account import Account
    from chisel.model.request import BenchRequest as BenchRequest
    from chisel.model.run import Run
    from chisel.pipeline.fetch_files import Fetched as Fetched
    from chisel.pipeline.prepare import PreparedRun
    from chisel.pipeline.submit import Submission

_NOTHING = ("/bin/sh", "-c", ":")


def execute(
    typed: Request, progress: Progress, home: project.Project | None = None, *, batch: str | None = None
) -> Run:
    """`batch` is the same for each target of one command."""
    home = home or project.find(Path(typed.cwd))
    request = complete(typed, home)
    target = choose_target.choose(request.host, request.gpu_type)
    job_id = f"{time.strftime('%Y%m%d')}-{os.urandom(8).hex()}"
    if isinstance(target, choose_target.Cloud):
        return _execute_rented(typed, request, home, target, job_id, progress, batch)
    with Remote(target, progress, request.python or target.python) as remote:
        if remote.facts:
            remote.connect(home.workspace)
        from chisel.pipeline import lifecycle, prepare

        submission = _submission(prepare.prepare(request, home, progress), remote, job_id)
        run = _new_run(replace(typed, host=target.name), submission.prepared, target.name, batch)
        if request.down or request.max_cost_usd:
            run.warnings.append(f"--down and --max-cost have no effect: {target.name} is not rented by chisel.")
        return lifecycle.Lifecycle(run, remote).start(submission)


def _submission(prepared: PreparedRun, remote: Remote, job_id: str) -> Submission:
    from chisel.pipeline.submit import Submission

    if remote.target.is_launched and prepared.request.command != _NOTHING:
        if not (remote.facts or remote.probe()).get("is_unseen"):
            with contextlib.suppress(TargetError):  # what is missing may have been installed since the last job
                return Submission(prepared, remote, job_id)
        look(remote)
    return Submission(prepared, remote, job_id)


def look(remote: Remote) -> Json:
    """Returns a target's current facts. Behind a launcher only a job can see them, so this runs an empty job."""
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
    from chisel.pipeline.cloud_acquire import CloudRun

    cloud_run = CloudRun(cloud, prepare.prepare(request, home, progress), job_id, progress)
    with cloud_run.begin(home.results_root(Path(request.cwd), request.output_dir)) as session:
        submission = submit.Submission(cloud_run.prepared, session.remote, job_id, cloud_run.limits)
        # A rerun wants this kind of GPU, not this very droplet.
        run = _new_run(
            replace(typed, host=None, gpu_type=session.record.size), cloud_run.prepared, session.record.name, batch
        )
        cloud_run.open(run, session, submission.plan)
        job = lifecycle.Lifecycle(run, session.remote)
        return _then_release(lambda: job.start(submission), job_id, session.remote, cloud_run.account)


def _new_run(again: Request, prepared: PreparedRun, host: str, batch: str | None) -> Run:
    from chisel.store import runs

    request = prepared.request
    root = prepared.project.results_root(Path(request.cwd), request.output_dir)
    run = runs.create(root, request.kind)
    run.request = replace(again, detach=False).to_json()
    run.request["directory"] = str(run.directory)  # shows `rerun` whether the project has moved since
    if batch:
        run.request["batch"] = batch
    run.host, run.command, run.inputs = host, prepared.program.describe(), list(request.files)
    return run


def _then_release(action: Callable[[], Run], job_id: str, remote: Remote, payer: Account | None = None) -> Run:
    from chisel.pipeline.cloud_release import release

    try:
        run = action()
    except Interrupted as interrupted:
        if interrupted.run.job is None:  # after a second Ctrl-C the user waits for nothing more
            with contextlib.suppress(KeyboardInterrupt):
                release(interrupted.run, job_id, remote, payer)
        raise
    release(run, job_id, remote, payer)
    return run


def check(typed: Request) -> Request:
    """The request with the project's defaults. It raises what would be wrong on any target."""
    return complete(typed, project.find(Path(typed.cwd)))


def attach(run: Run, progress: Progress, *, cancel: bool = False, patient: bool = True) -> Run:
    """Follow a run that is not collected yet, from where its logs end."""
    from chisel.model.job import JobHandle
    from chisel.pipeline.lifecycle import Lifecycle

    if run.job is None:
        return run
    handle = JobHandle.from_json(run.job)
    if run.droplet is None:
        # The host's settings are today's, but the job is in the folder where it was started.
        with Remote(replace(targets.host(handle.host), remote_dir=handle.remote_dir), progress) as remote:
            return Lifecycle(run, remote).resume(cancel=cancel)
    from chisel.pipeline import cloud_release

    if (target := cloud_release.target_of(run)) is None:
        return run
    with Remote(target, progress, patient=patient) as remote:
        return _then_release(lambda: Lifecycle(run, remote).resume(cancel=cancel), handle.id, remote)


def up_to_date(run: Run) -> Run:
    """A stored run, marked as lost if the droplet that held its results is known to be gone."""
    if run.job is not None and run.droplet is not None:
        from chisel.pipeline import cloud_release

        if (record := cloud_release.record_of(run)) and record.ended_at is not None:
            cloud_release.mark_lost(run, record)
    return run


def complete(request: Request, home: project.Project) -> Request:
    """Returns the request with the project's defaults, checked."""
    cwd = Path(request.cwd)
    command = request.command or ()
    for first in (command, *command.split()[:1]) if isinstance(command, str) else command[:1]:
        if not request.files and first.endswith(RUNNABLE_SUFFIXES) and os.path.isfile(cwd / first):
            request = replace(request, files=(first,))  # `chisel profile kernel.cu`
    for path in request.files:
        project.existing(cwd, path)
    request = home.complete(request)
    if request.needs_no_gpu and not (request.host or request.gpu_type):
        return replace(request, host=targets.default_host() or targets.LOCAL)  # no GPU is rented for that
    return request
