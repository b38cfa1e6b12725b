"""Asks a broker for one droplet, and waits until the broker hands it over."""

from collections.abc import Callable

from chisel.cloud import ledger
from chisel.cloud.account import owner
from chisel.cloud.boot import SERVICE_START_S, Boot, SetUpFailed
from chisel.cloud.cost_cap import Cap, InstanceRequest
from chisel.cloud.create import Creator
from chisel.cloud.destroy import why
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.broker.account import BrokerAccount
from chisel.errors import TargetError
from chisel.model.progress import Progress
from chisel.remote.link.session import Remote


class BrokerCreator(Creator):
    account: BrokerAccount

    def send(self, record: InstanceRecord) -> InstanceRecord:
        cap = Cap.of(self.wanted, record.price_per_hour_usd, 0.0)
        body = {
            "launch": record.launch,
            "laptop": owner(),
            "gpu_type": record.size,
            "public_key": self.public_key,
            "idle_s": self.idle_s,
            "lifetime_s": self.lifetime_s,
            "cap": cap and {"job": self.wanted.job_id, "in_s": cap.destroy_at},
        }
        lease = self.account.api.lease(body)
        assert lease.labels
        return ledger.note(record, id=lease.id, deadline=lease.labels.deadline, absence_is_final=True)


class BrokerBoot(Boot):
    """Waits for the broker, which makes all of Boot's checks itself before it reveals the address."""

    def __init__(
        self, account: BrokerAccount, record: InstanceRecord, wanted: InstanceRequest, progress: Progress
    ) -> None:
        super().__init__(account, record, wanted, progress, account.me.boot_s + account.settle_s)
        self._broker = account.api

    def complete(self, on_armed: Callable[[], None]) -> InstanceRecord:
        self._wait("the broker", self._handed_over)
        with Remote(self.record.target(share_connection=False), Progress(), patient=False) as remote:
            self._wait("SSH", lambda: self._over_ssh(remote, self._reached), SERVICE_START_S)
        return self._ready()

    def _handed_over(self) -> str | None:
        assert self.record.id
        name, waiting = self.record.name, f"The broker is getting {self.record.name}"
        try:
            lease = self._broker.get(self.record.id)
        except TargetError as error:
            self._problem = f" {error.message}"
            return waiting
        if lease is None or lease.ending:
            cause = lease and (lease.detail or f"{name} ended before it was ready: {why(lease.ending)}.")
            free = "" if lease and lease.cost_usd else " It has cost you nothing."
            raise SetUpFailed(f"{cause or f'The broker no longer knows {name}.'}{free}")
        if not (lease.address and lease.host_key):
            return lease.detail or (f"Booting in {lease.region}" if lease.region else waiting)
        known = {key: getattr(lease, key) for key in ("address", "host_key", "region", "created_at")}
        self.record = ledger.update(self.record, **known, price_per_hour_usd=lease.price_per_hour_usd)
        return None
