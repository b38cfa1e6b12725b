"""Accounts: who pays for a machine, and at which provider. An account contacts nothing until its `api` is used."""

import abc
import contextlib
import functools
import pkgutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from chisel import config, disk
from chisel.cloud import ledger, providers
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.token import Token, fingerprint
from chisel.errors import UsageError
from chisel.model.progress import Progress
from chisel.model.status import Check

if TYPE_CHECKING:
    from chisel.cloud.boot import Boot
    from chisel.cloud.cost_cap import InstanceRequest
    from chisel.cloud.create import Creator
    from chisel.cloud.gpu_types import Size
    from chisel.cloud.providers.base import Provider, Team


class Account(abc.ABC):
    provider: str  # its key in providers.ACCOUNTS
    name: str  # starts a sentence
    last_resort = "Or destroy it in the cloud's control panel; powering off does not stop the bill."
    outage_polls = 200  # how long a deletion waits for an API that fails
    lends = False  # whether the provider ends its machines by itself, and keeps their watchdogs' tokens
    cleanup_token: Token | None = None  # one that can only delete, for the watchdog
    config_fault: UsageError | None = None  # an account from `for_deleting` makes do with the rest of the file

    @classmethod
    @abc.abstractmethod
    def is_set_up(cls) -> bool: ...

    @classmethod
    @abc.abstractmethod
    def for_renting(cls) -> Self: ...

    @classmethod
    def for_deleting(cls) -> Self | None:
        """Returns the account for listing and deleting, if it may have machines. It should tolerate a faulty config."""
        return cls.for_renting() if cls.is_set_up() else None

    @classmethod
    def check_incomplete(cls) -> None:
        """Raises if the account is half set up. This is called only when no account has a token."""

    @abc.abstractmethod
    def api_with(self, token: Token) -> "Provider": ...

    @abc.abstractmethod
    def creator(self, size: "Size", wanted: "InstanceRequest", progress: Progress) -> "Creator": ...

    def boot(self, record: InstanceRecord, wanted: "InstanceRequest", progress: Progress) -> "Boot":
        from chisel.cloud.boot import Boot

        return Boot(self, record, wanted, progress, self.boot_s)

    def __init__(self, url: str, token: Token | None, times: config.CloudSettings) -> None:
        self.url, self._token, self.settings = url, token, times
        self.poll_s = times.poll_seconds
        self.boot_s, self.grace_s = times.boot_minutes * 60, times.grace_minutes * 60
        self.settle_s = 40 * self.poll_s  # how long a new droplet or key may take to show in the API

    @property
    def has_token(self) -> bool:
        return self._token is not None

    @property
    def token(self) -> Token:
        if self._token is None and self.config_fault:
            hint = (
                f"{self.config_fault.hint} Or give `chisel down` what it needs in CHISEL_DO_TOKEN and "
                "DIGITALOCEAN_API_URL, or for a login in CHISEL_TOKEN and CHISEL_API_URL."
            )
            raise UsageError(self.config_fault.message, hint)
        if self._token is None:
            hint = (
                "Run `chisel configure` or set CHISEL_DO_TOKEN, or run `chisel login` with a broker's token. "
                "A run on a machine of your own needs no token, only --host NAME."
            )
            raise UsageError("There is no DigitalOcean token.", hint)
        return self._token

    @property
    def is_incidental(self) -> bool:
        """Whether its token may be meant for another tool, and has rented nothing from this laptop."""
        return False

    @functools.cached_property
    def api(self) -> "Provider":
        return self.api_with(self.token)

    @property
    def protection(self) -> str:
        """Whose token a droplet's watchdog gets."""
        return "off" if not self.settings.self_destruct else "cleanup_token" if self.cleanup_token else "main_token"

    @property
    def lifetime_s(self) -> float:
        return self.settings.lifetime_hours * 3600

    @property
    def idle_s(self) -> float:
        return self.settings.idle_minutes * 60

    def payer(self) -> str:
        """Returns the words that follow a price."""
        return f" to {self.team.name}" if self.team else ""

    def warnings(self) -> list[str]:
        """For `chisel status`."""
        return []

    def check_may_delete(self, api: "Provider") -> None:
        if self.settings.check_delete:
            try:
                api.check_may_delete()
            except UsageError as error:
                error.hint += " If the token does have that scope, set `check_delete = false` in the config."
                raise

    def checks(self, progress: Progress) -> Iterator[Check]:
        """For `chisel doctor`."""
        self.api.check_may_read()
        self.check_may_delete(self.api)
        yield Check("token", "ok", f"from {self.token.source}")

    def successor(self) -> "Account | None":
        """Returns the account as it is set up now, if that has changed."""
        new = self.for_deleting()
        has_changed = new and (new.settings != self.settings or self.config_fault)
        return new if new and has_changed and new.has_token and not new.config_fault else None

    @functools.cached_property
    def team(self) -> "Team | None":
        return self.api.team()

    def holds(self, record: InstanceRecord) -> bool:
        """Whether this token would see that droplet. If not, its absence from a listing means nothing."""
        if record.api_url != self.url:
            return False
        return record.token_fingerprint == fingerprint(self.token) or bool(self.team and self.team.id == record.team)

    def may_use(self, record: InstanceRecord) -> bool:
        """Whether this account may run jobs on that droplet, judged without asking the API."""
        return record.api_url == self.url

    def pause(self, polls: int = 1) -> None:
        time.sleep(polls * self.poll_s)


def recorded_url(token: Token | None) -> str | None:
    """Returns the API's address from this token's droplet records, which a faulty config file cannot spoil."""
    used = (record.api_url for record in ledger.records() if token and record.token_fingerprint == fingerprint(token))
    return next(used, None)


def kind_of(provider: str) -> type[Account]:
    kind: type[Account] = pkgutil.resolve_name(providers.ACCOUNTS[provider])
    return kind


def kinds() -> list[type[Account]]:
    return list(map(kind_of, providers.ACCOUNTS))


def preferred() -> Account:
    """Returns the account for a new droplet."""
    for kind in kinds():
        if kind.is_set_up():
            return kind.for_renting()
    for kind in kinds():
        kind.check_incomplete()
    return kind_of(providers.DEFAULT).for_renting()


def for_deleting(provider: str) -> Account:
    """After a logout this is the default account, even with no token: it can still reach a droplet over SSH."""
    account = kind_of(provider).for_deleting() or kind_of(providers.DEFAULT).for_deleting()
    assert account
    return account


def of(record: InstanceRecord) -> Account:
    return for_deleting("broker" if record.is_lent else record.provider)


def for_droplet(name: str | None) -> Account:
    """Returns the account that has the droplet of this name, or else the one for a new droplet."""
    record = ledger.find(name.rpartition("-")[2]) if name else None
    return of(record) if record else preferred()


def every() -> list[Account]:
    """Returns all that may have droplets, for listing and deleting."""
    accounts, faults = [], []
    for kind in kinds():
        try:
            accounts += [account] if (account := kind.for_deleting()) else []
        except UsageError as fault:
            if not kind.lends:
                raise
            faults.append(fault)  # a mistake in a login must not keep `down` from stopping another bill
    if with_token := [account for account in accounts if account.has_token]:
        return with_token
    if not any(account.config_fault for account in accounts):
        if faults:
            raise faults[0]
        for kind in kinds():
            kind.check_incomplete()
    return accounts


def config_warnings(accounts: list[Account]) -> list[str]:
    faults = {str(account.config_fault) for account in accounts if account.config_fault and account.has_token}
    return [f"{fault} Only the settings that can be read are used." for fault in sorted(faults)]


@functools.cache
def owner() -> str:
    """Names this laptop in tags, also after its state is lost. It may change at a restart; then `down --all` asks."""
    import platform
    import uuid

    machine = str(uuid.getnode()) if sys.platform != "linux" else ""
    with contextlib.suppress(OSError):  # virtual machines and containers from one image share all the rest
        machine += Path("/proc/sys/kernel/random/boot_id").read_text() + str(Path("/proc/self/ns/uts").readlink())
    return disk.key_of(platform.node(), machine, str(disk.state_dir()))[:12]
