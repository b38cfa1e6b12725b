"""Runs on several targets side by side, with a worker process for each.

One thread handles the events of all the workers, so their output and their questions never interleave.
"""

import contextlib
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

from chisel import pipeline
from chisel.errors import ChiselError, TargetError
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.model.status import Interrupted
from chisel.model.target import Target
from chisel.pipeline import choose_target, split_request, worker
from chisel.remote.link.session import Remote

Outcome = Run | ChiselError
_POLL_S = 0.2  # On Windows, a signal does not end a wait.


class _QuestionDropped(BaseException):
    """Ends the wait for an answer. KeyboardInterrupt cannot do that, because the prompt catches it."""


def execute(requests: list[Request], progresses: list[Progress], *, at_terminal: bool = False) -> list[Outcome]:
    """Returns each request's run, or the error that kept it from starting. Ctrl-C and SIGTERM stop them all."""
    outcomes: dict[int, Outcome] = {}
    if at_terminal:
        for index, request in enumerate(requests):
            try:
                _log_in(request, progresses[index])
            except ChiselError as error:
                outcomes[index] = error
    workers = _Workers(progresses, outcomes)
    with _on_signals(workers.interrupt):
        try:
            for index, request in enumerate(requests):
                if index not in outcomes:
                    workers.start(index, request)
            workers.follow()
        except BaseException:
            workers.interrupt()  # Whatever went wrong here, no droplet may go on booting.
            raise
        finally:
            workers.wait()
    return [outcomes[index] for index in range(len(requests))]


def run_target(progress: Progress, request: Request, batch: str) -> Run:
    """Runs one target's request, in its worker process."""
    try:
        run = pipeline.execute(split_request.for_vendor(request, progress), progress, batch=batch)
    except Interrupted as interrupted:
        run = interrupted.run
    return replace(run)  # The copy leaves out the timeline, which is large.


def _log_in(request: Request, progress: Progress) -> None:
    """Opens a connection that the worker then shares. A worker has no terminal, so it cannot ask for a password."""
    target = choose_target.choose(request.host) if request.host else None
    if isinstance(target, Target) and target.ssh:
        with Remote(target, progress, request.python or target.python) as remote:
            remote.probe()


@contextlib.contextmanager
def _on_signals(action: Callable[[], None]) -> Iterator[None]:
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                previous[number] = signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Workers:
    """The workers of one command, each known by the index of its request."""

    def __init__(self, progresses: list[Progress], outcomes: dict[int, Outcome]) -> None:
        self._progresses, self._outcomes = progresses, outcomes
        self._workers: dict[int, worker.Worker] = {}
        self._events: queue.SimpleQueue[tuple[int, worker.Event]] = queue.SimpleQueue()
        self._is_interrupted = self._is_asking = False
        self._batch = os.urandom(8).hex()

    def start(self, index: int, request: Request) -> None:
        # If this process is killed, SIGTERM acts as in a single run: a boot is undone, and a job stays for `attach`.
        task = worker.Task(f"{__name__}:run_target", (request, self._batch), signal.SIGTERM)
        try:
            started = worker.Worker(task, lambda event: self._events.put((index, event)))
        except OSError as error:
            hint = "Close some programs, or name fewer targets."
            self._outcomes[index] = TargetError(f"Cannot start a process: {error.strerror}.", hint)
            return
        was_interrupted, self._workers[index] = self._is_interrupted, started
        if was_interrupted:
            started.interrupt()

    def interrupt(self) -> None:
        self._is_interrupted = True
        for started in list(self._workers.values()):
            started.interrupt()
        if self._is_asking:
            self._is_asking = False
            raise _QuestionDropped

    def follow(self) -> None:
        while self._workers.keys() - self._outcomes.keys():
            try:
                index, event = self._events.get(timeout=_POLL_S)
            except queue.Empty:
                continue
            self._handle(index, event)

    def wait(self) -> None:
        for started in self._workers.values():
            started.wait()
        while self._workers:
            self._workers.popitem()[1].hang_up()

    def _handle(self, index: int, event: worker.Event) -> None:
        progress = self._progresses[index]
        match event:
            case worker.Note(text):
                progress.note(text)
            case worker.Warn(text):
                progress.warn(text)
            case worker.Output(stream, data):
                progress.output(stream, data)
            case worker.Transfer(label, done_bytes, total_bytes):
                progress.transfer(label, done_bytes, total_bytes)
            case worker.Question():
                self._ask(index, event)
            case worker.Result(value):
                self._outcomes[index] = value
            case worker.Crash() if self._is_interrupted:
                self._outcomes[index] = worker.interrupted_early()
            case worker.Crash(exit_code):
                self._outcomes[index] = TargetError(
                    f"chisel's process for this target ended with the code {exit_code} and no result.",
                    "`chisel history` lists any run that it had started, and `chisel status` any droplet.",
                )

    def _ask(self, index: int, question: worker.Question) -> None:
        """After an interrupt, the user is not asked and the answer is no."""
        progress = self._progresses[index]
        with contextlib.suppress(_QuestionDropped):
            self._is_asking = True
            try:
                agreed = not self._is_interrupted and progress.confirm(question.text, unasked=question.unasked)
            finally:
                self._is_asking = False
            self._workers[index].answer(agreed)
