"""`chisel down`."""

import sys

import click

from chisel.cli import options
from chisel.cli.output import Printer, error_json, print_json, say_error
from chisel.cloud import account
from chisel.cloud import down as taking_down
from chisel.cloud import status as overview
from chisel.model.status import EXIT_CODES
from chisel.pipeline import collect_detached
from chisel.report import cloud


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options.gpu_type
@click.option("--all", "everyones", is_flag=True, help="Also those made from other laptops, after asking.")
@options.yes
@options.json_flag
def down(names: tuple[str, ...], gpu_types: tuple[str, ...], everyones: bool, yes: bool, as_json: bool) -> None:
    """Destroy this laptop's droplets, and wait until they are gone. Their runs are stopped and collected first."""
    printer, accounts = Printer(as_json, yes=yes), account.every()
    for warning in account.config_warnings(accounts):
        printer.warn(warning)
    choice = taking_down.Choice(names, options.one_gpu_type(gpu_types), everyones)
    outcome = taking_down.down(accounts, choice, collect_detached, printer, yes=yes)
    destroyed = [overview.summary(*pair) for pair in outcome.destroyed]
    remaining = [overview.summary(*pair) for pair in outcome.remaining]
    status = outcome.failure.status if outcome.failure else "ok"
    if as_json:
        print_json({"status": status, "destroyed": destroyed, "remaining": remaining, **error_json(outcome.failure)})
    else:
        cloud.print_ended(destroyed, remaining, "No droplet to destroy." if status == "ok" else None)
    if outcome.failure:
        say_error(outcome.failure)
    sys.exit(EXIT_CODES[status])
