"""Loads what will read and show a job's results, while the target still works on it."""

import contextlib
import threading
from collections.abc import Iterator
from importlib import import_module

from chisel.model.progress import Progress

MODULES = ("profilers.read", "pipeline.diagnose", "pipeline.baseline", "report.html", "report.perfetto")


@contextlib.contextmanager
def meanwhile(progress: Progress) -> Iterator[None]:
    """In a thread, which Ctrl-C never reaches: numpy does not survive an interrupted import."""

    def load() -> None:
        with contextlib.suppress(Exception):  # whoever needs the module will meet the fault again
            progress.expect_profile()
            for name in MODULES:
                import_module(f"chisel.{name}")

    thread = threading.Thread(target=load)
    thread.start()
    try:
        yield
    finally:
        thread.join()
