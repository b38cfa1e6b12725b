"""`chisel attach` and `chisel cancel`."""

import itertools

import click

from chisel import pipeline, project
from chisel.cli import options
from chisel.cli.output import Printer
from chisel.model.run import Run
from chisel.store import runs, unread_output

_RECENT_RUNS = 200


@click.command()
@options.run_reference
@options.output_dir
@options.json_flag
def attach(reference: str | None, output_dir: str | None, as_json: bool) -> None:
    """Follow a run from where its output stopped, and collect its results. RUN defaults to the latest."""
    printer, run = Printer(as_json), runs.find(project.results_root(output_dir), reference)

    def follow() -> Run:
        unread_output.replay(run, printer)
        collected = pipeline.attach(run, printer)
        unread_output.replay(collected, printer)  # the scheduler may have got there first
        return collected

    printer.finish(follow)


@click.command()
@options.run_reference
@options.output_dir
@options.json_flag
def cancel(reference: str | None, output_dir: str | None, as_json: bool) -> None:
    """Stop a run and collect what it recorded. RUN defaults to the latest."""
    printer, run = Printer(as_json), runs.find(project.results_root(output_dir), reference)
    if run.search and run.status == "running":
        from chisel.optimize import cancel as searches

        printer.finish(lambda: searches.request(run, printer))
    if run.job is None:
        recent = itertools.islice(runs.history(run.directory.parent), _RECENT_RUNS)
        waiting = [other.run_id for other in recent if isinstance(other, Run) and other.job]
        printer.note(f"Run {run.run_id} is already over")
        if waiting:
            printer.warn(f"Still on their targets: {', '.join(waiting)}. Name one to cancel it.")
    printer.finish(lambda: pipeline.attach(run, printer, cancel=True))
