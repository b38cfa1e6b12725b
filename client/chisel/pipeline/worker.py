"""Runs one function in a process of its own, and passes what it reports to the parent as typed events.

Side-by-side runs start a worker for each target, and the MCP server starts one for each call. The parent writes a
pickled `Task` to the worker's standard input, and after that single control bytes. The worker writes pickled events to
its standard output. Nothing goes on the command line, so the values of variables stay out of the process list.
"""

import contextlib
import os
import pickle
import pkgutil
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

from chisel.errors import ChiselError, UsageError
from chisel.model.progress import Progress

_INTERRUPT, _YES, _NO = b"i", b"y", b"n"
_LENGTH_BYTES = 4


@dataclass(frozen=True)
class Task:
    function: str  # "module:name". It is called with a Progress, and then with `arguments`.
    arguments: tuple[Any, ...]
    signal_on_hangup: signal.Signals | None  # The worker sends this to itself if its parent hangs up or dies.


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Warn:
    text: str


@dataclass(frozen=True)
class Output:
    stream: str
    data: bytes


@dataclass(frozen=True)
class Transfer:
    label: str
    done_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class Question:
    """The worker waits until the parent calls `Worker.answer`."""

    text: str
    unasked: bool


@dataclass(frozen=True)
class Result:
    """The last event. `value` is what the function returned, or the ChiselError that ended it."""

    value: Any


@dataclass(frozen=True)
class Crash:
    """The last event of a worker that ended without a result."""

    exit_code: int


Event = Note | Warn | Output | Transfer | Question | Result | Crash


def interrupted_early() -> ChiselError:
    error = ChiselError("Interrupted before a run started.", "`chisel status` shows whether any droplet is left.")
    error.status = "cancelled"
    return error


class Worker:
    """The parent's handle on a worker process. `on_event` is called from another thread."""

    def __init__(self, task: Task, on_event: Callable[[Event], None], stderr: IO[bytes] | None = None) -> None:
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
            if stderr is not None:
                flags |= subprocess.CREATE_NO_WINDOW
        # The worker gets its own session. Otherwise one Ctrl-C would reach it twice, and a second one means "stop
        # waiting". MCP clients also kill the server's process group sooner than a job can be stopped.
        self._process = subprocess.Popen(
            # With -m, the events would be pickled as classes of __main__.
            [sys.executable, "-P", "-c", f"from {__name__} import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
            creationflags=flags,
        )
        data = pickle.dumps(task)
        self._send(len(data).to_bytes(_LENGTH_BYTES) + data)
        threading.Thread(target=self._read_events, args=(on_event,), daemon=True).start()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> None:
        self._process.wait()

    def interrupt(self) -> None:
        """Acts as one Ctrl-C in the worker. A signal handler may call this."""
        self._send(_INTERRUPT)

    def answer(self, agreed: bool) -> None:
        self._send(_YES if agreed else _NO)

    def hang_up(self) -> None:
        """Closes the control pipe. To the worker, this looks the same as the death of its parent."""
        assert self._process.stdin
        self._process.stdin.close()

    def _send(self, data: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # The worker has ended, which its last event reports.
            _write_all(self._process.stdin.fileno(), data)

    def _read_events(self, on_event: Callable[[Event], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                event = pickle.load(pipe)
                on_event(event)
                if isinstance(event, Result):
                    return
        on_event(Crash(self._process.wait()))


class _Relay(Progress):
    """The worker's end of the pipes. Threads read and write them, so an interrupt never cuts a message in two."""

    def __init__(self, control: int, events: int) -> None:
        self._control, self._events = control, events
        self._outbox: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_events, daemon=True)
        self._writer.start()

    def note(self, text: str) -> None:
        self._outbox.put(Note(text))

    def warn(self, text: str) -> None:
        self._outbox.put(Warn(text))

    def output(self, stream: str, data: bytes) -> None:
        self._outbox.put(Output(stream, bytes(data)))

    def transfer(self, label: str, done_bytes: int, total_bytes: int) -> None:
        self._outbox.put(Transfer(label, done_bytes, total_bytes))

    def confirm(self, question: str, *, unasked: bool) -> bool:
        self._outbox.put(Question(question, unasked))
        return self._answers.get()

    def finish(self, result: Result) -> None:
        self._outbox.put(result)
        self._writer.join()

    def _write_events(self) -> None:
        event = None
        with contextlib.suppress(OSError):  # Losing the parent must not stop a deletion that is under way.
            while not isinstance(event, Result):
                event = self._outbox.get()
                _write_all(self._events, pickle.dumps(event))

    def listen(self, signal_on_hangup: signal.Signals | None) -> None:
        while byte := os.read(self._control, 1):
            if byte == _INTERRUPT:
                signal_main_thread(signal.SIGINT)
            else:
                self._answers.put(byte == _YES)
        if signal_on_hangup:
            signal_main_thread(signal_on_hangup)


def main() -> None:
    control, events = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Nothing that a library prints may land among the events.
    task = pickle.loads(_read_exactly(control, int.from_bytes(_read_exactly(control, _LENGTH_BYTES))))
    relay = _Relay(control, events)
    relay.finish(Result(_run(task, relay)))


def _run(task: Task, relay: _Relay) -> Any:
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # The parent may have had it ignored.
        threading.Thread(target=relay.listen, args=(task.signal_on_hangup,), daemon=True).start()
        return pkgutil.resolve_name(task.function)(relay, *task.arguments)
    except KeyboardInterrupt:
        return interrupted_early()
    except ChiselError as error:
        return error
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        return UsageError(f"{error.strerror or error}{where}.", "Check that path, and the free space.")
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def signal_main_thread(number: signal.Signals) -> None:
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)  # This also ends a blocking call.


def _write_all(descriptor: int, data: bytes) -> None:
    """Uses no buffer, so it is safe in a signal handler and leaves nothing to flush into a broken pipe."""
    while data:
        data = data[os.write(descriptor, data) :]


def _read_exactly(descriptor: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := os.read(descriptor, size - len(data))):
            sys.exit(1)
        data += piece
    return data
