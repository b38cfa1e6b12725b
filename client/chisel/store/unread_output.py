"""Output that was collected in the background, and that `attach` has not shown yet."""

import contextlib
import json

from chisel.model.progress import Progress
from chisel.model.run import Run
from chisel.store.runs import LOGS

_NAME = ".unseen"


def mark(run: Run) -> None:
    if not (run.directory / _NAME).exists():
        logs = {stream: run.directory / LOGS[stream] for stream in ("stdout", "stderr")}
        (run.directory / _NAME).write_text(json.dumps({stream: path.stat().st_size for stream, path in logs.items()}))


def replay(run: Run, progress: Progress) -> None:
    """With a damaged list of offsets it prints nothing. The run's logs still hold the output."""
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        for stream, offset in json.loads((run.directory / _NAME).read_bytes()).items():
            with (run.directory / LOGS[stream]).open("rb") as log:
                log.seek(offset)
                while data := log.read(1 << 16):
                    progress.output(stream, data)
        (run.directory / _NAME).unlink()
