"""`chisel optimize`."""

from dataclasses import fields, replace
from typing import Any

import click

from chisel.cli import bench, options
from chisel.cli.help_text import SectionedCommand, hide
from chisel.cli.output import Printer, print_json, print_plan
from chisel.errors import UsageError
from chisel.model.request import BenchRequest
from chisel.optimize import start
from chisel.optimize.proposers import claude
from chisel.pipeline import dry_run

_COUNT = click.IntRange(min=1, max=10**12)
_MINUTES = click.FloatRange(0, 1e6, min_open=True)


class _Quiet(Printer):
    """Each variant's own output and warnings stay in its run. The first droplet is asked about, and no later one."""

    def confirm(self, question: str, *, unasked: bool) -> bool:
        self._yes = super().confirm(question, unasked=unasked)
        return self._yes

    def output(self, stream: str, data: bytes) -> None:
        if stream == "build":
            super().output(stream, data)


@click.command(cls=SectionedCommand)
@options.together(
    click.option("--tune", multiple=True, metavar="NAME=V1,V2", help="Try values of the file's constant. Repeats."),
    click.option(
        "--model",
        metavar="NAME",
        help=f"The Claude model that proposes. It needs ANTHROPIC_API_KEY.  [default: {claude.DEFAULT_MODEL}]",
    ),
    click.option(
        "--proposer", "command", metavar="COMMAND", help="A program that reads a prompt and prints a new file."
    ),
    click.option("-p", "--principles", metavar="FILE", help="Techniques for the prompt.  [default: chisel's own]"),
    options.bounded("-n", "--proposals", kind=_COUNT, help="The most variants to try.  [default: 5; with --tune, 30]"),
    options.bounded("--beam-width", kind=click.IntRange(1, 100), default=2, help="Parents in a round.  [default: 2]"),
    options.bounded("--patience", kind=_COUNT, help="Stop after N rounds with no gain.  [default: 3]"),
    options.bounded("--max-minutes", "minutes", kind=_MINUTES, help="Propose no more after N minutes."),
    options.bounded(
        "--max-tokens", "tokens", kind=_COUNT, help="Propose no more once the model has read and written N tokens."
    ),
    click.option("--explain/--no-explain", default=None, help="Diagnose each variant.  [default: unless --tune]"),
    click.option("--allow-main-token", is_flag=True, help="Run generated code on a droplet that holds your token."),
    click.option("--fresh", is_flag=True, help="Do not go on with an interrupted search."),
    bench.verify_options,
    options.declared(BenchRequest, "trials"),
    options.run_options,
)
def optimize(**given: Any) -> None:
    """Search for a faster version of a kernel. Every variant is verified and timed against the original.

    Your files are never changed. The same command goes on with a search that was interrupted.

    \b
      chisel optimize kernel.py --tune BLOCK=256,1024,4096 --tune WARPS=2,4,8
      chisel optimize kernel.py -n 20 --max-cost 2 --down
      chisel optimize solution.py problem.py --proposer 'claude -p'
    """
    if given["detach"]:
        raise UsageError("A search runs on this machine, so it cannot --detach.", "Run it under tmux or nohup.")
    host, gpu_type = options.one_host(given["hosts"]), options.one_gpu_type(given["gpu_types"])
    request = replace(bench.request_of(given, explain=False), host=host, gpu_type=gpu_type)
    if given["trials"] is not None and given["trials"] < 2:
        raise UsageError("One trial cannot show that a variant is faster.", "Give --trials 2 or more.")
    printer = _Quiet(given["as_json"], yes=given["yes"])
    chosen = start.Options(**{entry.name: given[entry.name] for entry in fields(start.Options)})
    search = start.check(request, chosen, printer)
    if not given["dry_run"]:
        printer.finish(search)
    (print_json if printer.as_json else print_plan)(dry_run.describe(request, printer))


hide(optimize, "detach", "nodes")
