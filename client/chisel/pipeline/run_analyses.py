"""Runs the memory tools and plug-ins on a run that was just read, and keeps what they find."""

import csv
import io
import json
import re
from collections.abc import Callable
from dataclasses import asdict, replace

from chisel import disk
from chisel.errors import ChiselError
from chisel.model.kernel_names import stem
from chisel.model.memory_trace import Recording
from chisel.model.run import Run
from chisel.model.sections import Analysis, Table
from chisel.store import run_json

_FOLDER = "analyses"
_MOST_ROWS = 200


def of_recording(run: Run, recording: Recording) -> None:
    from chisel.analysis import memory
    from chisel.analysis.memory import blame, caveats

    run.warnings += caveats.of(recording)
    for name in recording.tools:
        keep(run, name, lambda name=name: memory.find(name).analyse(recording))  # type: ignore[misc]
    stems = [stem(kernel.name) for kernel in run.kernels]
    exact = {kernel.name: kernel for kernel in run.kernels}
    alike = {short: kernel for short, kernel in zip(stems, run.kernels, strict=True) if stems.count(short) == 1}
    for name, launches in recording.by_kernel().items():
        if kernel := exact.get(name) or alike.get(stem(name)):
            blame.sharpen(kernel, launches)


def keep(run: Run, name: str, analyse: Callable[[], Analysis]) -> None:
    """Runs one analysis. If it fails, the run gets a warning and keeps its other results."""
    try:
        found = analyse()
        if not isinstance(found, Analysis):
            raise TypeError(f"it returned a {type(found).__name__}, not a chisel.Analysis")
        found = replace(
            found, tables={key: _shortened(run, f"{name}-{key}", table) for key, table in found.tables.items()}
        )
        # Stored and read back, so that a plug-in cannot leave a run that fails to load later.
        run.analyses[name] = Analysis.from_json(run_json.loads(json.dumps(asdict(found), allow_nan=False)))
    except ChiselError as error:
        run.warnings.append(f"{error.message} {error.hint}")
    except Exception as error:
        run.warnings.append(
            f"The analysis {name} failed: {type(error).__name__}: {error}. Its recording is in artifacts/."
        )


def _shortened(run: Run, name: str, table: Table) -> Table:
    """A table that is long, or that has no columns to show, goes into a file."""
    if not table.rows or (table.columns and len(table.rows) <= _MOST_ROWS):
        return table
    file = f"{_FOLDER}/{re.sub(r'[^A-Za-z0-9_-]', '_', name)}.csv"
    text = io.StringIO()
    keys = list(dict.fromkeys(key for row in table.rows for key in row))
    csv.writer(text).writerows([keys, *([_as_text(row.get(key)) for key in keys] for row in table.rows)])
    (run.directory / _FOLDER).mkdir(exist_ok=True)
    disk.write_atomically(run.directory / file, text.getvalue().encode(errors="replace"))
    return replace(table, rows=table.rows[: _MOST_ROWS if table.columns else 0], row_count=len(table.rows), file=file)


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
