"""One connection: answers the client's frames on standard input and output until they end."""

from __future__ import annotations

import errno
import os
import select
import sys
import time

from chisel_agent import droplet, launcher, probe, protocol
from chisel_agent.blobs import Blobs
from chisel_agent.jobs import Job, JournalReader
from chisel_agent.protocol import JobSpec, Manifest, Message, ProtocolError
from chisel_agent.workspace import Slot


def serve(root: str) -> None:
    connection = Connection(root)
    try:
        while True:
            connection.handle(*protocol.decode(sys.stdin.buffer.read))
    except (EOFError, BrokenPipeError, ConnectionResetError, KeyboardInterrupt):
        connection.close()
        os._exit(0)  # the client left; jobs carry on without it


class Connection:
    def __init__(self, root: str) -> None:
        self.root = root
        self._blobs: dict[str, Blobs] = {}
        self._manifests: dict[str, Manifest] = {"": {}}
        self._failed = False
        self._droplet = droplet.here(root)

    def send(self, kind: str, body: bytes = b"", **fields: object) -> None:
        sys.stdout.buffer.write(protocol.encode({"type": kind, **fields}, body))
        sys.stdout.buffer.flush()

    def close(self) -> None:
        for blobs in self._blobs.values():
            blobs.discard_draft()

    def handle(self, message: Message, body: bytes) -> None:
        if self._failed:
            return  # keep reading, so that a client in mid-upload gets to see the error
        try:
            self._dispatch(message, body)
        except (BrokenPipeError, ConnectionResetError):
            raise
        except (OSError, ProtocolError) as error:
            self._failed = True
            self.close()  # or half an upload would keep a full disk full
            full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            self.send("error", message=str(error), disk_full=full, root=self.root)

    def _dispatch(self, message: Message, body: bytes) -> None:
        kind = message["type"]
        if kind == "probe":
            self.send("facts", facts=probe.as_launched(self.root, message["search"], message["refresh"]))
        elif kind == "droplet":
            self.send("droplet", status=self._droplet and self._droplet.obey(message))
        elif kind == "blob":
            if self._droplet:
                self._droplet.transferring("upload", message["job"])
            self._blobs_of(message["workspace"]).receive(body, message["last"])
        elif kind == "submit":
            self._submit(message)
        elif kind == "cancel":
            Job(self.root, message["job"]).cancel()
            self.send("cancelling")
        elif kind == "follow":
            self._follow(Job(self.root, message["job"]), message["offsets"], message["have"])
        elif kind == "ack":
            Job(self.root, message["job"]).forget()
            if self._droplet:
                self._droplet.release(message["job"])
        else:
            raise ProtocolError(f"unknown message {kind!r}")

    def _workspace(self, name: str) -> str:
        return os.path.join(self.root, "workspaces", os.path.basename(name))

    def _blobs_of(self, workspace: str) -> Blobs:
        if workspace not in self._blobs:
            self._blobs[workspace] = Blobs(os.path.join(self._workspace(workspace), "blobs"))
        return self._blobs[workspace]

    def _submit(self, message: Message) -> None:
        job = Job(self.root, message["job"]["id"])
        if job.exists() or self._start(job, message):
            self.send("started")
            if message["follow"]:
                self._follow(job, {}, {})

    def _start(self, job: Job, message: Message) -> bool:
        """Sync and launch, or tell the client which of its guesses about this machine was wrong."""
        facts = probe.as_launched(self.root, message["search"], refresh=False)
        if facts["stamp"] != message["stamp"]:
            self.send("facts", facts=facts)
            return False
        slot = Slot.claim(self._workspace(message["workspace"]))
        try:
            base = self._manifests.get(message["base"])
            if base is None:
                base = slot.known_manifest(message["base"])
            if base is None:
                self.send("unknown_base")
                return False
            wanted = {path: entry for path, entry in {**base, **message["changes"]}.items() if entry}
            self._manifests[message["manifest"]] = wanted
            missing = slot.update(message["manifest"], wanted, self._blobs_of(message["workspace"]))
            if missing:
                self.send("need", digests=missing)
                return False
            return self._launch(job, message["job"], slot, facts)
        finally:
            slot.release()

    def _launch(self, job: Job, spec: JobSpec, slot: Slot, facts: Message) -> bool:
        busy = self._droplet.admit(spec) if self._droplet else None
        if self._droplet and busy is None:
            self.send("closed")
            return False
        try:
            if job.claim():
                if spec["build_flags"]:
                    slot.use_build_flags(spec["build_flags"])
                launcher.launch(job, spec, slot.tree, facts, slot.notices, self._droplet, busy)
        finally:
            if busy is not None:
                os.close(busy)
        return True

    def _follow(self, job: Job, offsets: dict[str, int], have: dict[str, int]) -> None:
        journal = JournalReader(job, offsets)
        active, last_sign = time.monotonic(), -protocol.HEARTBEAT_S
        while True:
            if time.monotonic() - last_sign >= protocol.HEARTBEAT_S:
                self.send("alive")
                last_sign = time.monotonic()
            result = job.result()
            for stream, data in journal.news():
                self.send("output", data, stream=stream)
                active = time.monotonic()
            if result is not None:
                break
            pause = min(0.1, 0.002 + (time.monotonic() - active) / 20)
            if select.select([0], [], [], pause)[0]:
                raise EOFError  # a following client says nothing, so this is the end of the pipe
        self.send("finished", result=result)
        position = sum(have.values())
        for artifact in {artifact["sha256"]: artifact for artifact in result["artifacts"]}.values():
            with open(os.path.join(job.artifacts, artifact["name"]), "rb") as file:
                file.seek(have.get(artifact["sha256"], 0))
                while chunk := file.read(protocol.CHUNK_BYTES):
                    position += len(chunk)
                    if self._droplet:
                        self._droplet.downloading(job.id, position)
                    self.send("artifact", chunk, sha256=artifact["sha256"])
        self.send("done")
