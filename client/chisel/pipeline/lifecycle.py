"""Drives a job from its start to its verdict.

Whatever happens, run.json says so, and a job that may still exist on the target stays attachable.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

from chisel import disk
from chisel.errors import ChiselError, LinkDropped, UsageError
from chisel.model.host import Machine
from chisel.model.job import JobHandle
from chisel.model.run import Run
from chisel.model.status import Failure, Interrupted
from chisel.pipeline.collect import Collector, sole_collector
from chisel.pipeline.submit import Submission
from chisel.remote.link.session import Remote
from chisel.report import run_files
from chisel.store import runs
from chisel_agent.protocol import Message


class Lifecycle:
    def __init__(self, run: Run, remote: Remote) -> None:
        self.run, self._remote = run, remote
        self._first_warnings = list(run.warnings)
        if run.droplet:
            from chisel.pipeline import cloud_release

            remote.is_gone = functools.partial(cloud_release.has_lost_droplet, run)

    def start(self, submission: Submission) -> Run:
        with sole_collector(self.run, self._remote.progress):
            self._record_plan(submission)
            return self._supervise(lambda: self._submit(submission))

    def resume(self, *, cancel: bool) -> Run:
        if cancel:
            try:
                self._cancel()
            except LinkDropped:
                # The scheduler may have collected the stopped run, and destroyed its droplet, before we heard back.
                if runs.load(self.run.directory).job is not None:
                    raise
        with sole_collector(self.run, self._remote.progress):
            self.run = runs.load(self.run.directory)  # another chisel may have collected it meanwhile
            if self.run.job is None:
                return self.run
            self.run.status, self.run.error = "running", None
            return self._supervise(self._follow)

    @property
    def _handle(self) -> JobHandle:
        assert self.run.job is not None
        return JobHandle.from_json(self.run.job)

    def _record_plan(self, submission: Submission) -> None:
        """Saved before the job can exist, so that a killed client never leaves one that nobody knows of."""
        self.run.warnings = self._first_warnings + submission.prepared.warnings() + submission.plan.warnings
        for warning in self.run.warnings:
            self._remote.progress.warn(warning)
        self.run.gpu = submission.plan.machine.gpu
        self.run.job = submission.handle().to_json()
        run_files.save(self.run)

    def _submit(self, submission: Submission) -> None:
        @functools.cache
        def meanwhile() -> None:
            submission.prepared.snapshot.save_hashes()
            from chisel.store import sources

            selection = submission.prepared.selection
            sources.keep(selection.entries, [*selection.roots, *submission.changed], self.run.directory)

        try:
            self._remote.persist(lambda: submission.start(meanwhile))
        except ChiselError as error:
            dropped = isinstance(error, LinkDropped) and error.was_connected
            if not (dropped or submission.may_have_started):
                self.run.job = None  # the agent refused, or was never reached
            raise
        self.run.sync = submission.summary()
        self._record_plan(submission)
        submission.remember()
        if not submission.prepared.request.detach:
            self._follow(already_asked=True)

    def _follow(self, *, already_asked: bool = False) -> None:
        from chisel.pipeline import conclude
        from chisel.pipeline.warm import preload

        handle, remote = self._handle, self._remote
        collector = Collector(self.run, remote, handle.local_paths())
        first: list[Callable[[], Message]] = [lambda: collector.receive(handle.id)] if already_asked else []
        with preload.meanwhile(remote.progress) if handle.profilers else contextlib.nullcontext():
            result = remote.persist(lambda: first.pop()() if first else collector.follow(handle.id))
        machine = Machine(remote.target, handle.facts)
        conclude.conclude(self.run, handle, machine, result, collector.place(result["artifacts"]))
        finished = replace(self.run, job=None)
        finished.timeline = self.run.timeline
        run_files.save(finished)
        self.run.job = None  # not before: a verdict that could not be saved must leave the run attachable
        # Only now may the target forget it. If this is lost, its copy merely stays.
        remote.tell("ack", job=handle.id)

    def _cancel(self) -> None:
        def ask() -> None:
            self._remote.send("cancel", job=self._handle.id)
            self._remote.expect(self._remote.receive()[0], "cancelling")

        self._remote.persist(ask)

    def _supervise(self, action: Callable[[], None]) -> Run:
        try:
            self._recording_errors(action)
        except KeyboardInterrupt:
            with contextlib.suppress(KeyboardInterrupt):
                self._recording_errors(self._stop)
            if self.run.job is not None:
                hint = f"`chisel cancel {self.run.reference}` makes sure of it, and collects what it recorded."
                self._fail("cancelled", Failure("Interrupted before the target confirmed the stop.", hint))
            raise Interrupted(self.run) from None
        return self.run

    def _stop(self) -> None:
        self._remote.disconnect()  # the terminal sent its SIGINT to ssh too
        self.run = runs.load(self.run.directory)  # the interrupt may have come half-way through judging it
        if self.run.job is not None:
            self._remote.progress.note("Stopping the run; press Ctrl-C again to stop waiting")
            self._cancel()
            self._follow()

    def _recording_errors(self, action: Callable[[], None]) -> None:
        try:
            action()
        except (ChiselError, OSError) as error:
            self._remote.disconnect()
            if isinstance(error, OSError):
                hint = "Free some space there." if disk.is_full(error) else "Check that folder."
                error = UsageError(f"Cannot write to {self.run.directory}: {error.strerror}.", hint)
            if self.run.job is None or not self.run.directory.exists():
                self._fail(error.status, Failure(error.message, error.hint))
            else:
                again = (
                    f"Nothing is removed from the target: `chisel attach {self.run.reference}` picks the run up again."
                )
                self._fail("lost", Failure(error.message, f"{error.hint} {again}"))

    def _fail(self, status: str, failure: Failure) -> None:
        self.run.status, self.run.error = status, failure
        with contextlib.suppress(OSError):
            run_files.save(self.run)
