"""Creates, saves and finds runs."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from chisel import disk
from chisel.errors import InputError, UsageError
from chisel.model.codec import FORMAT, RUN_ID, Json, epoch
from chisel.model.message import Message, code_of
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


def save(run: Run) -> None:
    """Writes run.json, and then the files that are derived from the run. Only a failure of run.json is raised."""
    _write_result(run)
    if _has_report(run):
        _write_derived(run)


def restore_report(run: Run) -> None:
    """Writes the report of a finished run again, if it was deleted or could not be written."""
    if run.status == "running" or run.job is not None or not _has_report(run):
        return
    has_failed = _not_written(REPORT) in map(code_of, run.warnings)
    if has_failed or not os.path.lexists(run.directory / REPORT):
        _write_derived(run)


def _has_report(run: Run) -> bool:
    return bool(run.kernels or run.bench or run.search or run.analyses)


def _write_result(run: Run) -> None:
    text = json.dumps(run.to_json(), indent=1, allow_nan=False) + "\n"
    disk.write_atomically(run.directory / "run.json", text.encode(), durable=run.status != "running")


def _write_derived(run: Run) -> None:
    earlier_warnings = list(run.warnings)
    packed = _write_timeline(run)
    with _warning_on_failure(run, REPORT, f"`chisel show {run.reference}` tries again."):
        from chisel.report import html

        disk.write_atomically(run.directory / REPORT, html.render(run, packed).encode(errors="replace"))
    if run.warnings != earlier_warnings:
        with contextlib.suppress(OSError):  # the caller still prints them
            _write_result(run)


def _write_timeline(run: Run) -> Json | None:
    """Only a run that was just read has its trace. Saved again, it keeps the packed timeline that is stored."""
    from chisel.report.html import timeline

    stored = timeline.parse(_text_of(run, TIMELINE))
    if stored and (not run.timeline or stored["stamp"] == timeline.stamp(run, run.timeline)):
        return stored
    packed = None if run.timeline else timeline.recover(_text_of(run, REPORT))
    if not (run.timeline or packed):
        return None
    hint = "`chisel analyze` makes it again from the profiler's reports."
    with _warning_on_failure(run, TIMELINE, hint):
        if run.timeline:
            packed = timeline.pack(run, run.timeline)
        if packed:
            data = json.dumps(packed, separators=(",", ":")).encode()
            disk.write_atomically(run.directory / TIMELINE, data, durable=True)
    if run.timeline and packed:
        with _warning_on_failure(run, TRACE, hint):
            from chisel.report import perfetto

            disk.write_atomically(run.directory / TRACE, perfetto.export(run.timeline, run.steady))
    return packed


@contextlib.contextmanager
def _warning_on_failure(run: Run, name: str, hint: str) -> Iterator[None]:
    """Any exception becomes a warning of the run, in place of the one from an earlier attempt at that file."""
    code = _not_written(name)
    # The list is changed in place, since the caller may have saved a shallow copy of its run.
    run.warnings[:] = [warning for warning in run.warnings if code_of(warning) != code]
    try:
        yield
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else f"{error!r:.200}"
        run.warnings.append(
            Message(f"{name} could not be written: {cause}. The result is saved in run.json. {hint}", code)
        )


def _not_written(name: str) -> str:
    return f"not_written:{name}"


def packed_timeline(run: Run) -> Json | None:
    """From its own file, or else from the report, which is where earlier versions of chisel kept it."""
    from chisel.report.html import timeline

    return timeline.parse(_text_of(run, TIMELINE)) or timeline.recover(_text_of(run, REPORT))


def _text_of(run: Run, name: str) -> str:
    """Empty if the file cannot be read. A link is not followed, since a run may come from someone else."""
    path = run.directory / name
    try:
        return _read(path).decode(errors="replace") if path.is_file() and not path.is_symlink() else ""
    except (OSError, ValueError):
        return ""


def load(directory: Path) -> Run:
    from chisel.store import schema

    path = directory / "run.json"
    try:
        data = json.loads(_read(path))
        if data["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer chisel (format {data['format']}).", "Upgrade chisel.")
        schema.check(data)
        run = Run.from_json(data, directory.resolve())
        _check_untyped_parts(run)
        return run
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        hint = "Correct the file, or type the run's command again."
        if os.path.isdir(directory / "artifacts"):
            hint = f"Correct the file, or read its reports again with `chisel analyze {directory / 'artifacts'}`."
        raise InputError(f"{path} is damaged: {error}.", hint) from error


def _check_untyped_parts(run: Run) -> None:
    """What the records keep as plain JSON or as text. Raises ValueError."""
    from chisel.store import shapes

    if run.job is not None:
        shapes.check_job(run.job)
    if run.request is not None:
        shapes.check_request(run.request)
    epoch(run.started_at)
    if droplet := run.droplet:
        for moment in (droplet.charged_from, droplet.deadline, droplet.ends_at, droplet.collect_by):
            if moment is not None:
                epoch(moment)


def _read(path: Path) -> bytes:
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
