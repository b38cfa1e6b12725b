"""One user's money, inside one transaction that holds that user's lock. Only this writes the ledger.

A lease is charged the difference between its whole cost and what it has paid, so metering it again,
from any replica and after any crash, can never charge twice.
"""

import contextlib
import functools
from collections.abc import Iterator

import sqlalchemy as sa
from sqlalchemy.orm import Session

from chisel_broker import logs, money
from chisel_broker.database import Database
from chisel_broker.tables import ENDED, ENDING, LIVE, Entry, Lease, User

_LONGEST_ENDING_MS = 60_000  # a deletion that takes longer is at the operator's cost


class Wallet:
    def __init__(self, session: Session, user: User, now: int) -> None:
        """Made directly, it is only for reading."""
        self.session, self.user, self.now = session, user, now
        self.events: list[tuple[str, dict[str, object]]] = []

    @functools.cached_property
    def _loaded(self) -> list[Lease]:
        mine = sa.select(Lease).where(Lease.user_id == self.user.id, Lease.state.in_(LIVE))
        return list(self.session.scalars(mine.order_by(Lease.id)))

    @property
    def leases(self) -> list[Lease]:
        """Those that have not ended."""
        return [lease for lease in self._loaded if lease.state != ENDED]

    @property
    def free(self) -> int:
        return self.user.balance - self.user.reserved

    def find(self, lease_id: int) -> Lease | None:
        """Never another user's."""
        lease = next((lease for lease in self._loaded if lease.id == lease_id), None)
        return lease or self.session.scalar(sa.select(Lease).where(Lease.id == lease_id, Lease.user_id == self.user.id))

    def log(self, event: str, lease: Lease | None = None, **fields: object) -> None:
        """It is written once the transaction has committed."""
        self.events.append((event, {"user": self.user.id, **({"lease": lease.id} if lease else {}), **fields}))

    def credit(self, amount: int, note: str | None) -> None:
        self._post("credit", None, amount, 0, note)

    def open(self, lease: Lease, reservation: int) -> None:
        self._loaded.append(lease)
        self.session.add(lease)
        self.session.flush()
        self._post("reserve", lease, 0, reservation)

    def meter(self, ahead_ms: int) -> None:
        """Charge for the time until now, and then reserve for this much more, as far as the credit goes."""
        for lease in self.leases:
            self._charge(lease)
        for lease in self.leases:
            if lease.state != ENDING:
                wanted = money.cost(lease.price_per_hour, self.now - (lease.created_at or self.now) + ahead_ms)
                self._post("reserve", lease, 0, max(0, min(wanted - lease.charged - lease.reserved, self.free)))
            lease.metered_at = self.now

    def close(self, lease: Lease, stopped_at: int) -> None:
        """Makes the final charge for a lease whose droplet is gone."""
        lease.stopped_at = self._meter_end(lease, stopped_at)
        self._charge(lease)
        self._post("refund", lease, max(0, lease.charged - self.price_of(lease)), 0)
        self.release(lease)
        lease.state, lease.ended_at = ENDED, self.now

    def release(self, lease: Lease) -> None:
        self._post("release", lease, 0, -lease.reserved)

    def price_of(self, lease: Lease) -> int:
        """What it has cost its user until now, if the credit covers that."""
        if lease.usable_at is None or lease.created_at is None:
            return 0
        return money.cost(lease.price_per_hour, self._meter_end(lease, self.now) - lease.created_at)

    def balance(self) -> int:
        """With the time since the last metering."""
        return max(0, self.user.balance - sum(max(0, self.price_of(lease) - lease.charged) for lease in self.leases))

    def runs_out_at(self, lease: Lease) -> int:
        """If nothing else starts or ends. What is not reserved is spent by all the user's leases together."""
        rate = sum(other.price_per_hour for other in self.leases if other.state != ENDING) or lease.price_per_hour
        return funded_until(lease, self.now) + money.buys_ms(rate, self.free)

    def _meter_end(self, lease: Lease, latest: int) -> int:
        """Only an outage of the broker takes a lease far past its deadline or its last renewal."""
        due_at = min(lease.ending_at or lease.deadline, lease.deadline)
        unheard_at = lease.renewed_at and lease.renewed_at + lease.unheard_ms
        limits = (at + _LONGEST_ENDING_MS for at in (due_at, unheard_at) if at)
        return min(*limits, *filter(None, (latest, lease.stopped_at, lease.deleted_at)))

    def _charge(self, lease: Lease) -> None:
        due = min(self.price_of(lease) - lease.charged, lease.reserved + self.free)
        if due > 0:
            self._post("charge", lease, -due, -min(due, lease.reserved))

    def _post(self, kind: str, lease: Lease | None, balance: int, reserved: int, note: str | None = None) -> None:
        if not (balance or reserved):
            return
        changes = {"balance_change": balance, "reserved_change": reserved}
        self.session.add(
            Entry(at=self.now, user_id=self.user.id, lease_id=lease and lease.id, kind=kind, note=note, **changes)
        )
        self.user.balance += balance
        self.user.reserved += reserved
        if lease:
            lease.charged -= balance
            lease.reserved += reserved


def funded_until(lease: Lease, now: int) -> int:
    return (lease.created_at or now) + money.buys_ms(lease.price_per_hour, lease.charged + lease.reserved)


@contextlib.contextmanager
def locked(database: Database, user_id: int) -> Iterator[Wallet]:
    with database.writing() as session:
        user = session.scalars(sa.select(User).where(User.id == user_id).with_for_update()).one()
        wallet = Wallet(session, user, database.now())
        yield wallet
    for event, fields in wallet.events:
        logs.info(event, **fields)
