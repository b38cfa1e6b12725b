"""Frames to and from one running agent."""

import contextlib
import functools
import os
import queue
import shutil
import threading
import time
from types import TracebackType
from typing import Self

from chisel.errors import LinkDropped, TargetError, UsageError
from chisel.model.target import Target
from chisel.remote.link import openssh, preconnect, ssh_errors
from chisel.remote.link.bootstrap import Hello, agent_hash
from chisel.remote.link.pipe import Child, Pipe, ProcessPipe
from chisel_agent import protocol
from chisel_agent.protocol import Message

SILENCE_S = 300.0  # how long an agent may take to answer a request, or to read one
_MOST_NOISE_BYTES = 16 << 20
_TICK_S = 0.2  # Windows delivers Ctrl-C only between waits
_WRITE_BYTES = 2 << 20  # more than a piece of an upload, which then needs no copy


class AgentMissing(LinkDropped):
    """The target no longer has the agent that we sent it before."""


class LoginGated(LinkDropped):
    """A new droplet's image answered the login with "please wait", in place of our command."""


class Silent(LinkDropped):
    """The link is up as far as we can tell, but the agent neither answers nor reads."""

    def __init__(self, host: str) -> None:
        super().__init__(f"{host} stopped answering.", "Check your network and that machine.")


class Connection:
    """Opens without waiting, so that the first requests are on their way before the agent has answered.

    Every wait has a limit. It is counted in ticks, so the time for which this process is suspended is left out.
    """

    def __init__(self, target: Target, pipe: Pipe, hello: Hello) -> None:
        self._target, self._pipe = target, pipe
        self._buffer = b""
        self._closed = self._greeted = self._failed = False
        self._ending: TargetError | None = None  # once raised, it answers every later call
        self._writing: bytes | None = None
        # A thread reads, so that neither side ever blocks the other and Ctrl-C always gets through.
        self._inbox: queue.Queue[tuple[Message, bytes] | TargetError | None] = queue.Queue(64)
        threading.Thread(target=self._read_frames, daemon=True).start()
        threading.Thread(target=self._limit_writes, daemon=True).start()
        self._write(hello.payload)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close(abort=error is not None)

    def close(self, *, abort: bool = False) -> None:
        self._closed = True
        if abort:
            self._pipe.abort()
        else:
            self._pipe.close()

    def another(self) -> "Connection | None":
        """Opens a connection to a second agent, if the link has a channel to spare."""
        hello = Hello(self._target.remote_dir)
        pipe = self._pipe.another(hello.remote_command())
        return Connection(self._target, pipe, hello) if pipe else None

    def send(self, kind: str, body: bytes = b"", **fields: object) -> None:
        try:
            frame = protocol.encode({"type": kind, **fields}, body)
        except protocol.ProtocolError as error:
            raise UsageError(f"The request is too large: {error}.", "Send fewer files, or shorter paths.") from error
        if self._failed or self._ending or not self._write(frame):
            while True:
                self.receive()  # ends by raising the reason

    def receive(self, patience_s: float = SILENCE_S) -> tuple[Message, bytes]:
        waited_s = 0.0
        while self._ending is None:
            try:
                item = self._inbox.get(timeout=_TICK_S)
            except queue.Empty:
                waited_s += _TICK_S
                may_be_typing = not self._greeted and not self._target.known_hosts  # a password or a second factor
                if waited_s > patience_s and not (may_be_typing and waited_s <= SILENCE_S):
                    self._ending = Silent(self._target.name)
            else:
                if isinstance(item, tuple):
                    return item
                self._ending = self._ending or item or self._pipe.failure()
        raise self._ending

    def _write(self, data: bytes) -> bool:
        try:
            for start in range(0, len(data), _WRITE_BYTES):
                self._writing = data[start : start + _WRITE_BYTES]
                self._pipe.write(self._writing)
        except (OSError, ValueError):  # the second means that `_limit_writes` has closed the pipe
            return False
        finally:
            self._writing = None
        return True

    def _limit_writes(self) -> None:
        """A blocked write has no time limit of its own, so this thread ends the link under it."""
        blocked_s = 0.0
        while not self._closed:
            before = self._writing
            time.sleep(_TICK_S)
            blocked_s = blocked_s + _TICK_S if before is not None and before is self._writing else 0.0
            if blocked_s > SILENCE_S:
                self._ending = Silent(self._target.name)
                self.close(abort=True)

    def _agent_error(self, message: str, cause: str) -> TargetError:
        folder = self._target.remote_dir
        if cause == "request":
            hint = f"Run the command again. If it repeats, remove {folder}/agents there."
            return TargetError(f"chisel's agent on {self._target.name} could not follow a request: {message}.", hint)
        first = f"Free some space in {folder}" if cause == "full" else f"Check that you can write to {folder}"
        hint = f"{first} there, or name another folder with CHISEL_REMOTE_DIR."
        return TargetError(f"chisel's agent on {self._target.name} failed: {message}.", hint)

    def _read_frames(self) -> None:
        try:
            self._skip_login_noise()
            self._greeted = True
            while not self._closed:
                message, body = protocol.decode(self._read)
                protocol.check(message, protocol.ANSWERS)
                if message["type"] == "error":
                    raise self._agent_error(message["message"], message["cause"])
                self._deliver((message, body))
        except (EOFError, OSError, ValueError):
            self._deliver(None)
        except protocol.ProtocolError as error:
            hint = "Check that nothing in the login shell's start-up files prints in the background."
            self._deliver(LinkDropped(f"{self._target.name} sent something unreadable: {error}.", hint))
        except TargetError as error:
            self._deliver(error)

    def _deliver(self, item: tuple[Message, bytes] | TargetError | None) -> None:
        self._failed = isinstance(item, TargetError)  # so that an upload stops at once
        while not self._closed:
            with contextlib.suppress(queue.Full):
                return self._inbox.put(item, timeout=0.5)
        return None

    def _skip_login_noise(self) -> None:
        marker, seen = f"\n{agent_hash()} ".encode(), b""
        while b"\n" not in (after := seen.partition(marker)[2]):
            data = self._pipe.read(1 << 16)
            if not data and b"while we get your droplet ready" in seen:
                raise LoginGated(f"{self._target.name} is still setting itself up.", "Try again in a few minutes.")
            if not data:
                raise EOFError
            seen += data
            if len(seen) > _MOST_NOISE_BYTES:
                raise TargetError(f"The login on {self._target.name} never stops printing.", "Check its shell's files.")
        line, _, self._buffer = after.partition(b"\n")
        state, _, reason = line.decode(errors="replace").partition(" ")
        if state == "missing":
            raise AgentMissing(f"chisel's agent is gone from {self._target.name}.", "Run the command again.")
        if state != "ready":
            raise self._agent_error(reason, "full" if "No space" in reason or "quota" in reason else "files")

    def _read(self, size: int) -> bytes:
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        return data or self._pipe.read(min(size, 1 << 20))


def open_pipe(target: Target, hello: Hello, interactive: bool) -> Pipe:
    if target.ssh is None:
        child = preconnect.take(command := hello.local_command())
        preconnect.settle([command] if hello.workspace else [])
        return ProcessPipe(child or Child(command), functools.partial(ssh_errors.explain, target.name))
    has_openssh = shutil.which("ssh") is not None
    kind = os.environ.get("CHISEL_SSH") or ("openssh" if has_openssh else "paramiko")
    if kind == "paramiko":
        from chisel.remote.link.paramiko_pipe import ParamikoPipe

        return ParamikoPipe(target, hello.remote_command(), interactive)
    if kind != "openssh" or not has_openssh:
        hint = "Set it to paramiko, or to openssh where ssh is on PATH."
        raise UsageError(f"CHISEL_SSH={kind} names no link that this machine has.", hint)
    return openssh.open_pipe(target, hello, interactive)
