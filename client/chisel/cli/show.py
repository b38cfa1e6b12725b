"""`chisel show`."""

import click

from chisel import pipeline, project
from chisel.cli import options
from chisel.cli.output import Printer
from chisel.errors import UsageError
from chisel.model.safe_text import one_line, plain
from chisel.report import run_files
from chisel.store import runs

_LAST_LINES = 20


@click.command()
@options.run_reference
@options.output_dir
@options.json_flag
@options.top
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a verdict of verify or bench, for a CI summary.")
def show(reference: str | None, output_dir: str | None, as_json: bool, as_markdown: bool, top: int) -> None:
    """Print a run again. RUN is an id, its start or end, or a directory, and defaults to the latest."""
    options.check_one_format(as_json, as_markdown)
    run = pipeline.up_to_date(runs.find(project.results_root(output_dir), reference))
    if as_markdown:
        from chisel.report import markdown

        if run.kind not in ("verify", "bench"):
            hint = "Name a run of verify, bench or sweep. For two profiles, use `chisel diff --markdown`."
            raise UsageError(f"Run {run.run_id} has no verdict to print as Markdown.", hint)
        click.echo(markdown.of_verdict(run).encode(), nl=False)
        return
    run_files.restore_report(run)
    if not as_json:
        click.echo(one_line(f"Run {run.run_id}: {run.status}. {run.command or ' '.join(run.inputs)}"))
        if not (run.kernels or run.bench or run.suite or run.analyses or run.trials):
            for stream in ("stdout", "stderr"):
                if lines := runs.log_tail(run, stream).splitlines()[-_LAST_LINES:]:
                    click.echo(plain("\n  ".join([f"End of {runs.LOGS[stream]}:", *lines])))
    Printer(as_json).show(run, top)
