"""`chisel mcp`, and the function through which its server runs the other commands."""

import io
import json
import math
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from chisel import __main__
from chisel.cli.output import Printer
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.progress import Progress

_SKILL = Path(__file__).parent.with_name("data") / "skill" / "SKILL.md"


@click.command()
@click.option(
    "--max-cost",
    "cap_usd",
    type=float,
    metavar="DOLLARS",
    help="The most that rented GPUs may cost while the server runs. Without it, none is rented.",
)
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="The folder that paths are relative to.  [default: the working directory]",
)
@click.option("--skill", is_flag=True, help="Print the skill file for the optimise loop, and exit.")
def mcp(cap_usd: float | None, project: str | None, skill: bool) -> None:
    """Serve chisel's tools to a coding agent, over standard input and output.

    \b
      claude mcp add chisel -- chisel mcp --max-cost 5
      chisel mcp --skill > .claude/skills/chisel/SKILL.md
    """
    if skill:
        click.echo(_SKILL.read_bytes(), nl=False)
        return
    if cap_usd is not None and not 0 < cap_usd < math.inf:
        raise UsageError(f"--max-cost {cap_usd:g} is not a valid cap.", "Give a positive number of dollars.")
    try:
        from mcp.server import MCPServer  # noqa: F401 - This also fails with an SDK that is too old.
    except ImportError as error:
        hint = 'In chisel\'s source folder, run `pip install ".[mcp]"`.'
        raise UsageError(f"`chisel mcp` needs the MCP SDK: {error}.", hint) from error
    from chisel.mcp.server import serve

    os.chdir(project or ".")
    serve(cap_usd)


def run_command(progress: Progress, arguments: list[str]) -> Json:
    """Runs a command line that has --json, and returns its document. It takes over a worker process to do so."""
    Printer.listener = progress
    sys.argv[1:] = arguments
    with redirect_stdout(io.StringIO()) as printed:
        try:
            __main__.main()
        except SystemExit:
            if not printed.getvalue():
                raise
    document: Json = json.loads(printed.getvalue())
    return document
