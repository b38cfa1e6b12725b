"""`chisel analyze`."""

import click

from chisel import project
from chisel.cli import options
from chisel.cli.output import Printer, load_numpy


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path())
@click.option("--memory", metavar="TOOLS", help="For a memory recording: other tools than it was made for.")
@options.output_dir
@options.json_flag
def analyze(files: tuple[str, ...], memory: str | None, output_dir: str | None, as_json: bool) -> None:
    """Diagnose reports that were made elsewhere. Needs no GPU.

    FILE is an nsys SQLite export, an ncu report or CSV, a rocprofv3 CSV or database, a PyTorch trace,
    a memory recording, or a folder of them. Several files make one profile, such as a trace and its counters.
    """
    load_numpy()
    from chisel.pipeline.analyze import analyze, report_paths

    Printer(as_json).finish(lambda: analyze(report_paths(files), project.results_root(output_dir), memory=memory))
