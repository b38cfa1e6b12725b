"""Reads large files side by side, each in one of a few processes.

They are started as commands, since multiprocessing would run the main module of a program that uses the API again.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chisel.errors import InputError
from chisel.profilers.reading import Reading

Outcome = list[Reading] | InputError

_MOST_WORKERS = 4  # each takes about 100 MB
_BYTES_FOR_A_WORKER = 16 << 20  # less is read before a process has started
_PACKING = 10


def read_each(paths: list[Path], read_one: Callable[[Path], Outcome]) -> Iterator[Outcome]:
    """Yields in the order of `paths`. `read_one` is what each worker runs too."""
    text_bytes = sum(
        path.stat().st_size * (_PACKING if path.suffix == ".gz" else 1) for path in paths if path.is_file()
    )
    count = min(_MOST_WORKERS, os.cpu_count() or 1, len(paths), text_bytes // _BYTES_FOR_A_WORKER)
    if count < 2:
        yield from map(read_one, paths)
        return
    command = [sys.executable, "-P", "-m", __name__]
    same_packages = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipe, unread = subprocess.PIPE, iter(paths)
    workers = [
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=same_packages)
        for _ in range(count)
    ]
    outcomes: dict[Path, Outcome] = {}

    def feed(worker: "subprocess.Popen[bytes]") -> None:
        assert worker.stdin and worker.stdout
        for path in unread:
            try:
                pickle.dump((read_one, path), worker.stdin)
                worker.stdin.flush()
                outcomes[path] = pickle.load(worker.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                return  # it died, so its file is read here, where any error shows

    with ThreadPoolExecutor(count) as threads:
        try:
            list(threads.map(feed, workers))
        finally:
            for worker in workers:
                worker.kill()
    for worker in workers:
        worker.communicate()
    for path in paths:
        yield outcomes.pop(path) if path in outcomes else read_one(path)


def _serve() -> None:
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        read_one, path = pickle.load(sys.stdin.buffer)
        pickle.dump(read_one(path), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
