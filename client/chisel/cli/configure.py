"""`chisel configure`."""

import os
import sys
from dataclasses import replace

import click

from chisel import config
from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.cloud import start_scheduler
from chisel.cloud.providers.broker import login
from chisel.cloud.providers.digitalocean import check_token, credentials
from chisel.cloud.providers.digitalocean.account import DigitalOceanAccount
from chisel.cloud.token import Token
from chisel.errors import UsageError
from chisel.model.safe_text import plain

_WHERE = "Make a token at https://cloud.digitalocean.com/account/api/tokens"
_CHOICES = """\
To delete itself while this laptop is shut, a droplet needs a token. There are three ways:
  1. A cleanup token (recommended): a second token with only the scope droplet:delete and the read
     scopes that come with it. It protects a droplet from its first second. Any program on the
     droplet can read it, and it can delete any droplet of the team.  --cleanup-token TOKEN
  2. Your main token, sent over SSH to a file that only root can read. Your programs run as root
     there. Until SSH works, the laptop has to stay awake.  This is the default.
  3. No token. Then only this laptop, while awake, or a scheduled `chisel cleanup` stops
     the bill.  --no-self-destruct"""
_CHOSEN = {
    "cleanup_token": "Droplets delete themselves with the cleanup token.",
    "main_token": "Droplets delete themselves with your main token, sent over SSH.",
    "off": "Droplets hold no token, and cannot delete themselves.",
}


@click.command()
@click.option("-t", "--token", metavar="TOKEN", help="A DigitalOcean token; - reads it from standard input.")
@click.option("--doctl", "from_doctl", is_flag=True, help="Take the token that doctl uses.")
@click.option("--cleanup-token", metavar="TOKEN", help="A token that can only delete droplets; '' removes it.")
@click.option(
    "--self-destruct/--no-self-destruct", default=None, help="Whether a droplet gets a token to delete itself."
)
@options.json_flag
def configure(
    token: str | None, from_doctl: bool, cleanup_token: str | None, self_destruct: bool | None, as_json: bool
) -> None:
    """Check a DigitalOcean token and save it, so that chisel can rent GPUs.

    DIGITALOCEAN_API_URL names another endpoint, such as AMD Developer Cloud's, and is saved with the token.
    """
    printer, settings = Printer(as_json), config.load_cloud()
    only_choice = cleanup_token is not None or self_destruct is not None
    given = _given_token(token, from_doctl)
    if given is None and not (only_choice and credentials.main_token(settings)):
        given = _ask_for_token(settings, printer)
    changes: dict[str, object] = {"token": given.value} if given else {}
    account = DigitalOceanAccount(settings, given)
    team = check_token.check_main_token(account)
    if not (only_choice or account.cleanup_token or not settings.self_destruct):
        click.echo(_CHOICES, err=True)
        if printer.can_ask and token is None:
            cleanup_token, self_destruct = _ask_for_choice()
    if cleanup_token is not None:
        cleanup_token = (
            cleanup_token and credentials.checked(Token(options.secret(cleanup_token), "--cleanup-token")).value
        )
        changes["cleanup_token"] = cleanup_token or None
        self_destruct = bool(cleanup_token) or None if self_destruct is None else self_destruct
    if self_destruct is not None:
        changes["self_destruct"] = self_destruct
    if given and os.environ.get("DIGITALOCEAN_API_URL"):
        changes["api_url"] = None if account.url == credentials.DEFAULT_URL else account.url
    account = DigitalOceanAccount(replace(settings, **changes), given)  # type: ignore[arg-type]
    if cleanup_token:
        account.cleanup_token = Token(cleanup_token, "--cleanup-token")
    check_token.check_cleanup_token(account, printer)
    if (
        given
        and settings.token not in (None, given.value)
        and account.protection == "cleanup_token"
        and not cleanup_token
    ):
        printer.warn("The cleanup token is kept. If the new token is of another team, replace that one too.")
    config.save("digitalocean", changes)
    _warn_of_overrides(account, printer)
    check_token.update_droplets(account, printer)
    start_scheduler.ensure(account)
    if as_json:
        saved = {"config": str(config.config_path()), "api_url": account.url}
        print_json({"status": "ok", **saved, "team": team, "watchdog_token": account.protection})
    else:
        where = f"Saved in {config.config_path()}." if changes else f"It stays in {account.token.source}."
        click.echo(plain(f"The token works{f' for {team}' if team else ''}. {where}\n{_CHOSEN[account.protection]}"))
        click.echo("Next: `chisel gpus` shows prices, and `chisel profile -f kernel.cu` rents one.")


def _given_token(token: str | None, from_doctl: bool) -> Token | None:
    if token is not None and from_doctl:
        raise UsageError("--token and --doctl each name a token.", "Leave one of them out.")
    if token is not None:
        return credentials.checked(Token(options.secret(token), "--token"))
    if from_doctl and (found := credentials.doctl_token()):
        return found
    if from_doctl:
        raise UsageError("doctl has no token here.", f"{_WHERE}, and pass it with --token.")
    return None


def _ask_for_token(settings: config.CloudSettings, printer: Printer) -> Token | None:
    """Returns None to keep the token that is in use."""
    current, doctl = credentials.main_token(settings), credentials.doctl_token()
    if not printer.can_ask:
        typed = "" if sys.stdin.isatty() else options.secret("-")
        if typed or current:
            return Token(typed, "standard input") if typed else None
        other = ", or --doctl for the one that doctl uses" if doctl else ""
        raise UsageError("No token was given, and there is no terminal to ask at.", f"{_WHERE}. Pass --token{other}.")
    if not current and doctl and click.confirm(f"Use the token from {doctl.source}?", default=True, err=True):
        return doctl
    click.echo(f"{_WHERE} (docs/cloud.md lists the scopes).", err=True)
    keep = f" [Enter keeps the one from {current.source}]" if current else ""
    typed = click.prompt(f"Token{keep}", default="" if current else None, show_default=False, hide_input=True, err=True)
    return Token(typed.strip(), "the prompt") if typed.strip() or not current else None


def _ask_for_choice() -> tuple[str | None, bool | None]:
    way = click.prompt("Which way", type=click.Choice(["1", "2", "3"]), default="1", err=True)
    if way == "1":
        prompt = "Cleanup token [Enter: none for now, which is way 2]"
        return click.prompt(prompt, default="", show_default=False, hide_input=True, err=True).strip() or None, None
    return None, way == "2"


def _warn_of_overrides(account: DigitalOceanAccount, printer: Printer) -> None:
    in_use = DigitalOceanAccount()
    for ours, theirs in ((account.token, in_use.token), (account.cleanup_token, in_use.cleanup_token)):
        if ours and theirs and ours.value != theirs.value:
            printer.warn(f"{theirs.source} is set, and is used in place of the saved token until you unset it.")
    if login.is_complete(config.load_login()):
        printer.warn("Runs still use your broker's GPUs, until `chisel logout`.")
    options.warn_of_default_host(printer)
