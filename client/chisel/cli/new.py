"""`chisel new`."""

import os
import shlex
from pathlib import Path

import click

from chisel.benchmark import scaffold
from chisel.cli import options
from chisel.cli.output import print_json
from chisel.model.safe_text import one_line


@click.command()
@click.argument("function")
@click.argument("path", required=False)
@click.option("--shape", metavar="M,N", help="For when `bench` is given none.  [default: 4096,4096]")
@click.option("--dtype", metavar="DTYPE", help="Likewise.  [default: fp32]")
@options.json_flag
def new(function: str, path: str | None, shape: str | None, dtype: str | None, as_json: bool) -> None:
    """Start a candidate from a PyTorch function, which becomes its reference. PATH defaults to NAME_kernel.py.

    \b
      chisel new model.py:rmsnorm --shape 4096,8192 --dtype bf16
      chisel new torch.softmax
    """
    made = scaffold.write(function, path, shape, dtype, Path.cwd())
    shown = str(made.relative_to(Path.cwd())) if made.is_relative_to(Path.cwd()) else str(made)
    step = f"chisel bench {shlex.quote(shown)}"
    if as_json:
        print_json({"status": "ok", "path": os.path.abspath(made), "next": step})
    else:
        click.echo(one_line(f"Wrote {shown}. Check make_inputs, put your kernel in run, and then: {step}"))
