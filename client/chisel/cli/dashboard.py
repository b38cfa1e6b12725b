"""`chisel dashboard`."""

import contextlib
from pathlib import Path

import click

from chisel import project
from chisel.cli import options
from chisel.cli.output import print_json
from chisel.dashboard.server import Server
from chisel.errors import UsageError
from chisel.model.safe_text import one_line
from chisel.store import runs

_USUAL_PORT = 8642


@click.command()
@options.output_dir
@options.bounded(
    "--port",
    kind=click.IntRange(0, 65535),
    help=f"The port to listen on.  [default: {_USUAL_PORT}, or else any free one]",
)
@options.json_flag
def dashboard(output_dir: str | None, port: int | None, as_json: bool) -> None:
    """Browse runs, trends and differences in a browser, until Ctrl-C. It listens on 127.0.0.1 only."""
    root = project.results_root(output_dir)
    if not output_dir:
        here = Path.cwd()
        root = next((folder for folder in (root, here, *here.parents[:3]) if runs.directories(folder)), root)
    with _listen(root, port) as server, contextlib.suppress(KeyboardInterrupt):
        if as_json:
            print_json({"status": "ok", "url": server.url, "root": str(root)})
        click.echo(one_line(f"The runs in {root} are at {server.url} until Ctrl-C."), err=as_json)
        server.serve_forever()


def _listen(root: Path, port: int | None) -> Server:
    if port is None:
        with contextlib.suppress(UsageError):
            return Server(root, _USUAL_PORT)
    return Server(root, port or 0)
