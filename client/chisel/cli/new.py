"""`chisel new`."""

import os
import shlex
from pathlib import Path

import click

from chisel import project
from chisel.benchmark import scaffold
from chisel.cli import options
from chisel.cli.output import print_json
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.safe_text import one_line


@click.command()
@click.argument("function", required=False)
@click.argument("path", required=False)
@click.option("--shape", metavar="M,N", help="For when `bench` is given none.  [default: 4096,4096]")
@click.option("--dtype", metavar="DTYPE", help="Likewise.  [default: fp32]")
@click.option("--from", "reference", metavar="RUN", help="In place of FUNCTION, an operator of this --torch profile.")
@click.option("--pick", type=click.IntRange(min=1), metavar="N", help="Its Nth costliest operator.  [default: 1]")
@options.output_dir
@options.json_flag
def new(
    function: str | None,
    path: str | None,
    shape: str | None,
    dtype: str | None,
    reference: str | None,
    pick: int | None,
    output_dir: str | None,
    as_json: bool,
) -> None:
    """Start a candidate from a PyTorch function, which becomes its reference. PATH defaults to NAME_kernel.py.

    \b
      chisel new model.py:rmsnorm --shape 4096,8192 --dtype bf16
      chisel new torch.softmax
      chisel new --from latest --pick 2
    """
    facts: Json = {}
    if reference is not None:
        if path or shape or dtype:
            raise UsageError(
                "--from takes the operator, its shapes and its types from the run.", "Give at most a PATH."
            )
        from chisel.benchmark import from_profile
        from chisel.store import runs

        run = runs.find(project.results_root(output_dir), reference)
        written = from_profile.write(run, pick or 1, function, Path.cwd())
        made, operator = written.path, written.operator
        facts = {"operator": operator.name, "shapes": operator.shapes, "share_pct": round(100 * written.share, 1)}
        advice = f"{operator.name} {operator.shapes} takes {written.stake}. Put your kernel in its *_launch function"
    elif function is None or pick:
        raise UsageError("There is nothing to start from.", "Name a function, or a profile with --from RUN.")
    else:
        made, advice = (
            scaffold.write(function, path, shape, dtype, Path.cwd()),
            "Check make_inputs, put your kernel in run",
        )
    shown = str(made.relative_to(Path.cwd())) if made.is_relative_to(Path.cwd()) else str(made)
    step = f"chisel bench {shlex.quote(shown)}"
    if as_json:
        print_json({"status": "ok", "path": os.path.abspath(made), "next": step, **facts})
    else:
        click.echo(one_line(f"Wrote {shown}. {advice}, and then: {step}"))
