"""`chisel login` and `chisel logout`."""

import os
import sys

import click

from chisel import config
from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.cloud import ledger, start_scheduler
from chisel.cloud.providers.broker import login as logins
from chisel.cloud.providers.broker.account import BrokerAccount
from chisel.cloud.token import Token
from chisel.errors import ChiselError, UsageError
from chisel.model import units
from chisel.model.safe_text import one_line, plain


@click.command()
@click.argument("token", required=False)
@click.option("--url", metavar="URL", help="The broker's address.  [default: CHISEL_API_URL, or the last one]")
@options.json_flag
def login(token: str | None, url: str | None, as_json: bool) -> None:
    """Check a broker's token, save it, and show your balance. Runs then use that broker's GPUs.

    Without TOKEN it takes CHISEL_TOKEN or the saved one, or asks. - reads it from standard input.
    """
    printer, saved = Printer(as_json), config.load_login()
    url = logins.checked_url(_url(url, saved, printer))
    account = BrokerAccount(url, _token(token, url, saved, printer))
    me = account.me
    config.save("chisel", {"token": account.token.value, "api_url": url})
    _warn_of_overrides(account, printer)
    start_scheduler.ensure(account)
    if as_json:
        print_json({"status": "ok", "config": str(config.config_path()), "api_url": url, **me.to_json()})
    else:
        click.echo(plain(f"Logged in to {url} as {me.email}. Balance: {units.credit(me.balance)}"))
        click.echo("Next: `chisel gpus` shows prices, and `chisel profile -f kernel.cu` borrows one.")
    for warning in me.warnings:
        printer.warn(warning)


def _url(given: str | None, saved: config.LoginSettings, printer: Printer) -> str:
    if found := (given or "").strip() or logins.named_url(saved):
        return found
    if not printer.can_ask:
        raise UsageError("No broker is named, and chisel has no default one.", logins.ASK_FOR_URL)
    return str(click.prompt("The broker's address", err=True))


def _token(given: str | None, url: str, saved: config.LoginSettings, printer: Printer) -> Token:
    if given is not None:
        return Token(options.secret(given), "standard input" if given == "-" else "the command line")
    current = logins.token(saved)
    if current and logins.is_anothers(current, url, saved):
        current = None
    if current and current.source == "CHISEL_TOKEN":
        return current
    if printer.can_ask:
        prompt = "Token [Enter keeps the saved one]" if current else "Token"
        typed = click.prompt(prompt, default="" if current else None, show_default=False, hide_input=True, err=True)
    else:
        typed = "" if sys.stdin.isatty() else options.secret("-")
    if found := (Token(typed.strip(), "your input") if typed.strip() else current):
        return found
    raise UsageError("No token was given.", "Pass the one from your operator: `chisel login TOKEN`.")


def _warn_of_overrides(account: BrokerAccount, printer: Printer) -> None:
    for name, ours in (("CHISEL_TOKEN", account.token.value), ("CHISEL_API_URL", account.url)):
        if os.environ.get(name, "").strip().rstrip("/") not in ("", ours):
            printer.warn(f"{name} is set, and is used in place of what was saved until you unset it.")
    for record in ledger.records():
        if not account.holds(record):
            printer.warn(f"{record.name} is still billing, and new runs will not use it. See `chisel status`.")
    options.warn_of_default_host(printer)


@click.command()
@options.json_flag
def logout(as_json: bool) -> None:
    """Forget the broker's token. This laptop's idle droplets are destroyed first; a busy one ends when idle."""
    printer, saved = Printer(as_json), config.load_login()
    destroyed = _end_idle_droplets(printer) if saved.token else []
    if saved.token:
        config.save("chisel", {"token": None})
    left = [record.name for record in ledger.records() if record.is_lent]
    for name in left:
        printer.warn(f"{name} spends your credit until it has been idle. To end it now, log in and run `chisel down`.")
    if os.environ.get("CHISEL_TOKEN"):
        printer.warn("CHISEL_TOKEN is set, so you stay logged in until you unset it.")
    if as_json:
        print_json({"status": "ok", "was_logged_in": bool(saved.token), "destroyed": destroyed, "remaining": left})
    else:
        click.echo("".join(f"Destroyed {one_line(name)}.\n" for name in destroyed), nl=False)
        click.echo("Logged out." if saved.token else "No login was saved.")


def _end_idle_droplets(printer: Printer) -> list[str]:
    from chisel.cloud import down
    from chisel.pipeline import collect_detached

    idle = tuple(record.name for record in ledger.records() if record.is_lent and down.is_unused(record))
    try:
        outcome = (
            down.down([BrokerAccount()], down.Choice(idle, if_there=True), collect_detached, printer, yes=True)
            if idle
            else None
        )
    except ChiselError as error:
        printer.warn(error.message)
        return []
    return [entry.name for _, entry in outcome.destroyed] if outcome else []
