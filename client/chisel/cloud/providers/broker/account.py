"""A managed login: credit at a broker, which rents the machines and ends them itself."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from chisel import config
from chisel.cloud import ledger
from chisel.cloud.account import Account, recorded_url
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.broker import login
from chisel.cloud.token import Token, fingerprint
from chisel.errors import UsageError
from chisel.model import units
from chisel.model.progress import Progress
from chisel.model.status import Check

if TYPE_CHECKING:
    from chisel.cloud.boot import Boot
    from chisel.cloud.cost_cap import InstanceRequest
    from chisel.cloud.create import Creator
    from chisel.cloud.gpu_types import Size
    from chisel.cloud.providers.base import Team
    from chisel.cloud.providers.broker.api import Broker, Me


class BrokerAccount(Account):
    provider = "broker"
    lends = True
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

    @classmethod
    def is_set_up(cls) -> bool:
        return login.is_complete(config.load_login())

    @classmethod
    def for_renting(cls) -> Self:
        return cls()

    @classmethod
    def for_deleting(cls) -> Self | None:
        return cls(only_deleting=True) if login.is_complete(_salvaged_login()[0]) else None

    @classmethod
    def check_incomplete(cls) -> None:
        if login.token(config.load_login()):
            cls()  # it raises, for lack of an address

    @functools.cached_property
    def api(self) -> "Broker":
        return self.api_with(self.token)

    def api_with(self, token: Token) -> "Broker":
        from chisel.cloud.providers.broker.api import Broker

        return Broker(self.url, login.checked_token(token), self.poll_s / 6)

    @functools.cached_property
    def me(self) -> "Me":
        return self.api.me()

    @property
    def protection(self) -> str:
        return ledger.LENT

    @property
    def lifetime_s(self) -> float:
        return self.me.lifetime_s

    @property
    def idle_s(self) -> float:
        return (self.saved.idle_minutes or 0) * 60 or self.me.idle_s

    @functools.cached_property
    def team(self) -> "Team":
        from chisel.cloud.providers.base import Team

        return Team(self.me.id, self.me.email, "active", "")

    def creator(self, size: "Size", wanted: "InstanceRequest", progress: Progress) -> "Creator":
        from chisel.cloud.providers.broker.create import BrokerCreator

        return BrokerCreator(self, size, wanted, progress)

    def boot(self, record: InstanceRecord, wanted: "InstanceRequest", progress: Progress) -> "Boot":
        from chisel.cloud.providers.broker.create import BrokerBoot

        return BrokerBoot(self, record, wanted, progress)

    def payer(self) -> str:
        return f", idle time included, of your {units.credit(self.me.balance)}"

    def warnings(self) -> list[str]:
        return list(self.me.warnings)

    def checks(self, progress: Progress) -> Iterator[Check]:
        yield Check("token", "ok", f"from {self.token.source}, for {self.me.email} at {self.url}")
        is_low = bool(self.me.warnings) or self.me.balance == 0
        fix = "Ask your operator for more." if is_low else None
        yield Check("credit", "warning" if is_low else "ok", units.credit(self.me.balance), fix)

    def may_use(self, record: InstanceRecord) -> bool:
        """Excludes droplets that another user left on this laptop. After a new token, a listing reclaims one's own."""
        return super().may_use(record) and record.token_fingerprint == fingerprint(self.token)

    def successor(self) -> Account | None:
        saved = config.load_login()
        return BrokerAccount() if saved != self.saved and login.is_complete(saved) else None


def _salvaged_login() -> tuple[config.LoginSettings, UsageError | None]:
    saved, fault = config.salvage_login()
    if fault:
        saved = replace(saved, api_url=recorded_url(login.token(saved)) or saved.api_url)
    if saved.api_url == config.LOST_URL:
        saved = replace(saved, token=None, api_url=None)  # it could go to the wrong broker
    return saved, fault
