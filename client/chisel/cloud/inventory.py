"""What the API shows, joined with the ledger. This is the one place that decides that a droplet is gone."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from chisel import disk
from chisel.cloud import ledger
from chisel.cloud.account import Account, owner
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.base import Droplet
from chisel.cloud.providers.broker.login import Revoked
from chisel.cloud.token import fingerprint
from chisel.errors import ChiselError, UsageError


@dataclass(frozen=True)
class Entry:
    record: InstanceRecord | None  # None: made elsewhere, or the state was lost
    droplet: Droplet | None  # None: asked for, and not showing
    expected: bool = False  # not showing, but likely to

    @property
    def _known(self) -> InstanceRecord | Droplet:
        known = self.droplet or self.record
        assert known is not None
        return known

    @property
    def name(self) -> str:
        return self._known.name

    @property
    def id(self) -> int | None:
        return self._known.id

    @property
    def size(self) -> str:
        return self._known.size

    @property
    def price_per_hour_usd(self) -> float | None:
        return self._known.price_per_hour_usd or (self.record.price_per_hour_usd if self.record else None)

    @property
    def is_mine(self) -> bool:
        if self.record:
            return True
        labels = self.droplet.labels if self.droplet else None
        return labels is not None and (labels.owner == owner() or ledger.has_trace_of(labels.launch))

    @property
    def has_lost_record(self) -> bool:
        labels = self.droplet.labels if self.droplet else None
        return self.record is None and self.is_mine and labels is not None and ledger.find(labels.launch) is None

    @property
    def may_bill(self) -> bool:
        return self.droplet is not None or self.expected

    def is_same(self, other: "Entry") -> bool:
        if self.record and other.record:
            return self.record.launch == other.record.launch
        return self.id is not None and self.id == other.id


def take(account: Account, also: Iterable[Entry] = ()) -> list[Entry]:
    """This account's droplets that a laptop made. Those in `also` are asked for by id if no listing has them."""
    records = ledger.records()
    try:
        listed = [found for found in account.api.list() if found.labels and found.labels.kind == account.api.kind]
    except Revoked:
        end_revoked(account)
        raise
    entries = [_with_record(account, droplet) for droplet in listed if droplet.status != "archive"]
    seen = {entry.record.launch for entry in entries if entry.record}
    for record in records:
        if record.launch not in seen and account.holds(record):
            entries += filter(None, [_unlisted(account, record)])
    for entry in also:
        if entry.record is None and entry.id is not None and not any(map(entry.is_same, entries)):
            entries += [Entry(None, found) for found in filter(None, [_by_id(account, entry.id)])]
    return entries


def end_revoked(account: Account) -> None:
    """Ends the records of a revoked login. The broker destroys its droplets, and no longer answers its token."""
    for record in filter(account.may_use, ledger.records()):
        ledger.end(ledger.note(record, delete_reason="revoked"), account.api.now())


def of_each(
    accounts: list[Account], look: Callable[[Account], list[Entry]]
) -> tuple[dict[Account, list[Entry]], dict[Account, ChiselError]]:
    """One account that fails must not hide what another is billing. It raises if they all do."""
    taken, failures = {}, {}
    for account in accounts:
        try:
            taken[account] = look(account)
        except ChiselError as error:
            if not (len(accounts) > 1 and account.is_incidental and isinstance(error, UsageError)):
                failures[account] = error
    if not taken:
        raise list(failures.values())[-1]
    return taken, failures


def elsewhere(taken: dict[Account, list[Entry]], failed: Iterable[Account]) -> list[InstanceRecord]:
    """Records that these tokens can say nothing about: of another team, or another endpoint."""
    seen = {entry.record.launch for entries in taken.values() for entry in entries if entry.record}
    silent = {account.url for account in failed}
    unseen = [record for record in ledger.records() if record.launch not in seen and record.api_url not in silent]
    for record in [record for record in unseen if record.is_lent and record.now() > record.deadline]:
        ledger.end(record, record.deadline)  # its broker has seen to that, and bills no further
        unseen.remove(record)
    return [record for record in unseen if not any(account.holds(record) for account in taken)]


def out_of_reach(record: InstanceRecord) -> tuple[str, str]:
    """Returns a message and a hint for a droplet that no configured account can see."""
    if record.is_lent:
        message = f"{record.name} was lent by {record.api_url}, and may still be spending credit there."
        return message, "It ends once it is idle. To end it now, log in there as before and run `chisel down`."
    message = f"{record.name} was made with another team's token, or at {record.api_url}, and may still be billing."
    entry = disk.state_dir() / "droplets" / f"{record.launch}.json"
    return message, f"Run `chisel down` with that token and address. If you know that it is gone, delete {entry}."


def without_record(entry: Entry) -> tuple[str, str]:
    """Returns a message and a hint for a droplet of this laptop's whose record is lost."""
    message = f"{entry.name} is billing, and this laptop's record of it is lost or damaged, so chisel cannot log in."
    return message, f"`chisel down {entry.name}` destroys it, with any results that were not collected."


def look_up(account: Account, record: InstanceRecord) -> Entry | None:
    wanted = Entry(record, None)
    return next(filter(wanted.is_same, take(account)), None)


def _with_record(account: Account, droplet: Droplet) -> Entry:
    assert droplet.labels
    record = ledger.revive(droplet.labels.launch)
    if record and record.id == droplet.id and record.api_url != account.url:
        record = ledger.note(record, api_url=account.url)  # the same API under another address
    if record is None or record.api_url != account.url or record.id not in (None, droplet.id):
        return Entry(None, droplet)
    if not (account.holds(record) and account.may_use(record)):  # it sees the droplet, so it is of the same team
        record = ledger.note(record, token_fingerprint=fingerprint(account.token))
    return Entry(observe(record, droplet), droplet)


def observe(record: InstanceRecord, droplet: Droplet) -> InstanceRecord:
    changes = {"id": droplet.id, "created_at": droplet.created_at, "address": droplet.address or record.address}
    if droplet.labels and droplet.labels.deadline and droplet.labels.deadline > record.deadline:
        changes["deadline"] = droplet.labels.deadline
    if droplet.ending and record.ready and not record.delete_reason:
        changes["delete_reason"] = droplet.ending
    return ledger.note(record, **changes) if any(getattr(record, key) != changes[key] for key in changes) else record


def _by_id(account: Account, droplet_id: int) -> Droplet | None:
    droplet = account.api.get(droplet_id)
    return droplet if droplet and droplet.status != "archive" else None


def _unlisted(account: Account, record: InstanceRecord) -> Entry | None:
    if droplet := account.api.get(record.id) if record.id else None:
        record = observe(record, droplet)
        if droplet.status != "archive":
            return Entry(record, droplet)
    age_s = account.api.now() - record.asked_at
    if not record.absence_is_final and age_s < max(account.boot_s, account.settle_s):
        action = account.api.action_status(record.action_id) if record.action_id else None
        if action != "errored":
            return Entry(record, None, expected=age_s < account.settle_s or action is not None)
    elif record.id is None and ledger.find(record.launch) != record:
        return Entry(record, None, expected=True)  # it was asked for again while we listed
    ledger.end(record, account.api.now())
    if record.ready:  # a droplet that was never seen keeps its tags, in case it appears late
        with contextlib.suppress(ChiselError):
            account.api.forget(record)
    return None
