"""A job's directory: its journal of output, its state and its result. It outlives any connection."""

from __future__ import annotations

import contextlib
import os
import signal
import struct
import time
from typing import Callable, Iterator

from chisel_agent import disk, processes
from chisel_agent.files import artifacts
from chisel_agent.protocol import HEARTBEAT_S, STREAMS, Message, ProtocolError
from chisel_agent.wait_limits import Limit

_RECORD = struct.Struct(">BI")
_RESERVE_BYTES = 1 << 18  # set aside, so that a job that fills the disk can still report
_START_ALLOWANCE_S = 30
_SILENCE_ALLOWANCE_S = 180  # NFS may show a date a minute late
_HASHING_GRACE_S = 20.0  # after a cancel


class Job:
    def __init__(self, root: str, job_id: str, part: int = 0) -> None:
        if not job_id.replace("-", "").isalnum():
            raise ProtocolError(f"{job_id!r} is not a job id")
        self.root, self.id = root, job_id
        self.directory = os.path.join(root, "jobs", job_id, *[f"part{part}"] if part else [])
        self.artifacts = self.path("artifacts")
        self.locks = os.path.join(root, "locks")  # shared by all jobs
        # Short, because programs make sockets in it and a socket's path has about 100 bytes.
        self.tmp = os.path.join(root, "tmp", job_id[-8:] + (f"-{part}" if part else ""))
        self.stop_reason: str | None = None  # set inside the supervisor, so it works on a full disk
        self.described: dict[str, Message] = {}  # the artifacts that were hashed as they were made, by name
        self._journal: int | None = None

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)

    def exists(self) -> bool:
        return os.path.isdir(self.directory)

    def claim(self) -> bool:
        """True for exactly one caller, so a request that is sent twice starts one job."""
        try:
            os.makedirs(self.directory, 0o700)
        except FileExistsError:
            return False
        try:
            os.mkdir(self.artifacts)
            with open(self.path("reserve"), "wb") as file:
                file.write(os.urandom(_RESERVE_BYTES))  # zeros take no room where the file system compresses
        except OSError:
            disk.remove(self.directory)
            raise
        return True

    def supervise(self, work: Callable[[], None], *, with_locks: bool) -> None:
        """Start `work` as a daemon. A fork hands over the job's variables in memory, so they never reach a disk."""
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            os.setsid()
            null = os.open(os.devnull, os.O_RDWR)
            for descriptor in (0, 1, 2):
                os.dup2(null, descriptor)
            if not with_locks:
                signal.set_wakeup_fd(-1)
                os.closerange(3, 1024)
            if supervisor := os.fork():
                disk.write_json(self.path("supervisor.json"), processes.identify(supervisor))
            else:
                self._run_reporting_errors(work)
        finally:
            os._exit(0)

    def _run_reporting_errors(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # nobody would see a daemon's traceback
            if not os.path.exists(self.path("result.json")):
                self.finish({"failure": failure_of(error)})

    def submitted_ns(self) -> int:
        """By the file system's clock, which all machines that share this folder agree on."""
        return os.stat(Job(self.root, self.id).path("reserve")).st_mtime_ns

    def is_supervised_here(self) -> bool:
        owner = disk.read_json(self.path("supervisor.json"))
        return owner is not None and processes.is_alive(owner)

    def log(self, stream: str, data: bytes) -> None:
        """Append to the journal. One file holds every stream, so their order is kept."""
        if self._journal is None:
            self._journal = os.open(self.path("journal"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        record = _RECORD.pack(STREAMS.index(stream), len(data)) + data
        while record:
            record = record[os.write(self._journal, record) :]

    def say(self, text: str) -> None:
        self.log("progress", text.encode(errors="replace") + b"\n")

    def preview(self) -> bytes | None:
        """Returns the finished trace that a counter step has linked to, for the laptop to read meanwhile."""
        with contextlib.suppress(OSError), open(self.path("preview"), "rb") as file:
            return file.read()
        return None

    def cancel(self) -> None:
        if self.claim():
            # Its request may still be on the way, and must find the job already over.
            self.finish({"cancelled": True})
        disk.touch(self.path("cancel"))

    def cancelled(self) -> bool:
        return self.stop_reason is not None or os.path.exists(self.path("cancel"))

    def note_workspace(self, tree: str) -> None:
        """So that what the program wrote can be fetched even if the job is lost."""
        with contextlib.suppress(OSError):
            disk.write_json(self.path("if-lost.json"), {"workspace": tree})

    def finish(self, result: Message) -> None:
        limit = Limit(self.cancelled, None, _HASHING_GRACE_S)
        listed, left = artifacts.listing(self.artifacts, self.described, limit.check)
        result = {**result, "artifacts": listed}
        disk.remove(self.path("reserve"))
        if left:
            result["warnings"] = [*result.get("warnings", []), self._set_aside(left)]
        disk.write_json(self.path("result.json"), result)

    def _set_aside(self, names: list[str]) -> str:
        """Move artifacts that stay here out of the job's folder, which is emptied later. Returns a warning."""
        folder = os.path.join(self.root, "left", self.id)
        for name in names:
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
                os.rename(os.path.join(self.artifacts, name), os.path.join(folder, name))
        return (
            f"Some artifacts ({len(names):,} in all), such as {names[0]}, were unreadable or took too long to read "
            f"once the run was stopped. They are in {folder} on the target."
        )

    def result(self) -> Message | None:
        """None while the job runs."""
        alive = self.alive()  # first, because the supervisor writes its result and then exits
        result: Message | None = disk.read_json(self.path("result.json"))
        if result is not None or alive:
            return result
        if not self.exists() or os.path.exists(self.path("collected")):
            return {"lost": "The target has no record of it.", "artifacts": []}
        self._stop_strays()
        owner = disk.read_json(self.path("supervisor.json"))
        rebooted = owner and owner["boot_id"] != processes.boot_id()
        reason = "The target restarted." if rebooted else "Its supervisor was killed, or the disk filled up."
        listed, _ = artifacts.listing(self.artifacts, {}, lambda: None)
        return {**(disk.read_json(self.path("if-lost.json")) or {}), "lost": reason, "artifacts": listed}

    def alive(self) -> bool:
        owner = disk.read_json(self.path("supervisor.json"))
        if owner is None:
            starting = self.exists() and not os.path.exists(self.path("collected"))
            return starting and time.time() - os.stat(self.directory).st_mtime < _START_ALLOWANCE_S
        if owner["host"] != os.uname().nodename:
            # Another login node shares this folder, or a container was made anew. Only the heartbeat can tell.
            return time.time() - os.stat(self.path("supervisor.json")).st_mtime < _SILENCE_ALLOWANCE_S
        return processes.is_alive(owner)

    def keep_beating(self) -> None:
        while True:
            time.sleep(HEARTBEAT_S)
            with contextlib.suppress(OSError):
                os.utime(self.path("supervisor.json"))

    def forget(self) -> None:
        """Free the space, now that the client has everything. The marker keeps the id taken."""
        if self.exists():
            disk.touch(self.path("collected"))
            for name in set(os.listdir(self.directory)) - {"collected"}:
                disk.remove(self.path(name))
        self.remove_tmp()

    def remove_tmp(self) -> None:
        """A program may leave files there that cannot be removed, or folders nested too deeply to walk."""
        with contextlib.suppress(OSError, RecursionError):
            disk.remove(self.tmp)

    def remove(self) -> None:
        self.remove_tmp()
        disk.remove(self.directory)

    def _stop_strays(self) -> None:
        step = disk.read_json(self.path("step.json"))
        if step and processes.is_alive(step):
            processes.send(signal.SIGKILL, step["pid"], processes.descendants(step["pid"]))


def has_run_setup(result: Message) -> bool:
    """Whether `setup` ran in this job, rather than in an earlier one."""
    steps = result.get("steps", ())
    return any(step["kind"] == "setup" and not (step.get("reused") or step.get("was_waiting")) for step in steps)


def failure_of(error: Exception) -> str:
    if isinstance(error, OSError):
        return str(error)
    return f"chisel's agent has a bug, which is worth reporting ({type(error).__name__}: {error})"


class JournalReader:
    """Yields a job's output from given offsets, and more of it on each later call."""

    def __init__(self, job: Job, offsets: dict[str, int]) -> None:
        self._path = job.path("journal")
        self._skip = [offsets.get(stream, 0) for stream in STREAMS]
        self._position = 0

    def news(self) -> Iterator[tuple[str, bytes]]:
        if not os.path.exists(self._path):
            return
        with open(self._path, "rb") as file:
            file.seek(self._position)
            while len(prefix := file.read(_RECORD.size)) == _RECORD.size:
                stream, size = _RECORD.unpack(prefix)
                data = file.read(size)
                if len(data) < size:
                    return
                self._position += _RECORD.size + size
                skipped = min(size, self._skip[stream])
                self._skip[stream] -= skipped
                if skipped < size:
                    yield STREAMS[stream], data[skipped:]
