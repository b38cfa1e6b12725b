"""The judge's side of the workers: starting them, asking them, and bounding their time and memory."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import sys
import time
from typing import Any, Callable, Iterator

from chisel_probes.bench.results import Json, Rejected
from chisel_probes.bench.shared_memory import SharedBuffer
from chisel_probes.bench.worker import Worker

_LONGEST_ANSWER_BYTES = 4 << 20
_PR_SET_PDEATHSIG = 1
_MEMORY_SHARE = 0.8


class Raised(Rejected):
    """The user's code raised an exception."""

    def __init__(self, answer: Json) -> None:
        name = str(answer["raised"])
        exact = {
            "SystemExit": "exited early",
            "OutOfMemoryError": "ran out of memory",
            "MemoryError": "ran out of memory",
        }
        said = str(answer["said"])
        code = "missing_module" if "No module named" in said else None  # Python's text, which a library may wrap
        super().__init__("invalid", exact.get(name, f"raised {name}"), said, code)
        self.traceback = str(answer["traceback"])
        self.has_broken_the_gpu = "CUDA error" in said or "HIP error" in said  # its process can launch no more


class WorkerProcess:
    """One worker. Between its turns it is stopped, so nothing of its own can slow another or work ahead."""

    def __init__(
        self, spec: Json, inputs: SharedBuffer, others: list[WorkerProcess], forget: Callable[[], None]
    ) -> None:
        self.outputs, self.role = SharedBuffer(), "reference"
        self._limit_s, self._most_bytes = spec["timeout_s"], _MEMORY_SHARE * available_bytes()
        (asked, self._asking), (self._answers, answering) = os.pipe(), os.pipe()
        self._pending, self._turn = b"", ""
        self._status: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                forget()
                for worker in (*others, self):  # above all, the reference's outputs
                    worker._close(buffer=worker is not self)
                _serve(spec, inputs, self.outputs, asked, answering)
            finally:
                os._exit(1)
        for descriptor in (asked, answering):
            os.close(descriptor)
        with contextlib.suppress(OSError):
            os.setpgid(self.pid, self.pid)

    def _close(self, buffer: bool) -> None:
        for descriptor in (self._asking, self._answers, *([self.outputs.descriptor] if buffer else [])):
            os.close(descriptor)

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        self.signal(signal.SIGCONT)
        try:
            yield
        except Rejected as rejected:
            rejected.subject = self.role
            raise
        finally:
            self.signal(signal.SIGSTOP)

    def ask(self, action: str, **arguments: Any) -> Json:
        with self.awake():
            self.send(action, **arguments)
            return self.receive()

    def send(self, action: str, **arguments: Any) -> None:
        self._turn = os.urandom(8).hex()  # an answer without it is not the worker's
        with contextlib.suppress(BrokenPipeError):  # hearing it will tell why
            _write(self._asking, {"do": action, "turn": self._turn, **arguments})

    def receive(self) -> Json:
        give_up_at = time.monotonic() + self._limit_s
        while b"\n" not in self._pending:
            if select.select([self._answers], [], [], 0.05)[0]:
                data = os.read(self._answers, 1 << 16)
                self._pending += data
                if not data or len(self._pending) > _LONGEST_ANSWER_BYTES:
                    raise self._dismissed(None if not data else "wrote into the harness's channel")
            elif self._has_ended():
                raise self._dismissed(None)
            elif self._most_bytes and _kilobytes(f"{self.pid}/status", "RssAnon") * 1024 > self._most_bytes:
                raise self._dismissed("ran out of memory")
            if time.monotonic() > give_up_at:
                raise self._dismissed(f"gave no answer within {self._limit_s:g} s", "no_answer")
        line, _, self._pending = self._pending.partition(b"\n")
        try:
            answer: Json = json.loads(line)
            if answer["turn"] != self._turn:
                raise ValueError
            if "raised" in answer:
                raise Raised(answer)
            if "rejected" in answer:
                raise Rejected("invalid", str(answer["rejected"]))
        except (ValueError, TypeError, LookupError):
            raise self._dismissed("wrote into the harness's channel") from None
        return answer

    def stop(self) -> None:
        self.signal(signal.SIGKILL)
        if self._status is None:
            self._status = os.waitpid(self.pid, 0)[1]

    def _has_ended(self) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self._status = status if pid else None
        return self._status is not None

    def _dismissed(self, problem: str | None, code: str | None = None) -> Rejected:
        for _ in range(0 if problem else 100):  # its pipe closes a moment before its status can be read
            if not self._has_ended():
                time.sleep(0.02)
        self.stop()
        if problem is None and os.WIFSIGNALED(self._status or 0):
            name = signal.Signals(os.WTERMSIG(self._status or 0)).name
            problem = f"was killed by {name}" + (", perhaps for want of memory" if name == "SIGKILL" else "")
        return Rejected("invalid", problem or f"exited early, with code {os.WEXITSTATUS(self._status or 0)}", code=code)

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.pid, number)


def ask_all(workers: list[WorkerProcess], action: str, meanwhile: Callable[[], object] = lambda: None) -> None:
    """For the harness's own slow steps, which time nothing."""
    for worker in workers:
        worker.signal(signal.SIGCONT)
        worker.send(action)
    meanwhile()
    for worker in workers:
        with worker.awake():
            worker.receive()


def stop_all(workers: list[WorkerProcess]) -> None:
    """Together, since each takes a while to let go of the GPU."""
    for worker in workers:
        worker.signal(signal.SIGKILL)
    for worker in workers:
        worker.stop()


def _serve(spec: Json, inputs: SharedBuffer, outputs: SharedBuffer, asked: int, answering: int) -> None:
    os.setpgid(0, 0)
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    pid, turn = os.getpid(), ""

    def send(message: Json) -> None:
        _write(answering, {**message, "turn": turn})

    worker = Worker(spec, inputs, outputs, send)
    sys.argv[:] = sys.argv[:1]
    with open(asked, "rb") as questions:
        for line in questions:
            turn = (question := json.loads(line)).pop("turn")
            answer = worker.obey(question)
            if os.getpid() != pid:
                return  # a fork of the candidate's
            send(answer)


def _write(descriptor: int, message: Json) -> None:
    data = json.dumps(message).encode() + b"\n"
    while data:
        data = data[os.write(descriptor, data) :]


def available_bytes() -> int:
    return _kilobytes("meminfo", "MemAvailable") * 1024


def _kilobytes(name: str, key: str) -> int:
    """0 where there is no /proc."""
    with contextlib.suppress(OSError), open(f"/proc/{name}") as file:
        return next((int(line.split()[1]) for line in file if line.startswith(key + ":")), 0)
    return 0
