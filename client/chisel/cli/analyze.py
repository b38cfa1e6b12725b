"""`chisel analyze` and `chisel demo`."""

from pathlib import Path

import click

from chisel import pipeline, project
from chisel.cli import options
from chisel.cli.output import Printer

_RECORDINGS = Path(__file__).parent.with_name("data") / "demo"
_RECORDED = "This is a recording of `chisel profile -f examples/matmul.cu --nsys --ncu`. Nothing ran just now."


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(path_type=Path))
@options.output_dir
@options.json_flag
def analyze(files: tuple[Path, ...], output_dir: str | None, as_json: bool) -> None:
    """Read reports that were made elsewhere. Needs no GPU.

    FILE is an nsys SQLite export, an ncu report or CSV, a rocprofv3 CSV or database, or a folder of
    them. Several files make one profile, such as a trace and its counters.
    """
    Printer(as_json).finish(lambda: pipeline.analyze(list(files), project.results_root(output_dir)))


@click.command()
@options.output_dir
@options.json_flag
def demo(output_dir: str | None, as_json: bool) -> None:
    """Show a profile that was recorded on an H100. Needs no GPU and no account."""
    Printer(as_json).finish(
        lambda: pipeline.analyze([_RECORDINGS], project.results_root(output_dir), demo_note=_RECORDED)
    )
