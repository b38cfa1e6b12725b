"""Follows a job's output and brings its artifacts home. Either can resume after any interruption."""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from chisel import disk
from chisel.errors import LinkDropped, TargetError
from chisel.link.remote import Remote
from chisel.progress import Progress
from chisel.records import Run
from chisel.store.names import Names
from chisel.store.runs import LOGS
from chisel.sync.local_paths import LocalPaths
from chisel_agent.protocol import HEARTBEAT_S, Message

INCOMING, LOCK = ".incoming", ".lock"
_MOST_SILENT_BEATS = 9
_STEP = re.compile(r"\[(\d{1,9})/([1-9]\d{0,8})\] (.*)")


@contextlib.contextmanager
def sole_collector(run: Run, progress: Progress) -> Iterator[None]:
    """One collector at a time, since the logs' sizes are its offsets."""
    waiting = "Another chisel is following this run; waiting for it"
    with disk.wait_for_lock(run.directory / LOCK, lambda: progress.note(waiting)):
        (run.directory / INCOMING).mkdir(exist_ok=True)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # unless a download is still to be resumed
                (run.directory / INCOMING).rmdir()


class Collector:
    def __init__(self, run: Run, remote: Remote, paths: LocalPaths) -> None:
        self._run, self._remote, self._paths = run, remote, paths
        self._incoming = run.directory / INCOMING
        self._unfinished_lines: dict[str, bytes] = {}
        self._damaged = 0

    def follow(self, job_id: str) -> Message:
        """Ask for what the run's directory does not hold yet: the files' sizes are the offsets."""
        offsets = {stream: _size(self._run.directory / name) for stream, name in LOGS.items()}
        have = {path.stem: _size(path) for path in self._incoming.glob("*.part")}
        self._remote.send("follow", job=job_id, offsets=offsets, have=have)
        return self.receive()

    def receive(self) -> Message:
        """Take in output and artifacts until the job is over. Returns its result."""
        with contextlib.ExitStack() as files:
            logs: dict[str, BinaryIO] = {}
            message, body = self._next()
            while message["type"] == "output" and (stream := message["stream"]) in LOGS:
                if stream not in logs:
                    logs[stream] = files.enter_context((self._run.directory / LOGS[stream]).open("ab", buffering=0))
                logs[stream].write(body)
                self._show(stream, body)
                message, body = self._next()
        self._expect(message, "finished")
        for stream in [stream for stream, rest in self._unfinished_lines.items() if rest]:
            self._show(stream, b"\n")
        result: Message = message["result"]
        self._download(result["artifacts"])
        return result

    def _next(self) -> tuple[Message, bytes]:
        """A followed agent sends heartbeats, so a long silence means that the link is dead."""
        while True:
            message, body = self._remote.receive(_MOST_SILENT_BEATS * HEARTBEAT_S)
            if message["type"] != "alive":
                return message, body

    def _show(self, stream: str, data: bytes) -> None:
        progress = self._remote.progress
        if stream in ("stdout", "stderr"):
            progress.output(stream, data)
            return
        lines, newline, self._unfinished_lines[stream] = (self._unfinished_lines.get(stream, b"") + data).rpartition(
            b"\n"
        )
        text = (lines + newline).decode(errors="replace")
        if stream == "progress":
            for line in text.splitlines():
                if step := _STEP.fullmatch(line):
                    progress.advance(step[3], int(step[1]), int(step[2]))
                else:
                    progress.note(line)
        elif text:
            progress.output(stream, (self._paths.rewrite(text) if stream == "build" else text).encode(errors="replace"))

    def _download(self, artifacts: list[Message]) -> None:
        sizes = {artifact["sha256"]: artifact["size"] for artifact in artifacts}
        parts = {digest: self._part(digest) for digest in sizes}
        done, total = sum(map(_size, parts.values())), sum(sizes.values())
        message, body = self._next()
        while message["type"] == "artifact" and message["sha256"] in parts:
            with parts[message["sha256"]].open("ab") as file:
                file.write(body)
            done += len(body)
            self._remote.progress.transfer("Downloading", min(done, total), total)
            message, body = self._next()
        self._expect(message, "done")
        damaged = [part for digest, part in parts.items() if not _is_safely_on_disk(part, digest)]
        for part in damaged:
            part.unlink()
        if damaged:
            self._damaged += 1
            kind = LinkDropped if self._damaged < 3 else TargetError
            raise kind(f"An artifact from {self._remote.lease.name} keeps failing its checksum.", "Check its disk.")

    def place(self, artifacts: list[Message]) -> list[Path]:
        """Move verified downloads to their names."""
        names, placed = Names(), []
        last_use = {artifact["sha256"]: artifact for artifact in artifacts}
        for artifact in artifacts:
            path = self._run.directory / "artifacts" / names.local(artifact["name"])
            # Without the prefix, Windows stops at 260 characters.
            long = Path(f"\\\\?\\{path}") if path.drive.endswith(":") else path
            long.parent.mkdir(parents=True, exist_ok=True)
            if last_use[artifact["sha256"]] is artifact:
                self._part(artifact["sha256"]).replace(long)
            else:
                shutil.copyfile(self._part(artifact["sha256"]), long)
            placed.append(path)
        return placed

    def _part(self, digest: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise TargetError(f"{self._remote.lease.name} sent a checksum that is none.", "Do not trust that host.")
        return self._incoming / f"{digest}.part"

    def _expect(self, message: Message, kind: str) -> None:
        if message["type"] != kind:
            hint = "Remove chisel's folder there if it was edited."
            raise TargetError(f"{self._remote.lease.name} sent {message['type']!r} where {kind!r} was due.", hint)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_safely_on_disk(part: Path, digest: str) -> bool:
    with part.open("a+b") as file:
        os.fsync(file.fileno())
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest() == digest
