"""Saves a run together with the files that are rendered from it: the report, the timeline and the Perfetto trace."""

import contextlib
import json
import os
from collections.abc import Iterator

from chisel import disk
from chisel.model.codec import Json
from chisel.model.message import Message, code_of
from chisel.model.run import Run
from chisel.store import runs
from chisel.store.runs import REPORT, TIMELINE, TRACE


def save(run: Run) -> None:
    """Writes run.json, and then the files that are derived from the run. Only a failure of run.json is raised."""
    runs.write(run)
    if run.has_report:
        _write_derived(run)


def restore_report(run: Run) -> None:
    """Writes the report of a finished run again, if it was deleted or could not be written."""
    if run.status == "running" or run.job is not None or not run.has_report:
        return
    has_failed = _not_written(REPORT) in map(code_of, run.warnings)
    if has_failed or not os.path.lexists(run.directory / REPORT):
        _write_derived(run)


def _write_derived(run: Run) -> None:
    earlier_warnings = list(run.warnings)
    packed = _write_timeline(run)
    with _warning_on_failure(run, REPORT, f"`chisel show {run.reference}` tries again."):
        from chisel.report import html

        disk.write_atomically(run.directory / REPORT, html.render(run, packed).encode(errors="replace"))
    if run.warnings != earlier_warnings:
        with contextlib.suppress(OSError):  # the caller still prints them
            runs.write(run)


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
        return runs.read_file(path).decode(errors="replace") if path.is_file() and not path.is_symlink() else ""
    except (OSError, ValueError):
        return ""
