"""The process of one target.

It reads a pickled request with its batch, and then single bytes from standard input. It writes pickled events to
standard output. Both pipes lead only to its parent, and keep the values of -e out of the list of processes.
"""

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
from dataclasses import replace
from typing import Any, BinaryIO

from chisel import pipeline
from chisel.errors import ChiselError, UsageError
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.model.status import Interrupted
from chisel.pipeline import split_request

INTERRUPT, YES, NO = b"i", b"y", b"n"
Event = tuple[str, tuple[Any, ...]]


def not_started() -> ChiselError:
    error = ChiselError("Interrupted before a run started.", "`chisel status` shows whether any droplet is left.")
    error.status = "cancelled"
    return error


class _Relay(Progress):
    """Threads do the reading and writing, so that an interrupt never cuts a message in two."""

    def __init__(self, orders: int, events: BinaryIO) -> None:
        self._orders, self._events = orders, events
        self._outbox: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def note(self, text: str) -> None:
        self._outbox.put(("note", (text,)))

    def warn(self, text: str) -> None:
        self._outbox.put(("warn", (text,)))

    def output(self, stream: str, data: bytes) -> None:
        self._outbox.put(("output", (stream, bytes(data))))

    def transfer(self, label: str, done_bytes: int, total_bytes: int) -> None:
        self._outbox.put(("transfer", (label, done_bytes, total_bytes)))

    def confirm(self, question: str, *, unasked: bool) -> bool:
        self._outbox.put(("confirm", (question, unasked)))
        return self._answers.get()

    def finish(self, result: Run | ChiselError) -> None:
        self._outbox.put(("result", (result,)))
        self._writer.join()

    def _write(self) -> None:
        kind = None
        # Losing the parent must not stop a deletion that is under way.
        with contextlib.suppress(OSError):
            while kind != "result":
                kind, arguments = self._outbox.get()
                self._events.write(pickle.dumps((kind, arguments)))
                self._events.flush()

    def listen(self) -> None:
        while order := os.read(self._orders, 1):
            if order == INTERRUPT:
                _signal_main_thread(signal.SIGINT)
            else:
                self._answers.put(order == YES)
        # The parent was killed. As for a single run, a boot is undone, and a job stays for `chisel attach`.
        _signal_main_thread(signal.SIGTERM)


def _signal_main_thread(number: signal.Signals) -> None:
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)  # which also ends a blocking call


def _work(request: Request, batch: str, relay: _Relay) -> Run | ChiselError:
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=relay.listen, daemon=True).start()
        run = pipeline.execute(split_request.for_vendor(request, relay), relay, batch=batch)
    except Interrupted as interrupted:
        run = interrupted.run
    except KeyboardInterrupt:
        return not_started()
    except ChiselError as error:
        return error
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        return UsageError(f"{error.strerror or error}{where}.", "Check that path, and the free space.")
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return replace(run)  # a copy has no timeline, which is large


def _read_exactly(descriptor: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := os.read(descriptor, size - len(data))):
            sys.exit(1)
        data += piece
    return data


def main() -> None:
    orders, events = os.dup(0), open(os.dup(1), "wb")  # noqa: SIM115 - it lasts as long as the process
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # nothing that a library prints may land among the events
    request, batch = pickle.loads(_read_exactly(orders, int.from_bytes(_read_exactly(orders, 4))))
    relay = _Relay(orders, events)
    relay.finish(_work(request, batch, relay))


if __name__ == "__main__":
    main()
