"""Lets `chisel cancel` stop a search, which runs in another process on this laptop."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from chisel import disk
from chisel.model.progress import Progress
from chisel.model.run import Run
from chisel.pipeline.worker import signal_main_thread
from chisel.store import runs

LOCK = ".search"  # held by the process that is searching
_REQUEST = ".cancel"
_POLL_S = 0.5


@contextlib.contextmanager
def obeyed(run: Run) -> Iterator[None]:
    """Turns a request into Ctrl-C, which only the main thread can get."""
    request, ended = run.directory / _REQUEST, threading.Event()
    request.unlink(missing_ok=True)

    def watch() -> None:
        while not ended.wait(_POLL_S):
            if request.exists():
                signal_main_thread(signal.SIGINT)
                break

    if threading.current_thread() is threading.main_thread():
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def request(run: Run, progress: Progress) -> Run:
    """Returns the run once its search has stopped."""
    (run.directory / _REQUEST).touch()
    with disk.wait_for_lock(run.directory / LOCK, lambda: progress.note("Waiting for the search to stop")):
        run = runs.load(run.directory)
        if run.status == "running":  # its process was killed
            run.status = "cancelled"
            runs.write(run)
    return run
