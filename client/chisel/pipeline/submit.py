"""Sends the changed files and the job.

The first request is a guess, from what was true at the last run. When it is right, which it is
in an edit loop, nothing waits for an answer. When it is wrong the agent says how, and we try again.
"""

from collections.abc import Callable

from chisel import disk
from chisel.errors import ChiselError, LinkDropped, TargetError, UsageError
from chisel.model.host import Machine
from chisel.model.job import JobHandle, JobLimits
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
_MOST_LEFT_OUT = 200
# What a slow network file system on the target still manages in a second.
_SLOW_BYTES, _SLOW_FILES = 10_000_000, 100


class Submission:
    def __init__(self, prepared: PreparedRun, remote: Remote, job_id: str, limits: JobLimits | None = None) -> None:
        self.prepared, self._remote, self._job_id, self._limits = prepared, remote, job_id, limits
        self._memory = f"sent-{disk.key_of(remote.key, prepared.project.workspace)}"
        self._base_id: str
        self._base: Manifest
        self._base_id, self._base = disk.recall(self._memory) or ("", {})
        self.changed = manifest.changes(self._base, prepared.snapshot.manifest)
        self._changed_between = self._base_id, prepared.snapshot.id
        self._upload = Upload(remote, job_id)
        self.may_have_started = False  # an answer was lost, so the job may run whatever a later connection says
        self.plan = self._plan()

    def _plan(self) -> plan.Plan:
        remote, project = self._remote, self.prepared.project
        may_change = bool(project.get("setup") or project.get("init"))
        try:
            return plan.make(
                self.prepared,
                Machine(remote.target, remote.facts or remote.probe(), may_change),
                self._job_id,
                self._limits,
            )
        except ChiselError:
            if remote.facts is None or remote.facts_are_fresh:
                raise
        # What we remembered may be out of date: the user may just have installed the missing tool.
        return plan.make(
            self.prepared, Machine(remote.target, remote.probe(refresh=True), may_change), self._job_id, self._limits
        )

    def start(self, meanwhile: Callable[[], None]) -> None:
        """Returns once the job exists on the target. Safe to call again on a new connection."""
        wanted = self._guess()
        held: dict[str, int] = {}
        for _ in range(_MOST_ROUNDS):
            snapshot_id = self.prepared.snapshot.id
            prepared = self.prepared
            if not self._upload.send(
                prepared.project.workspace, prepared.selection, prepared.snapshot, self._paths_of(wanted), held
            ):
                self.prepared = prepare(self.prepared.request, self.prepared.project)
            if self.prepared.snapshot.id != snapshot_id:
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
                self._base_id, self._base = self.prepared.snapshot.id, self.prepared.snapshot.manifest
                wanted, held = reply["digests"], reply["held"]
            else:
                message = f"{self._remote.target.name} takes no more jobs: it is at its deadline, or is being deleted."
                raise TargetError(message, "`chisel up` gives it more time, or makes another.")
        names = ", ".join(list(self._paths_of(wanted).values())[:3]) or "The target"
        raise UsageError(f"{names} kept changing during the sync.", "Let it settle, or list it in .chiselignore.")

    def handle(self) -> JobHandle:
        machine, selection = self.plan.machine, self.prepared.selection
        tools = {
            name: {"path": tool["path"], "version": tool["version"]} for name, tool in machine.facts["tools"].items()
        }
        return JobHandle(
            id=self._job_id,
            host=machine.target.name,
            remote_dir=machine.target.remote_dir,
            facts={**machine.facts, "tools": tools, "pythons": []},
            profilers=self.plan.profilers,
            roots=selection.roots,
            remote_cwd=selection.cwd,
            local_cwd=self.prepared.request.cwd,
            variables=sorted(self.prepared.request.env),
            left_out=sorted(selection.left_out, key=lambda path: (path.count("/"), path))[:_MOST_LEFT_OUT],
            left_out_count=len(selection.left_out),
        )

    def summary(self) -> dict[str, int]:
        sent = {"sent_files": self._upload.sent_files, "sent_bytes": self._upload.sent_bytes}
        return {"files": len(self.prepared.snapshot.manifest), **sent}

    def remember(self) -> None:
        if self.changed or self._upload.sent_files:
            disk.remember(self._memory, (self.prepared.snapshot.id, self.prepared.snapshot.manifest))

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
        entries = self.prepared.selection.entries
        return sum(info.st_size for _, info in entries.values()) / _SLOW_BYTES + len(entries) / _SLOW_FILES

    def _send_request(self) -> None:
        self._remote.send(
            "submit",
            job=self.plan.spec,
            search=self._remote.search,
            stamp=self.plan.machine.facts["stamp"],
            workspace=self.prepared.project.workspace,
            base=self._base_id,
            manifest=self.prepared.snapshot.id,
            changes=self._changes(),
            follow=self._follows(),
        )

    def _follows(self) -> bool:
        return not self.prepared.request.detach

    def _changes(self) -> dict[str, str | None]:
        snapshot = self.prepared.snapshot
        as_at_first = self._changed_between == (self._base_id, snapshot.id)
        return self.changed if as_at_first else manifest.changes(self._base, snapshot.manifest)

    def _guess(self) -> list[str]:
        paths = {digest: path for path, entry in self._changes().items() if entry and (digest := digest_of(entry))}
        new = list(paths.keys() - {entry[-64:] for entry in self._base.values()})
        return new if self.prepared.selection.size_of(paths[digest] for digest in new) <= _MOST_GUESSED_BYTES else []

    def _paths_of(self, digests: list[str]) -> dict[str, str]:
        wanted, entries = set(digests), self.prepared.snapshot.manifest.items()
        return {entry[-64:]: path for path, entry in entries if entry[-64:] in wanted and digest_of(entry)}
