"""Who pays for a droplet: the user's own DigitalOcean account, or credit at a broker.

Neither contacts anything until its `api` is used.
"""

import abc
import contextlib
import functools
import hashlib
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from chisel import config, disk
from chisel.cloud import ledger
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.broker import login
from chisel.cloud.providers.digitalocean import credentials
from chisel.cloud.providers.digitalocean.credentials import Token
from chisel.errors import UsageError

if TYPE_CHECKING:
    from chisel.cloud.providers.broker.api import Broker, Me
    from chisel.cloud.providers.digitalocean.api import Api, Provider, Team


class Account(abc.ABC):
    name: str  # starts a sentence
    last_resort: str  # when a deletion cannot be confirmed
    outage_polls: int  # how long a deletion waits for an API that fails
    config_fault: UsageError | None = None  # an account for `only_deleting` makes do with the rest of the file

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
                "For a machine of your own, pass --host NAME."
            )
            raise UsageError("There is no DigitalOcean token.", hint)
        return self._token

    @property
    def is_incidental(self) -> bool:
        """Whether its token may be meant for another tool, and has rented nothing from this laptop."""
        return False

    @functools.cached_property
    @abc.abstractmethod
    def api(self) -> "Provider": ...

    @property
    @abc.abstractmethod
    def protection(self) -> str:
        """Whose token a droplet's watchdog gets."""

    @abc.abstractmethod
    def successor(self) -> "Account | None":
        """The account as it is set up now, if that has changed."""

    @functools.cached_property
    def team(self) -> "Team | None":
        return self.api.team()

    def holds(self, record: InstanceRecord) -> bool:
        """Whether this token would see that droplet. If not, its absence from a listing means nothing."""
        if record.api_url != self.url:
            return False
        return record.token_fingerprint == fingerprint(self.token) or bool(self.team and self.team.id == record.team)

    def may_use(self, record: InstanceRecord) -> bool:
        """Without asking the API."""
        return record.api_url == self.url

    def pause(self, polls: int = 1) -> None:
        time.sleep(polls * self.poll_s)


class OwnAccount(Account):
    name = "DigitalOcean"
    last_resort = "Or destroy it in DigitalOcean's control panel; powering off does not stop the bill."
    outage_polls = 200

    def __init__(
        self, settings: config.CloudSettings | None = None, token: Token | None = None, *, only_deleting: bool = False
    ) -> None:
        """For `only_deleting`, the cleanup token does where there is no other."""
        if only_deleting:
            settings, self.config_fault = config.salvage_cloud()
        settings = settings or config.load_cloud()
        self.cleanup_token = credentials.cleanup_token(settings)
        token = token or credentials.main_token(settings) or (self.cleanup_token if only_deleting else None)
        if self.config_fault:
            settings = replace(settings, api_url=_recorded_url(token) or settings.api_url)
        if settings.api_url == config.LOST_URL:
            settings = replace(settings, api_url=None)
            if not os.environ.get("DIGITALOCEAN_API_URL"):
                token = None  # it is not meant for the default address
        super().__init__(credentials.api_url(settings), token, settings)

    @functools.cached_property
    def api(self) -> "Api":
        return self.api_with(self.token)

    def api_with(self, token: Token) -> "Api":
        from chisel.cloud.providers.digitalocean.api import Api

        return Api(self.url, token, self.poll_s / 6)

    @property
    def is_incidental(self) -> bool:
        is_shared = self.has_token and self.token.source in credentials.SHARED_VARIABLES
        return is_shared and all(record.is_lent for record in ledger.records())

    @property
    def protection(self) -> str:
        return "off" if not self.settings.self_destruct else "cleanup_token" if self.cleanup_token else "main_token"

    def successor(self) -> Account | None:
        new = OwnAccount(only_deleting=True)
        has_changed = new.settings != self.settings or self.config_fault
        return new if has_changed and new.has_token and not new.config_fault else None


class Login(Account):
    name = "This broker"
    last_resort = "The broker also ends it once it is idle."
    outage_polls = 5

    def __init__(self, url: str | None = None, token: Token | None = None, *, only_deleting: bool = False) -> None:
        saved, self.config_fault = _salvaged_login() if only_deleting else (config.load_login(), None)
        self.saved = saved
        is_given = token is not None
        url, token = url or login.named_url(saved), token or login.token(saved)
        if token is None:
            raise UsageError("You are not logged in to a broker.", "Run `chisel login`.")
        if url is None:
            raise UsageError(f"The token from {token.source} comes without its broker's address.", login.ASK_FOR_URL)
        if not is_given and login.is_anothers(token, url, saved):
            hint = "Unset CHISEL_API_URL, or run `chisel login TOKEN` for that address."
            raise UsageError(f"Your saved token is for {saved.api_url}, and is not sent to another broker.", hint)
        times = config.CloudSettings(job_minutes=saved.job_minutes, poll_seconds=saved.poll_seconds)
        super().__init__(login.checked_url(url), token, times)

    @functools.cached_property
    def api(self) -> "Broker":
        from chisel.cloud.providers.broker.api import Broker

        return Broker(self.url, login.checked_token(self.token), self.poll_s / 6)

    @functools.cached_property
    def me(self) -> "Me":
        return self.api.me()

    @property
    def protection(self) -> str:
        return ledger.LENT

    def may_use(self, record: InstanceRecord) -> bool:
        """Not what another user left on this laptop. After a new token, the next listing claims one's own again."""
        return super().may_use(record) and record.token_fingerprint == fingerprint(self.token)

    def successor(self) -> Account | None:
        saved = config.load_login()
        return Login() if saved != self.saved and login.is_complete(saved) else None


def _recorded_url(token: Token | None) -> str | None:
    """Where that token has rented from. A faulty config file is less to be trusted."""
    used = (record.api_url for record in ledger.records() if token and record.token_fingerprint == fingerprint(token))
    return next(used, None)


def _salvaged_login() -> tuple[config.LoginSettings, UsageError | None]:
    saved, fault = config.salvage_login()
    if fault:
        saved = replace(saved, api_url=_recorded_url(login.token(saved)) or saved.api_url)
    if saved.api_url == config.LOST_URL:
        saved = replace(saved, token=None, api_url=None)  # it could go to the wrong broker
    return saved, fault


def preferred() -> Account:
    """For a new droplet. A login comes before a token of one's own."""
    saved = config.load_login()
    if login.is_complete(saved):
        return Login()
    own = OwnAccount()
    return Login() if login.token(saved) and not own.has_token else own


def of(record: InstanceRecord) -> Account:
    """After a logout, that is one with no token, which can still reach the droplet."""
    if record.is_lent and login.is_complete(_salvaged_login()[0]):
        return Login(only_deleting=True)
    return OwnAccount(only_deleting=True)


def for_droplet(name: str | None) -> Account:
    """The one that has the droplet of this name, or else the one for a new droplet."""
    record = ledger.find(name.rpartition("-")[2]) if name else None
    return of(record) if record else preferred()


def every() -> list[Account]:
    """All that may have droplets, for looking and deleting. A login must not hide what the user's own token rents."""
    own = OwnAccount(only_deleting=True)
    try:
        saved, fault = _salvaged_login()
        if login.is_complete(saved) or (login.token(saved) and not own.has_token and not fault):
            return [Login(only_deleting=True), own] if own.has_token else [Login(only_deleting=True)]
        if fault and not own.config_fault:
            raise fault
    except UsageError:
        if not own.has_token:  # otherwise a slip in the login must not keep `down` from stopping a bill
            raise
    return [own]


def config_warnings(accounts: list[Account]) -> list[str]:
    faults = {str(account.config_fault) for account in accounts if account.config_fault and account.has_token}
    return [f"{fault} Only the settings that can be read are used." for fault in sorted(faults)]


def fingerprint(token: Token) -> str:
    """The same as the watchdog's."""
    return hashlib.sha256(token.value.encode()).hexdigest()[:12]


@functools.cache
def owner() -> str:
    """Names this laptop in tags, also after its state is lost. It may change at a restart; then `down --all` asks."""
    import platform
    import uuid

    machine = str(uuid.getnode()) if sys.platform != "linux" else ""
    with contextlib.suppress(OSError):  # virtual machines and containers from one image share all the rest
        machine += Path("/proc/sys/kernel/random/boot_id").read_text() + str(Path("/proc/self/ns/uts").readlink())
    return disk.key_of(platform.node(), machine, str(disk.state_dir()))[:12]
