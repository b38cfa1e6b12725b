"""`chisel analyze` and `chisel demo`."""

from pathlib import Path

import click

from chisel import project
from chisel.cli import options
from chisel.cli.output import TOP_KERNELS, Printer, load_numpy, print_json

_RECORDINGS = Path(__file__).parent.with_name("data") / "demo"
_RECORDED = "This is a recording of `chisel profile -f transpose.cu` on an H200, {} the fix. Nothing ran just now."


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


@click.command()
@options.output_dir
@options.json_flag
def demo(output_dir: str | None, as_json: bool) -> None:
    """Show a slow kernel's diagnosis, its fix and the difference, as recorded on an H200. Needs no GPU."""
    from chisel.pipeline import analyze as reports
    from chisel.report import terminal
    from chisel.report.sections.comparison import blocks

    printer, root = Printer(as_json), project.results_root(output_dir)
    before, after = (
        reports.analyze([_RECORDINGS / which], root, demo_note=_RECORDED.format(which)) for which in ("before", "after")
    )
    comparison = reports.diff(root, before, after).to_json()
    if as_json:
        print_json({**before.to_json(), "fixed": after.to_json(), "diff": comparison})
        return
    click.secho("A recording from an H200; nothing runs now.\n\n$ chisel profile -f transpose.cu", bold=True)
    terminal.print_run(before, TOP_KERNELS)
    click.secho("After turning the tile in shared memory, and profiling again:\n\n$ chisel diff", bold=True)
    terminal.print_blocks(blocks(comparison, TOP_KERNELS))
    click.echo()
    for run in (before, after):
        printer.show_ending(run)
    printer.note("Open report.html in either folder, or run `chisel dashboard`")
