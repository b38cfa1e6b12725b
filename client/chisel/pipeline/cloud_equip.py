"""Gives a droplet what a run needs and its image lacks. On a new one, apt runs beside the upload and pip."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from chisel.cloud import install_tools, watchdog_client
from chisel.cloud.acquire import CloudSession
from chisel.errors import TargetError
from chisel.model import units
from chisel.model.host import Machine
from chisel.model.job import JobLimits
from chisel.model.run import SetUpStage
from chisel.pipeline import cloud_preflight, plan
from chisel.pipeline.prepare import PreparedRun, prepare
from chisel.pipeline.submit import Submission


def equip(
    prepared: PreparedRun, session: CloudSession, job_id: str, limits: JobLimits, stages: list[SetUpStage]
) -> PreparedRun:
    """Returns the run with the packages that it imports and the image lacks. It adds to `stages`."""
    remote = session.remote
    machine = Machine(remote.target, remote.facts or remote.probe())
    if packages := cloud_preflight.undeclared_packages(prepared, machine):
        prepared = prepare(
            replace(prepared.request, packages=(*prepared.request.packages, *packages)), prepared.project
        )
    if cloud_preflight.lacking_tools(prepared, machine) and not remote.facts_are_fresh:
        machine = Machine(remote.target, remote.probe(refresh=True))
    if not (needs := cloud_preflight.lacking_tools(prepared, machine)):
        return prepared

    @contextlib.contextmanager
    def timed(name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        stages.append(SetUpStage(name, round(time.monotonic() - began, 1)))
        remote.progress.note(f"Finished {name} in {units.span(stages[-1].duration_s)}")

    try:
        if session.is_new and "pip" in needs:  # the Python environment cannot start without it
            needs.remove("pip")
            with timed("installing pip"):
                install_tools.Install(remote, ["pip"], job_id, limits).wait()
        if needs:
            with timed("installing tools"):
                install = install_tools.Install(remote, needs, job_id, limits)
                # On a droplet that was used before, a sync may set files aside, which only the run itself can report.
                if session.is_new:
                    with timed("the upload and the Python environment"):
                        _HeadStart(prepared, remote, install_tools.job_id_for(job_id), limits).run()
                install.wait()
    except install_tools.InstallFailed as error:
        if not cloud_preflight.project_scripts(prepared):
            raise
        remote.progress.warn(f"{error.message} The project's setup or init may provide it, so the run goes on.")
    session.status = watchdog_client.ask(remote, enter=True, job=job_id)
    return prepared


class _HeadStart(Submission):
    """A job of just the run's files and its Python environment. The run then finds both in place."""

    def _plan(self) -> plan.Plan:
        remote = self._remote
        machine = Machine(remote.target, remote.facts or remote.probe(), may_change=True)
        planned = plan.make(self.prepared, machine, self._job_id, self._limits)
        steps = [step for step in planned.spec["steps"] if step["kind"] == "environment"]
        planned.spec.update({"steps": steps, "parts": [], "pull": [], "python": None, "build_flags": None})
        return planned

    def _follows(self) -> bool:
        return False

    def run(self) -> None:
        """If this fails, the run does the same work again and reports why."""
        remote = self._remote
        with contextlib.suppress(TargetError):
            try:
                remote.persist(lambda: self.start(lambda: None))
                install_tools.follow(remote, self._job_id)
            except KeyboardInterrupt:
                remote.disconnect()  # the terminal sent its SIGINT to ssh too
                with contextlib.suppress(TargetError):
                    remote.send("cancel", job=self._job_id)
                    remote.receive()
                raise
