"""`chisel down`: which droplets go, and saving their runs first."""

import contextlib
import time
from dataclasses import dataclass

from chisel.cloud import gpu_types, inventory, ledger, watchdog_client
from chisel.cloud.account import Account
from chisel.cloud.destroy import PATIENT_POLLS, destroy
from chisel.cloud.inventory import Entry
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.sweep import Collector
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.model import units
from chisel.model.progress import Progress
from chisel.remote.link.session import Remote

_PATIENCE_S = 45
_FOLLOWER_POLLS = 20


@dataclass(frozen=True)
class Choice:
    names: tuple[str, ...] = ()  # or ids
    gpu_type: str | None = None
    everyones: bool = False
    if_there: bool = False  # a name that has gone is no error

    def covers(self, known: Entry | InstanceRecord, is_mine: bool) -> bool:
        is_named = known.name in self.names or str(known.id) in self.names
        is_of_type = not self.gpu_type or gpu_types.matches(self.gpu_type, known.size)
        return is_of_type and (is_named if self.names else is_mine or self.everyones)


@dataclass(frozen=True)
class Outcome:
    destroyed: list[tuple[Account, Entry]]
    remaining: list[tuple[Account, Entry]]
    failure: ChiselError | None  # why some remain that were meant to go


def down(accounts: list[Account], choice: Choice, collector: Collector, progress: Progress, *, yes: bool) -> Outcome:
    seen, failures = inventory.of_each(accounts, lambda account: _inventory(account, choice, collector, progress))
    unreachable = [record for record in inventory.elsewhere(seen, failures) if choice.covers(record, True)]
    everything = [(account, entry) for account, entries in seen.items() for entry in entries]
    candidates: list[Entry | InstanceRecord] = [*(entry for _, entry in everything), *unreachable]
    known = {name for found in candidates for name in (found.name, str(found.id))}
    if (unknown := set(choice.names) - known) and not choice.if_there:
        none = UsageError(f"chisel has no droplet {min(unknown)!r} in this account.", "`chisel status` lists them.")
        raise next(iter(failures.values()), none)
    if choice.names and not unknown:
        failures = {}  # none of them is in an account that failed
    chosen = [(account, entry) for account, entry in everything if choice.covers(entry, entry.is_mine)]
    if choice.gpu_type and not chosen and (choice.names or not gpu_types.vendor_of(choice.gpu_type)):
        raise UsageError(f"No such droplet is a {choice.gpu_type!r}.", "`chisel status` lists them.")
    refused = [entry for account, entry in chosen if not _agreed(account, entry, progress, yes)]
    taken = [(account, entry) for account, entry in chosen if entry not in refused]
    done, later = inventory.of_each(list(seen), lambda account: _take_down(account, taken, collector, progress))
    failure = next(iter((failures | later).values()), None)
    if refused and not failure:
        hint = "Pass --yes to destroy it without being asked; whatever runs there is stopped."
        failure = UsageError(f"Left alone, and still billing: {', '.join(entry.name for entry in refused)}.", hint)
    elif unreachable and not failure:
        failure = UsageError(*inventory.out_of_reach(unreachable[0]))
    gone = [(account, entry) for account, entry in taken if account in done]
    return Outcome(
        [pair for pair in gone if pair[1].id and pair[1].may_bill], [p for p in everything if p not in gone], failure
    )


def _take_down(
    account: Account, taken: list[tuple[Account, Entry]], collector: Collector, progress: Progress
) -> list[Entry]:
    entries = [entry for holder, entry in taken if holder is account]
    for entry in entries:
        if entry.record and entry.record.ready and not (entry.droplet and entry.droplet.status != "active"):
            _save_runs(account, entry.record, collector, progress)
        elif entry.has_lost_record:
            progress.warn(f"This laptop's record of {entry.name} is lost or damaged, so no results can be collected.")
    destroy(account, [(entry, "down") for entry in entries if entry.may_bill], progress)
    for entry in entries:
        if entry.has_lost_record and entry.droplet and entry.droplet.labels:
            ledger.discard(entry.droplet.labels.launch)
    return entries


def _inventory(account: Account, choice: Choice, collector: Collector, progress: Progress) -> list[Entry]:
    try:
        return inventory.take(account)
    except TargetError:
        # Deleting by id may work where listing does not. Success still waits for a listing.
        mine = [record for record in ledger.records() if account.holds(record) and choice.covers(record, True)]
        if not mine:
            raise
        for record in filter(lambda record: record.ready, mine):
            _save_runs(account, record, collector, progress)
        destroy(account, [(Entry(record, None, expected=True), "down") for record in mine], progress)
        return inventory.take(account)


def _agreed(account: Account, entry: Entry, progress: Progress, yes: bool) -> bool:
    if not entry.is_mine:
        assert entry.droplet
        age = units.span(account.api.now() - entry.droplet.created_at)
        progress.warn(
            f"{entry.name} ({entry.size}, id {entry.id}, {age} old) was made from another laptop, and may be in use."
        )
        return yes or progress.confirm(f"Destroy {entry.name}?", unasked=False)
    if entry.record and entry.record.runs and not yes and _is_busy(entry.record):
        return progress.confirm(
            f"A run is still going on {entry.name}. Stop it, and destroy the droplet?", unasked=True
        )
    return True


def is_unused(record: InstanceRecord) -> bool:
    """False for one that is booting, since a command is waiting for that."""
    return record.ready and not _is_busy(record)


def _is_busy(record: InstanceRecord) -> bool:
    with contextlib.suppress(ChiselError, OSError), Remote(record.target(), Progress(), patient=False) as remote:
        return watchdog_client.ask(remote).busy
    return False


def _save_runs(account: Account, record: InstanceRecord, collector: Collector, progress: Progress) -> None:
    """New jobs are refused first, so that none starts in between."""
    with contextlib.suppress(ChiselError, OSError), Remote(record.target(), Progress(), patient=False) as remote:
        waiting = watchdog_client.ask(remote, refuse_jobs=True).waiting
        for job_id in waiting:
            remote.send("cancel", job=job_id)
            remote.receive(_PATIENCE_S)
        give_up_at = time.monotonic() + PATIENT_POLLS * account.poll_s
        for job_id, directory in _runs_of(record).items():
            progress.note(f"Downloading the results of {directory}")
            while time.monotonic() < give_up_at and _is_under_way(
                account, collector, watchdog_client.ask(remote), job_id, directory
            ):
                account.pause()
            has_ended = watchdog_client.ask(remote).waiting.get(job_id)  # None: the droplet holds nothing of it
            is_home = has_ended is not False and collector.collect(record, job_id, progress)
            if is_home or (has_ended is None and job_id not in waiting):
                ledger.note_run(record, job_id, None)  # the droplet is about to go, so it need not be told
    for directory in _runs_of(record).values():
        progress.warn(f"The results of {directory} could not be collected, and go with {record.name}.")


def _is_under_way(
    account: Account, collector: Collector, status: watchdog_client.Status, job_id: str, directory: str
) -> bool:
    """Whether a job is still stopping or being collected. A collector counts only if the droplet sees it work."""
    is_collecting = collector.is_followed(directory) and status.idle_s < _FOLLOWER_POLLS * account.poll_s
    return is_collecting or not status.waiting.get(job_id, True)


def _runs_of(record: InstanceRecord) -> dict[str, str]:
    return (ledger.find(record.launch) or record).runs
