"""Gets a droplet for a run, after checking everything that can be checked without spending money."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from chisel import profilers
from chisel.cloud import account, gpu_types, ledger, watchdog_client
from chisel.cloud.acquire import Acquirer, CloudSession, warm
from chisel.cloud.cost_cap import InstanceRequest, check_affordable
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.model import units
from chisel.model.codec import iso
from chisel.model.host import Machine
from chisel.model.job import JobLimits
from chisel.model.progress import Progress
from chisel.model.run import Gpu, Rented, Run
from chisel.model.target import Target
from chisel.pipeline import cloud_preflight, plan
from chisel.pipeline.choose_target import Cloud
from chisel.pipeline.cloud_equip import equip
from chisel.pipeline.prepare import PreparedRun
from chisel.remote.link.session import Remote


class CloudRun:
    def __init__(self, cloud: Cloud, prepared: PreparedRun, job_id: str, progress: Progress) -> None:
        self.prepared, self._progress, self.account = prepared, progress, account.for_droplet(cloud.name)
        gpu_type = (
            cloud.gpu_type
            or (cloud.name and cloud.name.split("-")[1])
            or gpu_types.DEFAULT_TYPES[_vendor_wanted(prepared)]
        )
        self.wanted = InstanceRequest(
            gpu_type, cloud.name, job_id, prepared.request.max_cost_usd, prepared.request.down, check=self._check_size
        )
        self.limits = JobLimits(self.account.settings.job_minutes * 60)

    def unseen(self, vendor: str | None = None) -> Machine:
        vendor = vendor or gpu_types.vendor_of(self.wanted.gpu_type)
        gpu = Gpu(name=vendor and f"an {profilers.VENDOR_NAMES[vendor]} GPU", vendor=vendor)
        return Machine.unseen(Target(self.wanted.name or self.wanted.gpu_type), gpu)

    def _check_size(self, size: gpu_types.Size) -> None:
        self._check(size.vendor)
        cloud_preflight.check_program_is_sent(self.prepared)

    def _check(self, vendor: str | None = None) -> None:
        """Planning finds a wrong vendor and bad profiler flags."""
        plan.make(self.prepared, self.unseen(vendor), "JOB")

    def quote(self, warnings: list[str]) -> tuple[Machine, float | None]:
        """For a dry run: the machine, and its price by the hour."""
        for record in warm(self.account, self.wanted):
            self._check(record.vendor)
            facts = Remote(record.target(), Progress(), self.prepared.request.python).facts
            machine = Machine(record.target(), facts, may_change=True) if facts else self.unseen(record.vendor)
            return machine, record.price_per_hour_usd
        if self.wanted.name:
            raise UsageError(f"There is no droplet {self.wanted.name} any more.", "Use --gpu-type in place of --host.")
        self._check()
        try:
            size = gpu_types.find(self.account.api.offers(), self.wanted.gpu_type, self.account.name)
        except TargetError as error:
            warnings.append(f"The price is not known. {error.message}")
            return self.unseen(), None
        self._check(size.vendor)
        check_affordable(self.wanted, size)
        return replace(self.unseen(size.vendor), target=Target(size.slug)), size.price_per_hour_usd

    @contextlib.contextmanager
    def begin(self, results_root: Path) -> Iterator[CloudSession]:
        """Yields a droplet that has all that the run needs."""
        self._check(next((record.vendor for record in warm(self.account, self.wanted)), None))
        _check_writable(results_root)
        session = Acquirer(self.account, self.wanted, self._progress, self.prepared.request.python).acquire()
        self.limits = replace(self.limits, stop_at=session.cap.stop_job_at if session.cap else None)
        with session.remote:
            equipped = False
            try:
                self._check_credit(session.status)
                self.prepared = equip(self.prepared, session, str(self.wanted.job_id), self.limits, self.wanted.stages)
                equipped = True
                yield session
            except BaseException as error:
                failed_set_up = not equipped and isinstance(error, TargetError) and session.is_new
                if failed_set_up and isinstance(error, TargetError):
                    from chisel.cloud import post_mortem

                    post_mortem.save(self.account, session.record, error)
                self._leave(session, down=failed_set_up)
                raise

    def _check_credit(self, status: watchdog_client.Status) -> None:
        if status.credit and status.now >= status.credit["jobs_stop_at"]:
            hint = "Ask your operator for more; the droplet hears of it within a minute. `chisel down` saves the rest."
            raise UsageError("Your credit is too nearly used up to start a run.", hint)
        if status.credit_warning:
            self._progress.warn(status.credit_warning)

    def _leave(self, session: CloudSession, *, down: bool) -> None:
        """Releases the droplet of a run that failed before it had a job."""
        from chisel.pipeline.cloud_release import drain

        with contextlib.suppress(ChiselError):
            session.remote.disconnect()
            job_id = str(self.wanted.job_id)
            if job_id not in (ledger.find(session.record.launch) or session.record).runs:
                drain(self.account, session.record, session.remote, self._progress, down=down, leave=[job_id])

    def open(self, run: Run, session: CloudSession, planned: plan.Plan) -> None:
        """Ties a new run to its droplet."""
        record, status = session.record, session.status
        run.droplet = Rented(
            name=record.name,
            id=record.id,
            size=record.size,
            region=record.region,
            price_per_hour_usd=record.price_per_hour_usd,
            charged_from=iso(session.began_at),
            deadline=iso(status.deadline),
            stages=self.wanted.stages,
        )
        ledger.note_run(record, planned.spec["id"], run.directory)
        run.warnings += filter(None, [status.fault(record)])
        limit_s = sum(
            step.get("timeout_s") or 0
            for step in planned.spec["steps"]
            if step["kind"] == "program" and not step.get("after_clash")
        )
        if min(status.now + limit_s, self.limits.stop_at or float("inf")) > status.jobs_stop_at > status.now:
            stop = f"{units.span(status.jobs_stop_at - status.now)} from now"
            run.warnings.append(
                f"This run may take {units.span(limit_s)}, but is stopped {stop}, just before the deadline of "
                f"{record.name}. `chisel up` moves the deadline, also during the run."
            )


def _vendor_wanted(prepared: PreparedRun) -> str:
    compiled, request = prepared.program.compiled, prepared.request
    if compiled:
        return compiled.vendor
    named = [profilers.VENDORS[name] for name in request.profilers if name in profilers.VENDORS]
    suffixes = {os.path.splitext(path)[1] for path in prepared.selection.named}
    return named[0] if named else "amd" if ".hip" in suffixes and ".cu" not in suffixes else "nvidia"


def _check_writable(root: Path) -> None:
    try:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=root, buffering=0) as trial:
            trial.write(b"x")
    except OSError as error:
        raise UsageError(
            f"Cannot write results to {root}: {error.strerror}.", "Choose another folder with -o."
        ) from error
