"""`chisel install-completion`."""

import os
import shlex
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from chisel import config
from chisel.errors import UsageError
from chisel.model.safe_text import one_line

_START_UP_FILES = {"bash": "~/.bashrc", "zsh": "~/.zshrc", "fish": "~/.config/fish/config.fish"}


@click.command(hidden=True)
@click.option("--shell", type=click.Choice(list(_START_UP_FILES)), help="The default is your login shell.")
@click.pass_context
def install_completion(ctx: click.Context, shell: str | None) -> None:
    """Add tab completion to your shell, by one line at the end of its start-up file."""
    shell = shell or Path(os.environ.get("SHELL", "")).name
    completion = get_completion_class(shell)
    if completion is None or shell not in _START_UP_FILES:
        raise UsageError(f"There is no completion for the shell {shell!r}.", "Pass --shell bash, zsh or fish.")
    script = config.config_path().with_name(f"completion.{shell}")
    start_up = Path(_START_UP_FILES[shell]).expanduser()
    for path in (script, start_up):
        path.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(completion(ctx.find_root().command, {}, "chisel", "_CHISEL_COMPLETE").source())
    line = os.fsencode(f"source {shlex.quote(str(script))}")
    if not start_up.exists() or line not in start_up.read_bytes():
        with start_up.open("ab") as file:
            file.write(b"\n" + line + b"\n")
    click.echo(one_line(f"{start_up} now loads {script}. Open a new shell to use it."))
