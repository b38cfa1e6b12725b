"""`chisel demo`."""

from pathlib import Path
from typing import NamedTuple

import click

from chisel import project
from chisel.cli import options
from chisel.cli.output import TOP_KERNELS, Printer, print_json
from chisel.model.codec import Json
from chisel.model.run import Run

_RECORDINGS = Path(__file__).parent.with_name("data") / "demo"


class _Case(NamedTuple):
    folder: str  # within the recordings, with {} for before or after
    file: str
    gpu: str
    fix: str
    top: int


_MODEL = _Case("model/{}/artifacts", "vit_attention.py", "H100", "calling scaled_dot_product_attention", 3)
_KERNEL = _Case("{}", "transpose.cu", "H200", "turning the tile in shared memory", TOP_KERNELS)


@click.command()
@options.output_dir
@options.json_flag
def demo(output_dir: str | None, as_json: bool) -> None:
    """Show the diagnosis of a PyTorch model and of a kernel, their fixes and the differences. Needs no GPU."""
    printer, root = Printer(as_json), project.results_root(output_dir)
    played = {case: _play(case, root) for case in (_MODEL, _KERNEL)}
    if as_json:
        print_json({**_as_json(*played[_KERNEL]), "pytorch": _as_json(*played[_MODEL])})
        return
    for case, (before, _, comparison) in played.items():
        _show(case, before, comparison)
    for before, after, _ in played.values():
        for run in (before, after):
            printer.show_ending(run)
    printer.note("Open report.html in any of these folders, or run `chisel dashboard`")


def _play(case: _Case, root: Path) -> tuple[Run, Run, Json]:
    from chisel.pipeline import analyze as reports

    note = (
        f"This is a recording of `chisel profile -f {case.file}` on an {case.gpu}, {{}} the fix. Nothing ran just now."
    )
    before, after = (
        reports.analyze([_RECORDINGS / case.folder.format(which)], root, demo_note=note.format(which))
        for which in ("before", "after")
    )
    return before, after, reports.diff(root, before, after).to_json()


def _as_json(before: Run, after: Run, comparison: Json) -> Json:
    return {**before.to_json(), "fixed": after.to_json(), "diff": comparison}


def _show(case: _Case, before: Run, comparison: Json) -> None:
    from chisel.report import terminal
    from chisel.report.sections.comparison import blocks

    click.secho(f"A recording from an {case.gpu}; nothing runs now.\n\n$ chisel profile -f {case.file}", bold=True)
    terminal.print_run(before, case.top)
    click.secho(f"After {case.fix}, and profiling again:\n\n$ chisel diff", bold=True)
    terminal.print_blocks(blocks(comparison, case.top))
    click.echo()
