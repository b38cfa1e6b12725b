"""Checks tokens before they are saved or relied on. Every check is free."""

from chisel.cloud import inventory, ledger, watchdog_client
from chisel.cloud.providers.digitalocean.account import DigitalOceanAccount
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.model.progress import Progress
from chisel.remote.link.session import Remote


def check_main_token(account: DigitalOceanAccount) -> str | None:
    """Returns the team's name. Never make a droplet that could not be deleted."""
    team = account.team
    if team is None:
        account.api.check_may_read()
    account.api.check_may_use_keys()
    account.check_may_delete(account.api)
    return team.name if team else None


def check_cleanup_token(account: DigitalOceanAccount, progress: Progress) -> None:
    if account.protection != "cleanup_token" or account.cleanup_token is None:
        return
    if account.cleanup_token.value == account.token.value:
        hint = "Make a second token that can only delete droplets, or run `chisel configure --cleanup-token ''`."
        raise UsageError("The cleanup token is the main token, and every program on a droplet could read it.", hint)
    narrow = account.api_with(account.cleanup_token)
    try:
        narrow.check_may_read()
        account.check_may_delete(narrow)
    except UsageError as error:
        hint = "Make a token with the scope droplet:delete, and run `chisel configure --cleanup-token TOKEN`."
        raise UsageError(f"A droplet could not delete itself: {error.message}", hint) from error
    if team := narrow.team():
        if account.team and team.id != account.team.id:
            message = f"The cleanup token is of the team {team.name}, and the main token of {account.team.name}."
            raise UsageError(message, "Make both in the same team.")
        progress.warn("The cleanup token can do more than delete droplets, and every program on a droplet can read it.")


def update_droplets(account: DigitalOceanAccount, progress: Progress) -> None:
    """Applies a new token or a new self_destruct setting to the droplets that already exist."""
    for record in [record for record in ledger.records() if not record.is_lent]:
        try:
            if not account.holds(record):
                progress.warn(" ".join(inventory.out_of_reach(record)))
            elif record.ready:
                with Remote(record.target(), Progress(), patient=False) as remote:
                    before = watchdog_client.ask(remote)
                    if watchdog_client.rearm(account, record, remote, before, rotate=True) is not before:
                        progress.note(f"Updated the watchdog on {record.name}")
        except TargetError:
            continue  # it has probably ended; if not, the scheduler tries again
        except ChiselError as error:
            progress.warn(f"The watchdog on {record.name} keeps its token: {error.message}")


def cleanup_token_faults(account: DigitalOceanAccount) -> list[str]:
    try:
        if account.protection == "cleanup_token" and account.cleanup_token:
            account.api_with(account.cleanup_token).check_may_read()
    except UsageError as error:
        return [f"{error.message} Give a new one to `chisel configure --cleanup-token`."]
    return []
