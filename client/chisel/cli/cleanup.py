"""`chisel cleanup`."""

import time

import click

from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.cloud import account as accounts
from chisel.cloud import inventory, start_scheduler
from chisel.cloud import status as overview
from chisel.cloud.scheduler import Ended, Scheduler, sweep_once
from chisel.errors import UsageError
from chisel.pipeline import collect_detached
from chisel.report import cloud


class _Log(Printer):
    def _say(self, line: str) -> None:
        try:
            super()._say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}")
        except OSError:
            return  # a full disk must not stop a deletion


@click.command()
@click.option("--watch", is_flag=True, help="Keep sweeping until no droplet is left.")
@click.option("--dry-run", is_flag=True, help="Only name those that are overdue.")
@options.json_flag
def cleanup(watch: bool, dry_run: bool, as_json: bool) -> None:
    """Destroy chisel's droplets that are past their deadline, whichever laptop made them. It needs only a token.

    On the laptop that made them, it also collects finished runs and destroys idle or abandoned droplets.
    """
    if watch and dry_run:
        raise UsageError("--dry-run looks once, so it cannot --watch.", "Leave one of them out.")
    printer, watched = Printer(as_json), start_scheduler.account_to_watch() if watch else None
    ended: dict[accounts.Account, Ended] = {}

    def sweep(account: accounts.Account) -> list[inventory.Entry]:
        if watch:
            scheduler = Scheduler(account, collect_detached, _Log(as_json), by_hand=watched is None)
            scheduler.run()
            ended[account] = scheduler.ended
            return []
        ended[account], left = sweep_once(account, collect_detached, printer, dry_run=dry_run)
        return left

    # The user's own accounts come first, because a broker also ends its droplets by itself.
    swept = [watched] if watched else accounts.every()[::-1]
    for warning in accounts.config_warnings(swept):
        printer.warn(warning)
    left, failures = inventory.of_each(swept, sweep)
    for account, error in failures.items():
        if not account.lends:
            raise error
        printer.warn(str(error))
    if not watch:
        for record in inventory.elsewhere(left, failures):
            printer.warn(" ".join(inventory.out_of_reach(record)))
    destroyed = [{**overview.summary(at, entry), "reason": reason} for at in ended for entry, reason in ended[at]]
    remaining = [overview.summary(at, entry) for at in left for entry in left[at]]
    if as_json:
        print_json({"status": "ok", "overdue" if dry_run else "destroyed": destroyed, "remaining": remaining})
    elif watched is None:
        cloud.print_ended(destroyed, remaining, "Nothing is overdue.", verb="Would destroy" if dry_run else "Destroyed")
