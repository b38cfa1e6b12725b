"""Runs one command of chisel's, passes on its progress, and returns its JSON."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

import anyio
import anyio.abc
import anyio.lowlevel
from mcp.server.mcpserver import Context

from chisel.errors import ChiselError
from chisel.mcp.truncate import clipped, tail
from chisel.model.codec import Json

Option = str | float | bool | Sequence[str] | Mapping[str, str | float] | None

_POLL_S = 0.05
_QUIET_S = 10.0
_NOTE = re.compile(rb"^(?:chisel: |(?=warning: ))(.+?)\r?$", re.MULTILINE)
_LONGEST_NOTE = 300
_MOST_READ_BYTES = 1 << 16
# The others say something of the user's code, and so are results.
_FAULTS = ("error", "target_failed", "lost", "cancelled")


@dataclass(frozen=True)
class Command:
    """A value is joined to its option, and operands follow `--`, so no text can be read as an option."""

    name: str
    options: Mapping[str, Option] = field(default_factory=dict)
    operands: Sequence[str | None] = ()
    stoppable: bool = True

    def having(self, options: Mapping[str, Option]) -> Self:
        return replace(self, options={**self.options, **options})

    def arguments(self) -> list[str]:
        options = [word for name, value in self.options.items() for word in _words(f"--{name}", value)]
        return [self.name, "--json", *options, "--", *(word for word in self.operands if word is not None)]


def _words(flag: str, value: Option) -> list[str]:
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [f"{flag}={name}={setting}" for name, setting in value.items()]
    return [f"{flag}={each}" for each in ([value] if isinstance(value, str | int | float) else value)]


class Notifier:
    """Progress for one call. It counts messages, since a run does not know its length."""

    def __init__(self, context: Context[Any, Any]) -> None:
        self._context, self._count = context, 0
        self._last, self._last_at = "Working", anyio.current_time()
        self.warnings: dict[str, None] = {}  # in order, each once

    async def say(self, message: str) -> None:
        self._count, self._last, self._last_at = self._count + 1, message, anyio.current_time()
        if message.startswith("warning: "):
            self.warnings[message.removeprefix("warning: ")] = None
        await self._context.report_progress(self._count, message=message)

    async def pause(self) -> None:
        """Repeats the last message now and then, since clients give up on a call that stays silent."""
        if anyio.current_time() - self._last_at > _QUIET_S:
            await self.say(self._last)
        await anyio.sleep(_POLL_S)


async def run(command: Command, notifier: Notifier) -> Json:
    """Cancelled, it ends only once the job has stopped and any droplet is accounted for."""
    with _spool() as (stdout, printed), _spool() as (stderr, said):
        child = await _start(stdout, stderr)
        assert child.stdin
        try:
            orders = {"arguments": command.arguments(), "stoppable": command.stoppable}
            with contextlib.suppress(anyio.BrokenResourceError):  # it has died, and its last words say why
                await child.stdin.send(json.dumps(orders).encode() + b"\n")
            await _follow(child, said, notifier)
        finally:
            with anyio.CancelScope(shield=True):
                await child.stdin.aclose()
                await child.wait()
        try:
            document: Json = json.loads(printed.read())
        except ValueError:
            message = f"`chisel {command.name}` ended with the code {child.returncode} and no result:\n{tail(said)}\n"
            raise ChiselError(
                message, "`history` lists any run that it had started, and `status` any droplet."
            ) from None
    return document


def checked(document: Json) -> Json:
    """Raises if chisel or the target failed, or the call was wrong."""
    if document.get("status") not in _FAULTS:
        return document
    error = document.get("error") or {"message": f"The run's status is {document['status']}.", "hint": ""}
    where = f" The run's logs are in {document['directory']}." if document.get("directory") else ""
    raise ChiselError(error["message"], error["hint"] + where)


async def _start(stdout: IO[bytes], stderr: IO[bytes]) -> anyio.abc.Process:
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    # In its own session: clients kill a server's process group soon after they hang up, and stopping takes longer.
    return await anyio.open_process(
        [sys.executable, "-P", "-m", "chisel.mcp.child"],
        stdout=stdout,
        stderr=stderr,
        env={**os.environ, "PYTHONIOENCODING": "utf-8"},
        start_new_session=True,
        creationflags=flags,
    )


async def _follow(child: anyio.abc.Process, said: IO[bytes], notifier: Notifier) -> None:
    unfinished = b""
    while True:
        has_ended, data = child.returncode is not None, said.read(_MOST_READ_BYTES)
        lines, _, unfinished = (unfinished[-_MOST_READ_BYTES:] + data).rpartition(b"\n")
        for note in _NOTE.findall(lines):
            await notifier.say(clipped(note.decode(errors="replace"), _LONGEST_NOTE))
        if data:
            await anyio.lowlevel.checkpoint()
        elif has_ended:
            return
        else:
            await notifier.pause()


@contextlib.contextmanager
def _spool() -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """A file's two ends. A pipe would break with the server, in the middle of the child's tidying up."""
    descriptor, path = tempfile.mkstemp(prefix="chisel-")
    try:
        with open(descriptor, "wb") as writing, open(path, "rb") as reading:
            with contextlib.suppress(OSError):  # Windows removes no open file
                os.unlink(path)
            yield writing, reading
    finally:
        with contextlib.suppress(OSError):
            os.unlink(path)
