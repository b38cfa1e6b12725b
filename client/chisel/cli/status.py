"""`chisel status`."""

import click

from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.cloud import account as accounts
from chisel.cloud import inventory, start_scheduler
from chisel.cloud import status as overview
from chisel.cloud.providers.broker.account import BrokerAccount
from chisel.model import units
from chisel.model.safe_text import plain
from chisel.report import cloud


@click.command()
@options.json_flag
def status(as_json: bool) -> None:
    """Show chisel's droplets: age, idle time, cost so far, when each ends and what will end it."""
    printer, (taken, failures) = Printer(as_json), inventory.of_each(accounts.every(), inventory.take)
    elsewhere = inventory.elsewhere(taken, failures)
    droplets, warnings = [], [" ".join(inventory.out_of_reach(record)) for record in elsewhere]
    warnings += [f"What {account.url} bills is not known. {error}" for account, error in failures.items()]
    warnings += accounts.config_warnings(list(taken))
    login = None
    for account, entries in taken.items():
        scheduler = start_scheduler.ensure(account)
        for entry in entries:
            described, faults = overview.describe(account, entry, scheduler)
            droplets.append(described)
            warnings += faults
        warnings += account.warnings()
        if isinstance(account, BrokerAccount):
            login = account
    names = [record.name for record in elsewhere]
    if as_json:
        known = login and {"api_url": login.url, **login.me.to_json()}
        print_json({"status": "ok", "droplets": droplets, "out_of_reach": names, "login": known, "warnings": warnings})
    else:
        if login:
            click.echo(plain(f"{login.me.email} at {login.url}. Balance: {units.credit(login.me.balance)}"))
        cloud.print_droplets(droplets, names, is_whole=not failures)
    for warning in warnings:
        printer.warn(warning)
