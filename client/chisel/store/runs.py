"""Creates, saves and finds runs."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from chisel import disk
from chisel.errors import InputError, UsageError
from chisel.model.codec import RUN_ID
from chisel.model.run import Run

REPORT = "report.html"
TIMELINE = "timeline.json"
TRACE = "trace.json.gz"
_LARGEST_BYTES = 256 << 20  # of run.json or the report; a kernel takes about 3 kB of each
LOGS = {
    "progress": "chisel.log",
    "build": "build.log",
    "profiler": "profiler.log",
    "stdout": "stdout.log",
    "stderr": "stderr.log",
}


def create(root: Path, kind: str) -> Run:
    """A run in a directory that did not exist before, so nothing of the user's can be overwritten."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        while True:
            now = datetime.now(UTC)
            # The suffix is the fraction of the second, so ids sort in the order of their runs.
            run_id = f"{now:%Y%m%d-%H%M%S}-{now.microsecond * 0x10000 // 1_000_000:04x}"
            with contextlib.suppress(FileExistsError):
                (root / run_id).mkdir()
                break
        # In the run's own folder: the root may be the user's working directory.
        (root / run_id / ".gitignore").write_text("*\n")
        for stream in ("stdout", "stderr"):
            (root / run_id / LOGS[stream]).touch()
    except OSError as error:
        raise UsageError(
            f"Cannot write results to {root}: {error.strerror}.", "Choose another folder with -o."
        ) from error
    return Run(run_id=run_id, directory=root / run_id, kind=kind, started_at=now.isoformat(timespec="seconds"))


def write(run: Run) -> None:
    """Writes run.json, and nothing else."""
    text = json.dumps(run.to_json(), indent=1, allow_nan=False) + "\n"
    disk.write_atomically(run.directory / "run.json", text.encode(), durable=run.status != "running")


def load(directory: Path) -> Run:
    from chisel.store import run_json

    path = directory / "run.json"
    try:
        return run_json.parse(read_file(path), directory.resolve())
    except (OSError, ValueError, RecursionError) as error:
        hint = "Correct the file, or type the run's command again."
        if os.path.isdir(directory / "artifacts"):
            hint = f"Correct the file, or read its reports again with `chisel analyze {directory / 'artifacts'}`."
        raise InputError(f"{path} is damaged: {error}.", hint) from error


def read_file(path: Path) -> bytes:
    if path.stat().st_size > _LARGEST_BYTES:
        raise ValueError(f"it is larger than {_LARGEST_BYTES >> 20} MiB")
    return path.read_bytes()


def ids(root: Path) -> list[str]:
    """Newest first. It looks into no run, so some may have no run.json yet."""
    return sorted(filter(RUN_ID.fullmatch, os.listdir(root) if root.is_dir() else ()), reverse=True)


def directories(root: Path) -> list[Path]:
    """Newest first."""
    return list(_saved(root, ids(root)))


def _saved(root: Path, names: Iterable[str]) -> Iterator[Path]:
    return (root / name for name in names if os.path.isfile(os.path.join(root, name, "run.json")))


def find(root: Path, reference: str | None) -> Run:
    """A run by its directory, by the start or end of its id, or else the latest."""
    if reference and reference != "latest":
        path = Path(reference).expanduser()
        path = path.parent if path.name == "run.json" else path
        if os.path.isfile(path / "run.json"):
            return load(path)
        known = list(
            _saved(root, (name for name in ids(root) if name.startswith(reference) or name.endswith(reference)))
        )
        if len(known) != 1:
            count = f"{len(known)} runs match" if known else "No run matches"
            raise UsageError(
                f"{count} {reference!r} in {root}.", "`chisel history` lists the ids; -o names another root."
            )
        return load(known[0])
    if (latest := next(_saved(root, ids(root)), None)) is None:
        raise UsageError(
            f"There are no runs in {root}.", "Make one with `chisel profile` or `chisel demo`, or pass -o."
        )
    return load(latest)


def history(root: Path) -> Iterator[Run | InputError]:
    """Newest first. One damaged run does not hide the others."""
    for directory in _saved(root, ids(root)):
        try:
            yield load(directory)
        except InputError as error:
            yield error


def log_tail(run: Run, stream: str, size: int = 16384) -> str:
    try:
        with (run.directory / LOGS[stream]).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""
