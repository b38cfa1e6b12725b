"""Refuses what no profiler writes: files too large to be real, and values that no trace holds."""

import contextlib
import gzip
import math
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from chisel.errors import InputError
from chisel.model.columns import view
from chisel.profilers.reading import Reading

GZIP_MAGIC = b"\x1f\x8b"
MOST_TEXT_BYTES = 4 << 30  # of CSV or JSON, unpacked
LONGEST_NAME = 1 << 20
_MOST_PACKING = 200  # traces shrink 10 to 30 times, and a bomb about 1,000
_HARMLESS_BYTES = 32 << 20
_MOST = 1 << 62  # sums and differences of such numbers still fit a column
_LARGEST_METRIC = 1e30
SHORTER = "Record a shorter stretch, as with --delay and --duration."


def check_text(path: Path, head: bytes) -> None:
    """Checks the size before anything is loaded. Damage is left to the reader, which can say where it is."""
    size = path.stat().st_size
    if head.startswith(GZIP_MAGIC) and size <= MOST_TEXT_BYTES:
        size = 0
        with path.open("rb") as file, contextlib.suppress(EOFError, zlib.error, gzip.BadGzipFile):
            unpacked = gzip.GzipFile(fileobj=file)
            while size <= MOST_TEXT_BYTES and (more := len(unpacked.read(1 << 20))):
                size += more
                if size > max(_HARMLESS_BYTES, _MOST_PACKING * file.tell()):
                    message = f"{path} unpacks to over {_MOST_PACKING} times its size, which no report does."
                    raise InputError(message, "If you trust it, unpack it first.")
    if size > MOST_TEXT_BYTES:
        raise InputError(f"{path} holds over {MOST_TEXT_BYTES >> 30} GiB of text, the most that chisel reads.", SHORTER)


def check_values(reading: Reading) -> None:
    """Refuses impossible numbers, so that the analysis can trust the rest."""
    labels = reading.timeline.labels if reading.timeline else []
    if any(len(name) > LONGEST_NAME for name in (*reading.kernels, *(label.name for label in labels))):
        raise impossible(reading.path, f"a name has over {LONGEST_NAME:,} characters")
    for count in _counts(reading):
        if count is not None and not (isinstance(count, int) and 0 <= count < _MOST):
            raise impossible(reading.path, f"{count!r:.40} is not a time, size or count")
    for value in _metrics(reading):
        if not math.fabs(value) < _LARGEST_METRIC:
            raise impossible(reading.path, f"{value!r:.40} is not a counter's value")
    # A capture is never added up, and lies between two times that are checked.
    tracks = [one for one in reading.timeline.tracks if one.kind != "capture"] if reading.timeline else []
    total_ns = 0.0
    for span in ((reading.starts_ns, reading.ends_ns), *((track.starts_ns, track.ends_ns) for track in tracks)):
        starts, ends = map(view, span)
        if any(times.min(initial=0) <= -_MOST or times.max(initial=0) >= _MOST for times in (starts, ends)):
            raise impossible(reading.path, "a timestamp is over a century from its clock's zero")
        total_ns += np.abs(ends - starts).sum(dtype=float)
    if total_ns + sum(view(own.durations_ns).sum(dtype=float) for own in reading.kernels.values()) >= _MOST:
        raise impossible(reading.path, "its events last for decades")


def impossible(path: Path, problem: str) -> InputError:
    return InputError(f"{path} holds what no profiler writes: {problem}.", "Export it again.")


def _counts(reading: Reading) -> Iterator[object]:
    yield reading.gpu and reading.gpu.memory_bytes
    for launches in reading.kernels.values():
        yield from (launches.count, *(launches.totals or ()), int(view(launches.durations_ns).min(initial=0)))
        for grid, block, *sizes in launches.time_by_shape:
            yield from (*(grid or ()), *(block or ()), *sizes)
    if reading.timeline:
        yield from (label.size_bytes for label in reading.timeline.labels)
        yield from (abs(number) for track in reading.timeline.tracks for number in (track.device, track.process))


def _metrics(reading: Reading) -> Iterator[float]:
    for launches in reading.kernels.values():
        for values in launches.metrics.values():
            yield from values
    for counted in reading.counted.values():
        for launch in counted:
            yield from launch.values.values()
