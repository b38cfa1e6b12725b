"""Sends the changed files and the job.

The first request is a guess, from what was true at the last run. When it is right, which it is
in an edit loop, nothing waits for an answer. When it is wrong the agent says how, and we try again.
"""

from collections.abc import Callable

from chisel import disk
from chisel.errors import ChiselError, LinkDropped, TargetError, UsageError
from chisel.model.host import Machine
from chisel.model.request import JobLimits
from chisel.pipeline import plan
from chisel.pipeline.prepare import PreparedRun, prepare
from chisel.remote.link.connection import SILENCE_S, AgentMissing
from chisel.remote.link.session import Remote
from chisel.remote.sync import manifest
from chisel.remote.sync.upload import Upload
from chisel_agent.protocol import Manifest, Message, digest_of

# Above this, asking what the target already has costs less than sending it again.
_MOST_GUESSED_BYTES = 1 << 20
_MOST_ROUNDS = 12
# What a slow network file system on the target still manages in a second.
_SLOW_BYTES, _SLOW_FILES = 10_000_000, 100


class Submission:
    def __init__(self, work: PreparedRun, remote: Remote, job_id: str, terms: JobLimits | None = None) -> None:
        self.work, self._remote, self._job_id, self._terms = work, remote, job_id, terms
        self._memory = f"sent-{disk.key_of(remote.key, work.project.workspace)}"
        self._base_id: str
        self._base: Manifest
        self._base_id, self._base = disk.recall(self._memory) or ("", {})
        self.changed = manifest.changes(self._base, work.snapshot.manifest)
        self._changed_between = self._base_id, work.snapshot.id
        self._upload = Upload(remote, job_id)
        self.may_have_started = False  # an answer was lost, so the job may run whatever a later connection says
        self.plan = self._plan()

    def _plan(self) -> plan.Plan:
        remote, project = self._remote, self.work.project
        may_change = bool(project.get("setup") or project.get("init"))
        try:
            return plan.make(
                self.work, Machine(remote.target, remote.facts or remote.probe(), may_change), self._job_id, self._terms
            )
        except ChiselError:
            if remote.facts is None or remote.facts_are_fresh:
                raise
        # What we remembered may be out of date: the user may just have installed the missing tool.
        return plan.make(
            self.work, Machine(remote.target, remote.probe(refresh=True), may_change), self._job_id, self._terms
        )

    def start(self, meanwhile: Callable[[], None]) -> None:
        """Returns once the job exists on the target. Safe to call again on a new connection."""
        wanted = self._guess()
        held: dict[str, int] = {}
        for _ in range(_MOST_ROUNDS):
            snapshot_id = self.work.snapshot.id
            work = self.work
            if not self._upload.send(
                work.project.workspace, work.selection, work.snapshot, self._paths_of(wanted), held
            ):
                self.work = prepare(self.work.request, self.work.project)
            if self.work.snapshot.id != snapshot_id:
                self.plan = self._plan()
            reply = self._ask(meanwhile)
            wanted, held = [], {}
            if reply["type"] == "started":
                return
            if reply["type"] == "facts":
                self.plan = self._plan()
            elif reply["type"] == "unknown_base":
                self._base_id, self._base = "", {}
            elif reply["type"] == "need":
                self._base_id, self._base = self.work.snapshot.id, self.work.snapshot.manifest
                wanted, held = reply["digests"], reply["held"]
            else:
                message = f"{self._remote.target.name} takes no more jobs: it is at its deadline, or is being deleted."
                raise TargetError(message, "`chisel up` gives it more time, or makes another.")
        names = ", ".join(list(self._paths_of(wanted).values())[:3]) or "The target"
        raise UsageError(f"{names} kept changing during the sync.", "Let it settle, or list it in .chiselignore.")

    def summary(self) -> dict[str, int]:
        sent = {"sent_files": self._upload.sent_files, "sent_bytes": self._upload.sent_bytes}
        return {"files": len(self.work.snapshot.manifest), **sent}

    def remember(self) -> None:
        if self.changed or self._upload.sent_files:
            disk.remember(self._memory, (self.work.snapshot.id, self.work.snapshot.manifest))

    def _ask(self, meanwhile: Callable[[], None]) -> Message:
        try:
            self._send_request()
            meanwhile()
            reply = self._remote.receive(SILENCE_S + self._placing_s())[0]
        except LinkDropped as error:
            self.may_have_started |= error.was_connected and not isinstance(error, AgentMissing)
            raise
        return self._remote.expect(reply, "started", "facts", "unknown_base", "need", "closed")

    def _placing_s(self) -> float:
        """The agent answers once the files are in place, which may mean copying all of them."""
        entries = self.work.selection.entries
        return sum(info.st_size for _, info in entries.values()) / _SLOW_BYTES + len(entries) / _SLOW_FILES

    def _send_request(self) -> None:
        self._remote.send(
            "submit",
            job=self.plan.spec,
            search=self._remote.search,
            stamp=self.plan.machine.facts["stamp"],
            workspace=self.work.project.workspace,
            base=self._base_id,
            manifest=self.work.snapshot.id,
            changes=self._changes(),
            follow=not self.work.request.detach,
        )

    def _changes(self) -> dict[str, str | None]:
        snapshot = self.work.snapshot
        as_at_first = self._changed_between == (self._base_id, snapshot.id)
        return self.changed if as_at_first else manifest.changes(self._base, snapshot.manifest)

    def _guess(self) -> list[str]:
        paths = {digest: path for path, entry in self._changes().items() if entry and (digest := digest_of(entry))}
        new = list(paths.keys() - {entry[-64:] for entry in self._base.values()})
        return new if self.work.selection.size_of(paths[digest] for digest in new) <= _MOST_GUESSED_BYTES else []

    def _paths_of(self, digests: list[str]) -> dict[str, str]:
        wanted, entries = set(digests), self.work.snapshot.manifest.items()
        return {entry[-64:]: path for path, entry in entries if entry[-64:] in wanted and digest_of(entry)}
