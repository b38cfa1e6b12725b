"""`chisel up`."""

from pathlib import Path

import click

from chisel import config, project
from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.cloud import extend, ledger
from chisel.cloud import gpu_types as sizes
from chisel.cloud.account import Account, preferred
from chisel.cloud.cost_cap import InstanceRequest
from chisel.errors import UsageError
from chisel.model import units
from chisel.model.codec import iso


@click.command()
@options.gpu_type
@click.option("--hours", type=float, help="Move the deadline to this long from now.  [default: 8]")
@click.option("--idle-minutes", type=float, help="Destroy it after this long unused.  [default: 15]")
@options.yes
@options.json_flag
def up(gpu_types: tuple[str, ...], hours: float | None, idle_minutes: float | None, yes: bool, as_json: bool) -> None:
    """Rent a droplet ahead of a run, or give the one that you have more time. A deadline never moves closer."""
    for value, unit, flag in ((hours, "hours", "--hours"), (idle_minutes, "minutes", "--idle-minutes")):
        if value is not None:
            config.check_duration(value, unit, flag)
    printer, account = Printer(as_json, yes=yes), preferred()
    order = InstanceRequest(
        options.one_gpu_type(gpu_types) or _usual_type(account),
        lifetime_s=hours and hours * 3600,
        idle_s=idle_minutes and idle_minutes * 60,
    )
    session = extend.up(account, order, printer)
    record, status = session.record, session.status
    for warning in filter(None, (status.fault(record), status.credit_warning)):
        printer.warn(warning)
    if as_json:
        known = {
            name: getattr(record, name) for name in ("name", "id", "size", "region", "address", "price_per_hour_usd")
        }
        times = {"deadline": iso(status.deadline), "ends_at": iso(status.ends_at), "idle_limit_s": record.idle_s}
        print_json({"status": "ok", "created": session.is_new, "droplet": {**known, **times}})
    else:
        click.echo(
            f"{record.name} is up, at {units.money(record.price_per_hour_usd)} an hour. It is destroyed after "
            f"{units.span(record.idle_s)} idle, and by {units.moment(status.deadline)} at the latest."
        )


def _usual_type(account: Account) -> str:
    """Returns the type of the existing droplet, since `up` also extends one. Otherwise it is a run's default."""
    live = {record.size for record in ledger.records() if record.api_url == account.url and not record.delete_reason}
    if len(live) > 1:
        names = " or ".join(sorted(map(sizes.type_of, live)))
        raise UsageError("There are several droplets.", f"Pass --gpu-type {names}.")
    named = project.find(Path.cwd()).get("gpu_type") or config.load().default_gpu_type
    return live.pop() if live else str(named or sizes.DEFAULT_TYPES["nvidia"])
