"""`chisel-broker`: each command parses, calls and prints. Each but `cleanup` migrates the database first."""

import json
import sys
from collections.abc import Iterable
from typing import NoReturn

import click

import chisel
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.model import units
from chisel.model.codec import Json
from chisel.model.safe_text import plain
from chisel.model.status import EXIT_CODES
from chisel_broker import logs, money, settings, tokens, usage, users
from chisel_broker.database import Database

_json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(chisel.__version__, message="chisel-broker %(version)s")
def commands() -> None:
    """Lend your DigitalOcean GPUs to others, against credit that you hand out.

    \b
      CHISEL_DO_TOKEN=... chisel-broker serve
      chisel-broker add-user ada@example.org    prints a token for `chisel login`

    CHISEL_BROKER_DB names the database; docs/broker.md has the other settings.
    """


def _database() -> Database:
    database = Database(settings.load().db)
    click.get_current_context().with_resource(database.explaining())
    return database


@commands.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Anything else needs a TLS proxy in front.")
def serve(port: int, host: str) -> None:
    """Answer users and droplets, meter leases, and create and destroy droplets."""
    from chisel_broker import server

    server.serve(settings.load(), host, port)


@commands.command()
@click.argument("email")
@click.option("--credit", default="10", show_default=True, metavar="DOLLARS")
def add_user(email: str, credit: str) -> None:
    """Make an account, and print its token. The token is not kept, and cannot be shown again."""
    amount = money.from_text(credit)
    click.echo(users.add(_database(), email, amount))


@commands.command(context_settings={"ignore_unknown_options": True})
@click.argument("email")
@click.argument("dollars")
@click.option("--note", help="Kept in the ledger.")
def top_up(email: str, dollars: str, note: str | None) -> None:
    """Add credit. A negative amount takes some back."""
    amount = money.from_text(dollars)
    click.echo(plain(f"{email} has {units.credit(users.top_up(_database(), email, amount, note))}."))


@commands.command()
@click.argument("email")
def revoke(email: str) -> None:
    """Refuse a user's token, and have their droplets destroyed. Their credit is kept."""
    count = users.revoke(_database(), email)
    then = f" Droplets to destroy: {count}. A running broker does that now; `chisel-broker reconcile` does too."
    click.echo(plain(f"{email} is revoked.{then if count else ''}"))


@commands.command()
@click.argument("email")
def new_token(email: str) -> None:
    """Print a token that replaces a user's own. It also lets a revoked user back in."""
    click.echo(users.new_token(_database(), email))


@commands.command("list")
@_json_flag
def list_users(as_json: bool) -> None:
    """Show each user's credit, spending and droplets."""
    found = users.listing(_database())
    if as_json:
        _print_json("users", found)
    elif found:
        _print_users(found)
    else:
        click.echo("No users. `chisel-broker add-user EMAIL` makes one.")


@commands.command("usage")
@click.option("--user", "email", metavar="EMAIL", help="Only this user's.")
@click.option("--since", metavar="DATE", help="From this date or time, in UTC.")
@click.option("--until", metavar="DATE", help="Up to this one, and without it.")
@click.option("--ledger", is_flag=True, help="The ledger's lines, in place of the leases.")
@_json_flag
def export_usage(email: str | None, since: str | None, until: str | None, ledger: bool, as_json: bool) -> None:
    """Print each lease as CSV, with its charge and what the cloud bills for it."""
    period, database = (usage.moment(since, "--since"), usage.moment(until, "--until")), _database()
    selection = usage.Selection(None if email is None else users.id_of(database, email), *period)
    rows = (usage.ledger if ledger else usage.leases)(database, selection)
    if as_json:
        _print_json("entries" if ledger else "leases", rows)
    else:
        usage.write_csv(rows, usage.LEDGER_COLUMNS if ledger else usage.LEASE_COLUMNS, sys.stdout)


@commands.command()
@click.option("--end-all", is_flag=True, help="End every lease first, as before retiring the broker.")
def reconcile(end_all: bool) -> None:
    """Meter, destroy what is due and delete orphans, once. It is safe beside a running broker."""
    from chisel_broker import run_once, server

    logs.start()
    chosen = settings.load()
    if not users.listing(database := _database()):
        raise UsageError(f"{database} has no users, so no droplet can be its own.", "Check CHISEL_BROKER_DB.")
    if left := run_once.reconcile(database, server.cloud(chosen), chosen, end_all=end_all):
        raise TargetError(f"Perhaps still billing: {', '.join(left)}.", "The log says why. Run this again.")
    click.echo(f"Nothing is overdue in {database}.")


@commands.command()
@click.option("--broker", "broker_id", metavar="ID", help="Only this broker's droplets, on a team that has several.")
@click.option("--dry-run", is_flag=True, help="Only name those that are overdue.")
def cleanup(broker_id: str | None, dry_run: bool) -> None:
    """Destroy brokers' droplets that are past their deadline. It needs only CHISEL_DO_TOKEN."""
    from chisel_broker import server
    from chisel_broker.cleanup import Cleanup

    logs.start()
    chosen = settings.load()
    sweep = Cleanup(server.cloud(chosen), chosen, broker_id)
    if dry_run:
        lines = [f"Would destroy {droplet.name}." for droplet in sweep.overdue()]
        click.echo("\n".join(map(plain, lines)) or "Nothing is overdue.")
        return
    swept = sweep.run()
    for droplet in swept.gone:
        click.echo(plain(f"Destroyed {droplet.name}."))
    if swept.unconfirmed:
        names = ", ".join(droplet.name for droplet in swept.unconfirmed)
        hint = "Run this again, or destroy them in DigitalOcean's control panel."
        raise TargetError(f"Perhaps still billing, since the cloud has not confirmed the deletion: {names}.", hint)
    if not swept.gone:
        click.echo("Nothing is overdue.")


def _print_users(listing: list[Json]) -> None:
    rows = [["User", "Token", "Balance", "Reserved", "Spent", "Droplets"]]
    for user in listing:
        amounts = [units.credit(user[f"{name}_micro_usd"]) for name in ("balance", "reserved", "spent")]
        rows.append([plain(user["email"]), "revoked" if user["revoked"] else "active", *amounts, str(user["droplets"])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo(
            "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, "<<>>>>", widths, strict=True))
        )


def _print_json(key: str, rows: Iterable[Json]) -> None:
    click.echo(json.dumps({key: list(rows)}, indent=1))


def main() -> NoReturn:
    try:
        sys.exit(commands.main(prog_name="chisel-broker", standalone_mode=False, windows_expand_args=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(0)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "chisel-broker"
        failure: ChiselError = UsageError(error.format_message(), f"`{path} --help` lists what it takes.")
    except click.Abort:
        sys.exit(EXIT_CODES["cancelled"])
    except ChiselError as error:
        failure = error
    except OSError as error:
        failure = UsageError(f"{error.strerror or error} ({error.filename}).", "Check CHISEL_BROKER_DB.")
    label = click.style("error:", fg="red", bold=True)
    click.echo(f"{label} {plain(tokens.scrubbed(failure.message))}\n{plain(failure.hint)}", err=True)
    sys.exit(EXIT_CODES[failure.status])
