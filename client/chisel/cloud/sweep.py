"""Decides which droplets must go. It needs only a token; with the laptop's ledger it can tell more."""

import contextlib
from dataclasses import replace
from typing import Protocol

from chisel import disk
from chisel.cloud import ledger, watchdog_client
from chisel.cloud.account import Account
from chisel.cloud.acquire import creation_lock
from chisel.cloud.destroy import mark_for_deletion
from chisel.cloud.inventory import Entry
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.base import Droplet
from chisel.config import CloudSettings
from chisel.errors import ChiselError, TargetError
from chisel.model.progress import Progress
from chisel.remote.link.session import Remote


class Collector(Protocol):
    """Downloads the results of detached runs. The pipeline provides it, since this package cannot import that."""

    def collect(self, record: InstanceRecord, job_id: str, progress: Progress) -> bool: ...

    def is_followed(self, directory: str) -> bool: ...


def deadline_of(droplet: Droplet) -> float:
    """A droplet whose deadline tag was removed gets the usual lifetime."""
    tagged = droplet.labels.deadline if droplet.labels else None
    return tagged or droplet.created_at + CloudSettings.lifetime_hours * 3600


def verdict(account: Account, entry: Entry, *, dry_run: bool = False) -> str | None:
    """Returns the reason to delete a droplet, if there is one, from the API and the ledger alone."""
    record, droplet = entry.record, entry.droplet
    if record and record.delete_reason:
        return record.delete_reason
    if droplet and _is_overdue(account, entry):
        # Asked again, since a listing may be older than an extension.
        with contextlib.suppress(TargetError):
            droplet = account.api.get(droplet.id) or droplet
        if _is_overdue(account, replace(entry, droplet=droplet)):
            return "deadline"
    if record and not record.ready:
        return _abandoned(account, record, dry_run)
    return _off(account, record, droplet) if record and droplet else None


def _is_overdue(account: Account, entry: Entry) -> bool:
    assert entry.droplet
    if entry.droplet.labels is None and entry.record is None:
        return False  # its owner has taken chisel's tags off since the listing
    deadline = max(deadline_of(entry.droplet), entry.record.deadline if entry.record else 0)
    return account.api.now() > deadline + account.grace_s


def _abandoned(account: Account, record: InstanceRecord, dry_run: bool) -> str | None:
    """A command that is booting a droplet holds the lock of its size, and gives up after `boot_minutes`."""

    def verdict_if_not_ready() -> str | None:
        stored = ledger.find(record.launch)
        if stored is None or stored.ready:
            return None
        return "abandoned" if dry_run else mark_for_deletion(stored, "abandoned").delete_reason

    # This covers a command that is suspended, and a file system without locks. A broker limits its own boots.
    if not record.is_lent and account.api.now() - record.asked_at > 2 * account.boot_s + account.settle_s:
        return verdict_if_not_ready()
    with contextlib.suppress(OSError), disk.try_lock(ledger.lock_path(creation_lock(record.size)), strict=True) as free:
        return verdict_if_not_ready() if free else None
    return None


def _off(account: Account, record: InstanceRecord, droplet: Droplet) -> str | None:
    """A powered-off droplet is idle, but its watchdog is not running and cannot delete it."""
    now = account.api.now()
    since = (record.off_since or now) if droplet.status == "off" else None
    if since != record.off_since:
        ledger.note(record, off_since=since)
    limit_s = record.idle_s + (account.settings.collect_minutes * 60 if record.runs else 0)
    return "off" if since and now - since >= limit_s else None


def visit(
    account: Account,
    record: InstanceRecord,
    collector: Collector,
    progress: Progress,
    *,
    may_close: bool = True,
) -> str | None:
    """Look in over SSH: collect what has finished, and begin the deletion if the droplet finds that it is due."""
    try:
        with Remote(record.target(), Progress(), patient=False) as remote:
            status = watchdog_client.ask(remote, deadline=record.deadline)
            with contextlib.suppress(ChiselError):
                status = watchdog_client.rearm(account, record, remote, status)
            if fault := status.fault(record):
                progress.warn(fault)
            finished = [job for job, has_ended in status.waiting.items() if has_ended]
            collected = [job for job in finished if collector.collect(record, job, progress)]
            if (ledger.find(record.launch) or record).delete_reason:
                return None  # collecting its last run drained it
            status = watchdog_client.release(record, remote, collected, close=may_close)
    except (ChiselError, OSError) as error:
        progress.warn(f"{record.name} cannot be reached; if that lasts, it is destroyed at its deadline. {error}")
        return None
    watchdog_client.remember(record, status)
    return status.closed
