"""Runs one chisel command in a worker process, passes on its progress, and returns its JSON."""

import queue
import signal
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import anyio
import anyio.lowlevel
from mcp.server.mcpserver import Context

from chisel.errors import ChiselError
from chisel.mcp.truncate import clipped, tail
from chisel.model.codec import Json
from chisel.model.safe_text import plain
from chisel.pipeline import worker

Option = str | float | bool | Sequence[str] | Mapping[str, str | float] | None

_POLL_S = 0.05
_MAX_SILENCE_S = 10.0
_MAX_MESSAGE_CHARS = 300
# These statuses become tool errors. The others describe the user's code, so they are ordinary results.
_ERROR_STATUSES = ("error", "target_failed", "lost", "cancelled")


@dataclass(frozen=True)
class Command:
    """A command line. Values are joined to their options and operands follow `--`, so none can pass for an option."""

    name: str
    options: Mapping[str, Option] = field(default_factory=dict)
    operands: Sequence[str | None] = ()
    stoppable: bool = True

    def with_options(self, options: Mapping[str, Option]) -> Self:
        return replace(self, options={**self.options, **options})

    def arguments(self) -> list[str]:
        options = [word for name, value in self.options.items() for word in _option_arguments(f"--{name}", value)]
        return [self.name, "--json", *options, "--", *(word for word in self.operands if word is not None)]


def _option_arguments(flag: str, value: Option) -> list[str]:
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [f"{flag}={name}={setting}" for name, setting in value.items()]
    if isinstance(value, str | int | float):
        return [f"{flag}={value}"]
    return [f"{flag}={item}" for item in value]


class Notifier:
    """Reports one call's progress to the client. It counts messages, because a run does not know its length."""

    def __init__(self, context: Context[Any, Any]) -> None:
        self._context, self._count = context, 0
        self._last, self._last_at = "Working", anyio.current_time()
        self.warnings: list[str] = []

    async def note(self, text: str) -> None:
        self._count, self._last, self._last_at = self._count + 1, text, anyio.current_time()
        await self._context.report_progress(self._count, message=clipped(plain(text), _MAX_MESSAGE_CHARS))

    async def warn(self, text: str) -> None:
        if plain(text) not in self.warnings:
            self.warnings.append(plain(text))
        await self.note(f"warning: {text}")

    async def pause(self) -> None:
        """Sleeps briefly. It repeats the last message now and then, because clients give up on a silent call."""
        if anyio.current_time() - self._last_at > _MAX_SILENCE_S:
            await self.note(self._last)
        await anyio.sleep(_POLL_S)


async def run(command: Command, notifier: Notifier) -> Json:
    """If the call is cancelled, this ends only once the job has stopped and any droplet is accounted for."""
    # A hang-up acts as Ctrl-C, so a job is stopped and a boot is undone even if the server is killed.
    signal_on_hangup = signal.SIGINT if command.stoppable else None
    task = worker.Task("chisel.cli.mcp:run_command", (command.arguments(),), signal_on_hangup)
    events: queue.SimpleQueue[worker.Event] = queue.SimpleQueue()
    # Standard error is a file, because a pipe would break with the server while the worker is still tidying up.
    with tempfile.TemporaryFile(prefix="chisel-") as stderr:
        process = worker.Worker(task, events.put, stderr)
        try:
            last = await _follow(events, notifier)
        finally:
            process.hang_up()
            with anyio.CancelScope(shield=True):
                while process.is_running:
                    await anyio.sleep(_POLL_S)
        if isinstance(last, worker.Crash):
            raise ChiselError(
                f"`chisel {command.name}` ended with the code {last.exit_code} and no result:\n{tail(stderr)}\n",
                "`history` lists any run that it had started, and `status` any droplet.",
            )
    if isinstance(last.value, ChiselError):
        raise last.value
    document: Json = last.value
    return document


async def _follow(events: queue.SimpleQueue[worker.Event], notifier: Notifier) -> worker.Result | worker.Crash:
    while True:
        if events.empty():
            await notifier.pause()
            continue
        match event := events.get():
            case worker.Note(text):
                await notifier.note(text)
            case worker.Warn(text):
                await notifier.warn(text)
            case worker.Result() | worker.Crash():
                return event
        await anyio.lowlevel.checkpoint()


def checked(document: Json) -> Json:
    """Returns the document, or raises if the call was wrong or chisel or the target failed."""
    if document.get("status") not in _ERROR_STATUSES:
        return document
    error = document.get("error") or {"message": f"The run's status is {document['status']}.", "hint": ""}
    where = f" The run's logs are in {document['directory']}." if document.get("directory") else ""
    raise ChiselError(error["message"], error["hint"] + where)
