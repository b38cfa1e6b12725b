"""`chisel mcp`."""

import math
import os
from pathlib import Path

import click

from chisel.errors import UsageError

_SKILL = Path(__file__).parent.with_name("data") / "skill" / "SKILL.md"


@click.command()
@click.option(
    "--max-cost",
    "cap_usd",
    type=float,
    metavar="DOLLARS",
    help="The most that rented GPUs may cost while it runs. Without it, none is rented.",
)
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="What paths are relative to.  [default: the working directory]",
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
        raise UsageError(f"A cost of ${cap_usd:g} cannot be kept to.", "Give a positive number of dollars.")
    try:
        from mcp.server import MCPServer  # noqa: F401 - an older SDK lacks it too
    except ImportError as error:
        hint = 'In chisel\'s source folder, run `pip install ".[mcp]"`.'
        raise UsageError(f"`chisel mcp` needs the MCP SDK: {error}.", hint) from error
    from chisel.mcp.server import serve

    os.chdir(project or ".")
    serve(cap_usd)
