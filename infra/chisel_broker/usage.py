"""The usage export: a row for each lease, or for each line of the ledger."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TextIO

import sqlalchemy as sa

from chisel.cloud import gpu_types
from chisel.errors import UsageError
from chisel.model.codec import Json, iso
from chisel_broker import money
from chisel_broker.database import Database
from chisel_broker.tables import Entry, Lease, User

LEASE_COLUMNS = (
    *("lease", "email", "name", "droplet_id", "size", "region", "state", "reason", "requested_at", "ended_at"),
    *("droplet_s", "price_per_hour_micro_usd", "charged_micro_usd", "cloud_cost_micro_usd"),
)
LEDGER_COLUMNS = (
    "entry",
    "at",
    "email",
    "lease",
    "kind",
    "balance_change_micro_usd",
    "reserved_change_micro_usd",
    "note",
)
_MICROS = "_micro_usd"


@dataclass(frozen=True)
class Selection:
    user_id: int | None
    since: int | None
    until: int | None

    def narrow(self, query: Any, at: Any) -> Any:
        if self.user_id is not None:
            query = query.where(User.id == self.user_id)
        if self.since is not None:
            query = query.where(at >= self.since)
        return query if self.until is None else query.where(at < self.until)


def moment(text: str | None, flag: str) -> int | None:
    """UTC, unless the text names another zone."""
    if text is None:
        return None
    try:
        parsed = datetime.fromisoformat(text.strip())
    except ValueError:
        raise UsageError(f"{flag} {text!r} is not a date.", "Give one such as 2026-12-01.") from None
    return round(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() * 1000)


def leases(database: Database, selection: Selection) -> Iterator[Json]:
    query = selection.narrow(sa.select(Lease, User.email).join(User).order_by(Lease.id), Lease.requested_at)
    with database.reading() as session:
        for lease, email in session.execute(query):
            gone_at = lease.deleted_at or lease.stopped_at or database.now()
            age_ms = lease.created_at and max(0, gone_at - lease.created_at)
            values = (
                *(lease.id, email, gpu_types.instance_name(lease.size, lease.launch), lease.droplet_id, lease.size),
                *(lease.region, lease.state, lease.reason, _iso(lease.requested_at), _iso(lease.ended_at)),
                None if age_ms is None else age_ms / 1000,
                *(lease.price_per_hour, lease.charged),
                0 if age_ms is None else money.cost(lease.price_per_hour, age_ms),
            )
            yield dict(zip(LEASE_COLUMNS, values, strict=True))


def ledger(database: Database, selection: Selection) -> Iterator[Json]:
    query = sa.select(Entry, User.email).join(User, User.id == Entry.user_id).order_by(Entry.id)
    with database.reading() as session:
        for entry, email in session.execute(selection.narrow(query, Entry.at)):
            values = (entry.id, _iso(entry.at), email, entry.lease_id, entry.kind, entry.balance_change)
            yield dict(zip(LEDGER_COLUMNS, (*values, entry.reserved_change, entry.note), strict=True))


def write_csv(rows: Iterator[Json], columns: tuple[str, ...], out: TextIO) -> None:
    """In dollars, for spreadsheets."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(name.replace(_MICROS, "_usd") for name in columns)
    for row in rows:
        writer.writerow(money.exact(row[name]) if name.endswith(_MICROS) else _inert(row[name]) for name in columns)


def _inert(value: object) -> object:
    """A spreadsheet would run such a text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _iso(at: int | None) -> str | None:
    return None if at is None else iso(at / 1000)
