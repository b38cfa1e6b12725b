"""The narrow interface that every kind of link offers, and its form for a child process."""

import contextlib
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from typing import Protocol

from chisel.errors import TargetError


class Pipe(Protocol):
    def write(self, data: bytes) -> None:
        """Raises OSError once the other end is gone."""

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, and none at the end."""

    def another(self, command: str) -> "Pipe | None":
        """A second channel to the same machine, where that can be tried without a second login."""

    def failure(self) -> TargetError:
        """Why the pipe ended."""

    def close(self) -> None:
        """Deliver what was written, then let go."""

    def abort(self) -> None:
        """Let go at once."""


class Child:
    def __init__(self, argv: list[str]) -> None:
        # A file, since a control master inherits it and a pipe would then never end.
        self.stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.stderr, bufsize=0
        )

    def complaint(self) -> str:
        self.stderr.seek(max(0, os.fstat(self.stderr.fileno()).st_size - 8192))
        return self.stderr.read().decode(errors="replace")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class ProcessPipe:
    def __init__(
        self, child: Child, explain: Callable[[int | None, str], TargetError], again: list[str] | None = None
    ) -> None:
        self._child, self._explain, self._again = child, explain, again
        self._process = child.process
        assert self._process.stdin
        assert self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout

    def write(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            view = view[self._stdin.write(view) :]

    def read(self, size: int) -> bytes:
        return self._stdout.read(size)

    def another(self, command: str) -> "ProcessPipe | None":
        return ProcessPipe(Child([*self._again, command]), self._explain) if self._again else None

    def failure(self) -> TargetError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        return self._explain(self._process.returncode, self._child.complaint())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._stdin.close()
        self._child.stderr.close()
        # No waiting: that costs a round trip, and the process ends by itself once its input has.
        threading.Thread(target=self._process.wait, daemon=True).start()

    def abort(self) -> None:
        self._child.kill()
        self.close()
