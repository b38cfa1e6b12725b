"""The cost cap of a whole server.

A run's --max-cost makes its droplet destroy itself when that much is spent, busy or idle, whatever becomes of the
laptop. So the server holds one droplet at a time, lets one call at a time use it, and gives each all that is left.
"""

import contextlib
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio

from chisel.cloud import account, ledger
from chisel.cloud import gpu_types as sizes
from chisel.cloud.ledger import InstanceRecord
from chisel.errors import UsageError
from chisel.mcp.command import Notifier, Option
from chisel.model.units import money
from chisel.pipeline.choose_target import Cloud

# A warm droplet bills on while a call starts up and connects, before its --max-cost begins to count.
_APPROACH_S = 60
_CLOCK_ERROR_S = 3  # the API tells the time in whole seconds, and the ledger ignores a drift of two
_OWN_HOST = "A machine of the user's own costs nothing: pass its name as `host`."


@dataclass(frozen=True)
class _Visit:
    """A call that may rent, and the droplets as they were before it."""

    cloud: Cloud
    began_at: float
    before: dict[str, InstanceRecord]


class Budget:
    def __init__(self, cap_usd: float | None) -> None:
        self.cap_usd = cap_usd
        self._charged: dict[str, tuple[InstanceRecord, float]] = {}  # by launch, with the time that it is charged from
        self._visit: _Visit | None = None
        self._lock = anyio.Lock()

    def left_usd(self) -> float:
        self._catch_up()
        spent_usd = sum(_bill_usd(record, since) for record, since in self._charged.values())
        return _rounded_down((self.cap_usd or 0.0) - spent_usd)

    @contextlib.asynccontextmanager
    async def turn(self, notifier: Notifier) -> AsyncIterator[None]:
        if self._lock.locked():
            await notifier.note("Waiting for another call to finish with the rented GPU")
        while self._lock.locked():
            await notifier.pause()
        async with self._lock:
            yield

    @contextlib.asynccontextmanager
    async def renting(self, cloud: Cloud, notifier: Notifier) -> AsyncIterator[dict[str, Option]]:
        """Yields the options that keep a command within the cap."""
        if self.cap_usd is None:
            hint = "Only the user can allow it, by starting the server as `chisel mcp --max-cost DOLLARS`."
            raise UsageError("This call would use a rented GPU, and the server has no cost cap.", f"{hint} {_OWN_HOST}")
        async with self.turn(notifier):
            cloud, allowed_usd = self._admit(cloud)
            self._visit = _Visit(cloud, time.time(), _every_record())
            try:
                yield {"host": cloud.name, "gpu-type": cloud.gpu_type, "max-cost": allowed_usd}
            finally:
                self._catch_up()
                self._visit = None

    def _admit(self, cloud: Cloud) -> tuple[Cloud, float]:
        allowed_usd = self.left_usd()
        for record in (record for record, _ in self._charged.values() if record.ended_at is None):
            is_elsewhere = not cloud.name and record.api_url != account.preferred().url  # after a login or logout
            if is_elsewhere or ((cloud.name or cloud.gpu_type) and not _fits(cloud, record)):
                raise UsageError(
                    f"{record.name} is still billing, and the cost cap covers one droplet at a time.",
                    f"Call `down` with that name first, or stay on gpu_type {sizes.type_of(record.size)}.",
                )
            cloud = cloud if cloud.name else Cloud(record.size)
            allowed_usd = _rounded_down(allowed_usd - record.price_per_hour_usd * _APPROACH_S / 3600)
        if allowed_usd <= 0:
            hint = f"Only the user can allow more, by starting the server again. {_OWN_HOST}"
            raise UsageError(f"The server's cost cap of {money(self.cap_usd)} is used up.", hint)
        return cloud, allowed_usd

    def _catch_up(self) -> None:
        """Adds up the spending from the ledger, since a boot that failed or was cancelled has a bill but no run."""
        if visit := self._visit:
            for launch, record in _every_record().items():
                earlier = visit.before.get(launch)
                was_entered = earlier is None or earlier.expected_until != record.expected_until
                if was_entered and _fits(visit.cloud, record):
                    self._charged.setdefault(launch, (record, visit.began_at + record.skew_s))
        for launch, (record, since) in list(self._charged.items()):
            if stored := ledger.find(launch):
                self._charged[launch] = stored, since
            elif record.id is None:  # the order was refused
                del self._charged[launch]


def _every_record() -> dict[str, InstanceRecord]:
    # In this order, so that one that ends in between is not missed.
    return {record.launch: record for record in (*ledger.records(), *ledger.ended())}


def _fits(cloud: Cloud, record: InstanceRecord) -> bool:
    if cloud.name:
        return record.name == cloud.name
    gpu_types = [cloud.gpu_type] if cloud.gpu_type else sizes.DEFAULT_TYPES.values()
    return any(sizes.matches(gpu_type, record.size) for gpu_type in gpu_types)


def _bill_usd(record: InstanceRecord, since: float) -> float:
    """Bills until the laptop saw that the droplet was gone, which may be later than its deletion."""
    if record.id is None and record.ended_at is not None:
        return 0.0
    until = (record.ended_at or record.now()) + _CLOCK_ERROR_S
    return sizes.bill_usd(record.price_per_hour_usd, until - max(since, record.created_at or record.asked_at))


def _rounded_down(usd: float) -> float:
    return max(0.0, math.floor(round(usd * 10_000, 6)) / 10_000)
