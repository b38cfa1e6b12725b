"""`chisel fetch`."""

import re
from pathlib import Path

import click

from chisel import pipeline, project
from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.model.safe_text import plain
from chisel.pipeline import fetch_files
from chisel.store import runs

_MOST_LISTED = 20


@click.command()
@options.run_reference
@click.argument("patterns", metavar="[GLOB]...", nargs=-1)
@options.output_dir
@options.json_flag
def fetch(reference: str | None, patterns: tuple[str, ...], output_dir: str | None, as_json: bool) -> None:
    """Download files that a run left on its target, into its artifacts. RUN defaults to the latest.

    Without GLOB, these are the files that the run named: what its sync set aside, and what it wrote and did not pull.
    A GLOB is matched from the workspace's root. Nothing is rented, run or changed.
    """
    if reference and not _is_run(reference):
        patterns = (reference, *patterns)
        reference = None
    printer, run = Printer(as_json), runs.find(project.results_root(output_dir), reference)
    fetched = fetch_files.fetch(pipeline.up_to_date(run), list(patterns), printer)
    for warning in fetched.warnings:
        printer.warn(warning)
    if as_json:
        files = list(map(str, fetched.files))
        print_json({"status": "ok", "run_id": run.run_id, "files": files, "warnings": fetched.warnings})
        return
    cwd = Path.cwd()
    for path in fetched.files[:_MOST_LISTED]:
        click.echo(plain(str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)))
    if len(fetched.files) > _MOST_LISTED:
        click.echo(f"and {len(fetched.files) - _MOST_LISTED:,} more")


def _is_run(word: str) -> bool:
    """Whether it has the form of a part of an id, or is a run's directory. Any other first word is a GLOB."""
    return bool(re.fullmatch(r"latest|[0-9a-f-]+", word)) or (Path(word).expanduser() / "run.json").is_file()
