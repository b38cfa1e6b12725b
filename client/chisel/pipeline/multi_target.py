"""Starts a process for each target, and speaks for them all from one thread, so that nothing interleaves."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator

from chisel.errors import ChiselError, TargetError
from chisel.model.progress import Progress
from chisel.model.request import Request, Target
from chisel.model.run import Run
from chisel.pipeline import choose_target
from chisel.pipeline.worker import INTERRUPT, NO, YES, Event, not_started
from chisel.remote.link.session import Remote

Result = Run | ChiselError
_POLL_S = 0.2  # on Windows, a signal does not end a wait


class _QuestionDropped(BaseException):
    """Ends the wait for an answer. The prompt would take a KeyboardInterrupt for its own."""


def execute(requests: list[Request], progresses: list[Progress], *, at_terminal: bool = False) -> list[Result]:
    """For each request its run, or what kept one from starting. Ctrl-C and SIGTERM stop them all."""
    results: dict[int, Result] = {}
    for index, request in enumerate(requests if at_terminal else ()):
        try:
            _log_in(request, progresses[index])
        except ChiselError as error:
            results[index] = error
    family = _Family(progresses, results)
    with _on_signals(family.interrupt):
        try:
            for index, request in enumerate(requests):
                if index not in results:
                    family.start(index, request)
            family.follow()
        except BaseException:
            family.interrupt()  # whatever went wrong here, no droplet may go on booting
            raise
        finally:
            family.wait()
    return [results[index] for index in range(len(requests))]


def _log_in(request: Request, progress: Progress) -> None:
    """A child has no terminal, so passwords are asked for here, in turn. It then shares the connection."""
    target = choose_target.choose(request.host) if request.host else None
    if isinstance(target, Target) and target.ssh:
        with Remote(target, progress, request.python or target.python) as remote:
            remote.probe()


@contextlib.contextmanager
def _on_signals(action: Callable[[], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, lambda *_: action()) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class _Family:
    def __init__(self, progresses: list[Progress], results: dict[int, Result]) -> None:
        self._progresses, self._results = progresses, results
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._events: queue.SimpleQueue[tuple[int, Event]] = queue.SimpleQueue()
        self._is_interrupted = self._is_asking = False
        self._batch = os.urandom(8).hex()

    def start(self, index: int, request: Request) -> None:
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
        try:
            # Apart from the terminal, or one Ctrl-C would reach it twice, and a second means "stop waiting".
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "chisel.pipeline.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
                creationflags=flags,
            )
        except OSError as error:
            hint = "Close some programs, or name fewer targets."
            self._results[index] = TargetError(f"Cannot start a process: {error.strerror}.", hint)
            return
        data = pickle.dumps((request, self._batch))
        _tell(child, len(data).to_bytes(4) + data)
        was_interrupted, self._children[index] = self._is_interrupted, child
        if was_interrupted:
            _tell(child, INTERRUPT)
        threading.Thread(target=self._read, args=(index, child), daemon=True).start()

    def interrupt(self) -> None:
        self._is_interrupted = True
        for child in list(self._children.values()):
            _tell(child, INTERRUPT)
        if self._is_asking:
            self._is_asking = False
            raise _QuestionDropped

    def follow(self) -> None:
        while self._children.keys() - self._results.keys():
            try:
                index, (kind, arguments) = self._events.get(timeout=_POLL_S)
            except queue.Empty:
                continue
            if kind == "result":
                self._results[index] = arguments[0]
            elif kind == "confirm":
                self._ask(index, *arguments)
            else:
                getattr(self._progresses[index], kind)(*arguments)

    def wait(self) -> None:
        for child in self._children.values():
            child.wait()
        while self._children:
            _, child = self._children.popitem()
            assert child.stdin
            child.stdin.close()

    def _ask(self, index: int, question: str, unasked: bool) -> None:
        """After an interrupt nothing more is asked, and nothing agreed to."""
        with contextlib.suppress(_QuestionDropped):
            self._is_asking = True
            try:
                agreed = not self._is_interrupted and self._progresses[index].confirm(question, unasked=unasked)
            finally:
                self._is_asking = False
            _tell(self._children[index], YES if agreed else NO)

    def _read(self, index: int, child: subprocess.Popen[bytes]) -> None:
        assert child.stdout
        with child.stdout, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while (event := pickle.load(child.stdout))[0] != "result":
                self._events.put((index, event))
            self._events.put((index, event))
            return
        died = TargetError(
            f"chisel's process for this target ended with the code {child.wait()} and no result.",
            "`chisel history` lists any run that it had started, and `chisel status` any droplet.",
        )
        self._events.put((index, ("result", (not_started() if self._is_interrupted else died,))))


def _tell(child: subprocess.Popen[bytes], data: bytes) -> None:
    """Unbuffered, since a signal handler calls it too."""
    assert child.stdin
    with contextlib.suppress(OSError):  # it has ended
        while data:
            data = data[os.write(child.stdin.fileno(), data) :]
