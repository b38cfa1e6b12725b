"""One connection: answers the client's frames on standard input and output until they end."""

from __future__ import annotations

import contextlib
import os
import select
import sys
import time
from typing import Iterator

from chisel_agent import disk, job_process, probe, protocol, watchdog_client
from chisel_agent.files import artifacts
from chisel_agent.files.blobs import Blobs
from chisel_agent.files.workspace import Slot
from chisel_agent.jobs import Job, JournalReader
from chisel_agent.protocol import JobSpec, Manifest, Message
from chisel_agent.warm.precheck import Precheck


def serve(root: str, workspace: str | None) -> None:
    """`workspace` is the one in which the client means to run."""
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        try:
            connection = Connection(root, workspace)
            while True:
                connection.handle(*protocol.decode(sys.stdin.buffer.read))
        except (EOFError, ConnectionError):
            raise
        except OSError as error:
            _send("error", message=str(error), cause="full" if disk.is_full(error) else "files")
        except Exception as error:  # the client can show a message, and would never see a traceback
            _send("error", message=f"{type(error).__name__}: {error}", cause="request")
        while sys.stdin.buffer.read(protocol.CHUNK_BYTES):
            pass  # so that a client in mid-upload gets to see the error
    os._exit(0)  # the client left; jobs carry on without it


def _send(kind: str, body: bytes = b"", **fields: object) -> None:
    sys.stdout.buffer.write(protocol.encode({"type": kind, **fields}, body))
    sys.stdout.buffer.flush()


class Connection:
    def __init__(self, root: str, workspace: str | None) -> None:
        self.root = root
        self._precheck = Precheck(workspace and self._workspace(workspace))
        self._blobs: dict[str, Blobs] = {}
        self._manifests: dict[str, Manifest] = {"": {}}
        self._droplet = watchdog_client.here(root)

    def handle(self, message: Message, body: bytes) -> None:
        protocol.check(message, protocol.REQUESTS)
        kind = message["type"]
        if kind == "ping":
            _send("pong")
        elif kind == "probe":
            _send("facts", facts=probe.as_launched(self.root, message["search"], message["refresh"]))
        elif kind == "droplet":
            _send("droplet", status=self._droplet and self._droplet.obey(message))
        elif kind == "boot_logs":
            from chisel_agent import boot_logs

            _send("boot_logs", logs=boot_logs.gather())
        elif kind == "blob":
            self._uploading(message).store(body)
        elif kind == "piece":
            self._uploading(message).store_piece(message["digest"], message["number"], body)
        elif kind == "join":
            self._blobs_of(message["workspace"]).join(message["digest"], message["count"])
        elif kind == "submit":
            self._submit(message)
        elif kind == "cancel":
            Job(self.root, message["job"]).cancel()
            _send("cancelling")
        elif kind == "follow":
            self._follow(Job(self.root, message["job"]), message["offsets"], message["have"])
        elif kind == "fetch":
            job = Job(self.root, message["job"])
            self._send_artifacts(job, job.result() or {}, message["have"], message["lane"], message["lanes"])
        elif kind == "gather":
            self._gather(Job(self.root, message["job"]), message)
        elif kind == "ack":
            Job(self.root, message["job"]).forget()
            if self._droplet:
                self._droplet.release(message["job"])

    def _uploading(self, message: Message) -> Blobs:
        if self._droplet:
            self._droplet.transferring("upload", message["job"])
        return self._blobs_of(message["workspace"])

    def _workspace(self, name: str) -> str:
        return os.path.join(self.root, "workspaces", name)

    def _blobs_of(self, workspace: str) -> Blobs:
        if workspace not in self._blobs:
            self._blobs[workspace] = Blobs(os.path.join(self._workspace(workspace), "blobs"))
        return self._blobs[workspace]

    def _submit(self, message: Message) -> None:
        job = Job(self.root, message["job"]["id"])
        if job.exists() or self._start(job, message):
            _send("started")
            if message["follow"]:
                self._follow(job, {}, {})

    def _gather(self, job: Job, order: Message) -> None:
        from chisel_agent.files import fetch

        if job.claim():
            fetch.start(job, order, self._droplet)
        _send("started")

    def _start(self, job: Job, message: Message) -> bool:
        """Sync and launch, or tell the client which of its guesses about this machine was wrong."""
        facts = probe.as_launched(self.root, message["search"], refresh=False)
        # Behind a launcher, the client's facts are the best there are until a job has saved new ones.
        if facts["stamp"] != message["stamp"] and not facts.get("is_unseen"):
            _send("facts", facts=facts)
            return False
        slot = self._precheck.claim(self._workspace(message["workspace"]))
        try:
            base = self._manifests.get(message["base"])
            if base is None:
                base = slot.known_manifest(message["base"])
            if base is None:
                _send("unknown_base")
                return False
            wanted = {**base, **message["changes"]}
            for path in [path for path, entry in message["changes"].items() if not entry]:
                del wanted[path]
            self._manifests[message["manifest"]] = wanted
            blobs = self._blobs_of(message["workspace"])
            if missing := slot.update(message["manifest"], wanted, blobs):
                _send("need", digests=missing, held=blobs.pieces_held(missing))
                return False
            return self._launch(job, message["job"], slot, facts)
        finally:
            slot.release()

    def _launch(self, job: Job, spec: JobSpec, slot: Slot, facts: Message) -> bool:
        busy = self._droplet.admit(spec) if self._droplet else None
        if self._droplet and busy is None:
            _send("closed")
            return False
        try:
            if job.claim():
                if spec["build_flags"]:
                    slot.use_build_flags(spec["build_flags"])
                slot.unlock(spec["cwd"])
                job_process.launch(job, spec, slot, facts, self._droplet, busy)
        finally:
            if busy is not None:
                os.close(busy)
        return True

    def _follow(self, job: Job, offsets: dict[str, int], have: dict[str, int]) -> None:
        with contextlib.suppress(OSError):
            if not job.exists() and job.claim():
                job.forget()  # its request may still be on the way, and must not start a job that was reported lost
        journal, has_previewed = JournalReader(job, offsets), False
        active, last_sign = time.monotonic(), -protocol.HEARTBEAT_S
        while True:
            if time.monotonic() - last_sign >= protocol.HEARTBEAT_S:
                _send("alive")
                last_sign = time.monotonic()
            result = job.result()
            for stream, data in _merged(journal.news()):
                _send("output", data, stream=stream)
                active = time.monotonic()
            if result is not None:
                break
            if not has_previewed and (trace := job.preview()):
                _send("preview", trace)
                has_previewed = True
            pause = min(0.1, 0.002 + (time.monotonic() - active) / 100)
            if select.select([0], [], [], pause)[0]:
                raise EOFError  # a following client says nothing, so this is the end of the pipe
        wide = sum(artifact["size"] for artifact in result["artifacts"]) - sum(have.values()) > protocol.WIDE_BYTES
        _send("finished", result=result, wide=wide)
        if not wide:
            self._send_artifacts(job, result, have, 0, 1)

    def _send_artifacts(self, job: Job, result: Message, have: dict[str, int], lane: int, lanes: int) -> None:
        position = sum(have.values())
        for digest, chunk in artifacts.chunks(job.artifacts, result.get("artifacts", []), have, lane, lanes):
            position += lanes * len(chunk)
            if self._droplet and lane == 0:
                self._droplet.downloading(job.id, position)
            _send("artifact", chunk, sha256=digest)
        _send("done")


def _merged(records: Iterator[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    """A program that flushes each line would otherwise cost a frame a line."""
    stream, pending = "", bytearray()
    for name, data in records:
        if pending and (name != stream or len(pending) >= protocol.CHUNK_BYTES):
            yield stream, bytes(pending)
            pending.clear()
        stream = name
        pending += data
    if pending:
        yield stream, bytes(pending)
