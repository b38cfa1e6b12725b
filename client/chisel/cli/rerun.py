"""`chisel rerun`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from chisel import project
from chisel.cli import options
from chisel.cli.help_text import SectionedCommand
from chisel.cli.output import Printer
from chisel.cli.profile import start
from chisel.errors import InputError, UsageError
from chisel.model.codec import Json
from chisel.model.option_fields import merge
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.store import runs


@click.command(cls=SectionedCommand)
@options.run_reference
@options.run_options
@options.cold
def rerun(reference: str | None, **given: Any) -> None:
    """Repeat a run with today's files. RUN defaults to the latest that ran a program.

    Options replace those of the earlier run, and --with, --pull and -e add to them. Variables are
    read from your environment again, since their values are never stored.
    """
    root = project.results_root(given["output_dir"])
    earlier = runs.find(root, reference) if reference else _latest_with_a_program(root)
    if earlier.search:
        raise UsageError(f"Run {earlier.run_id} is a search.", "Type its `chisel optimize` again.")
    if earlier.request is None:
        raise UsageError(
            f"Run {earlier.run_id} has no program of yours to repeat.", "Name another from `chisel history`."
        )
    start(repeated(earlier, root, given, Printer(given["as_json"])), given)


def repeated(earlier: Run, root: Path, given: Json, printer: Printer) -> Request:
    """Returns the earlier run's request, with the options that were typed now."""
    assert earlier.request is not None
    request = Request.from_json(earlier.request)
    cwd = _todays_folder(earlier, request)
    if cwd != Path.cwd():
        printer.note(f"Using the files in {cwd}")
    typed = options.request(given)
    inherited = tuple(name for name in earlier.request["env"] if name not in typed.env)
    merged = merge({**vars(request), "env": options.variables_from(inherited)}, typed)
    if inherited:
        printer.warn(f"The value of {', '.join(inherited)} comes from your environment, since chisel stores none.")
    merged["output_dir"] = str(root if typed.output_dir else earlier.directory.parent)
    return replace(request, **merged, cwd=str(cwd))


def _latest_with_a_program(root: Path) -> Run:
    """Stops at a damaged run, since skipping it would repeat an older program in its place."""
    for run in runs.history(root):
        if isinstance(run, InputError):
            raise InputError(run.message, f"{run.hint} To repeat another run, name it.")
        if run.request:
            return run
    return runs.find(root, None)


def _todays_folder(earlier: Run, request: Request) -> Path:
    """Returns the working directory, following a project that was copied or moved together with its results."""
    then, cwd = Path((earlier.request or {}).get("directory", earlier.directory)), Path(request.cwd)
    if then != earlier.directory and then.drive == cwd.drive and then.parent.name == earlier.directory.parent.name:
        moved = Path(os.path.normpath(earlier.directory / os.path.relpath(cwd, then)))
        if moved.is_dir() and all((moved / path).exists() for path in request.files):
            return moved
    if not cwd.is_dir():
        raise UsageError(f"Run {earlier.run_id} was started in {cwd}, which is gone.", "Type its command again.")
    return cwd
