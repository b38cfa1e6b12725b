"""Asks a broker for one droplet, and waits until the broker hands it over."""

import os
import time
from collections.abc import Callable

from chisel.cloud import ledger
from chisel.cloud.account import Login, fingerprint, owner
from chisel.cloud.boot import SERVICE_START_S, Boot, SetUpFailed
from chisel.cloud.cost_cap import Cap, InstanceRequest
from chisel.cloud.destroy import why
from chisel.cloud.gpu_types import Size
from chisel.cloud.http import Unanswered
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.digitalocean import create, create_request
from chisel.errors import ChiselError, TargetError
from chisel.model import units
from chisel.model.codec import Json
from chisel.model.progress import Progress
from chisel.remote.link.session import Remote


class BrokerCreator:
    """What a Creator is to an account of one's own."""

    def __init__(self, account: Login, size: Size, order: InstanceRequest, progress: Progress) -> None:
        self._account, self._size, self._order, self._progress = account, size, order, progress
        asked_s = order.idle_s or (account.saved.idle_minutes or 0) * 60
        self._idle_s, self._lifetime_s = asked_s or account.me.idle_s, order.lifetime_s or account.me.lifetime_s

    def prepare(self) -> None:
        size, credit = self._size, units.credit(self._account.me.balance)
        self._progress.note(
            f"{size.slug} costs {units.money(size.price_per_hour_usd)} an hour, idle time included, of your {credit}. "
            f"It is destroyed after {units.span(self._idle_s)} idle, and by "
            f"{units.moment(time.time() + self._lifetime_s)} at the latest"
        )
        create.confirm(size, self._progress)

    def plan(self) -> tuple[InstanceRecord, Json]:
        account, size, order = self._account, self._size, self._order
        launch, now = os.urandom(6).hex(), account.api.now()
        record = InstanceRecord(
            launch=launch,
            name=create_request.name_of(size.slug, launch),
            size=size.slug,
            vendor=size.vendor,
            price_per_hour_usd=size.price_per_hour_usd,
            api_url=account.url,
            team=account.me.id,
            token_fingerprint=fingerprint(account.token),
            host_key="",  # it comes with the address
            protection=account.protection,
            deadline=round(now + self._lifetime_s),
            idle_s=self._idle_s,
            asked_at=now,
            skew_s=account.api.skew_s,
        )
        cap = Cap.of(order, size.price_per_hour_usd, 0.0)
        return record, {
            "launch": launch,
            "laptop": owner(),
            "gpu_type": size.slug,
            "public_key": create.own_public_key(),
            "idle_s": self._idle_s,
            "lifetime_s": self._lifetime_s,
            "cap": cap and {"job": order.job_id, "in_s": cap.destroy_at},
        }

    def request(self, record: InstanceRecord, body: Json) -> InstanceRecord:
        create.enter(self._account, record, self._progress)
        try:
            loan = self._account.api.lease(body)
        except Unanswered:
            raise  # the record stays, so that the lease is ended if it exists
        except ChiselError:
            ledger.discard(record.launch)
            raise
        assert loan.labels
        return ledger.note(record, id=loan.id, deadline=loan.labels.deadline, absence_is_final=True)


class BrokerBoot(Boot):
    """The broker has checked all that a Boot checks, before it tells the address."""

    def __init__(self, account: Login, record: InstanceRecord, order: InstanceRequest, progress: Progress) -> None:
        super().__init__(account, record, order, progress, account.me.boot_s + account.settle_s)
        self._broker = account.api

    def complete(self, on_armed: Callable[[], None]) -> InstanceRecord:
        self._wait(self._handed_over)
        with Remote(self.record.target(share_connection=False), Progress(), patient=False) as remote:
            self._wait(lambda: self._over_ssh(remote, self._reached), SERVICE_START_S)
        return self._ready()

    def _handed_over(self) -> str | None:
        assert self.record.id
        name, waiting = self.record.name, f"The broker is getting {self.record.name}"
        try:
            loan = self._broker.droplet(self.record.id)
        except TargetError as error:
            self._problem = f" {error.message}"
            return waiting
        if loan is None or loan.ending:
            cause = loan and (loan.detail or f"{name} ended before it was ready: {why(loan.ending)}.")
            free = " It has cost you nothing." * (not (loan and loan.cost_usd))
            raise SetUpFailed(f"{cause or f'The broker no longer knows {name}.'}{free}")
        if not (loan.address and loan.host_key):
            return loan.detail or (f"Booting in {loan.region}" if loan.region else waiting)
        known = {key: getattr(loan, key) for key in ("address", "host_key", "region", "created_at")}
        self.record = ledger.update(self.record, **known, price_per_hour_usd=loan.price_per_hour_usd)
        return None
