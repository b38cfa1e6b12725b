"""`chisel cleanup`: one sweep, or one after another while droplets exist."""

import contextlib
import time

from chisel import disk
from chisel.cloud import inventory, ledger, start_scheduler, sweep
from chisel.cloud.account import Account
from chisel.cloud.destroy import PATIENT_POLLS, DeletionUnconfirmed, destroy
from chisel.cloud.http import TokenRefused
from chisel.cloud.inventory import Entry
from chisel.cloud.sweep import Collector
from chisel.errors import ChiselError
from chisel.model.progress import Progress

Ended = list[tuple[Entry, str]]  # with the reason
_POLLS_BETWEEN_SWEEPS = 10


def sweep_once(
    account: Account, collector: Collector, progress: Progress, *, dry_run: bool = False, polls: int = PATIENT_POLLS
) -> tuple[Ended, list[Entry]]:
    """What was destroyed, and what stays."""
    entries = inventory.take(account)
    judged = [(entry, sweep.verdict(account, entry, dry_run=dry_run)) for entry in entries]
    if not dry_run:
        failure = None
        try:
            _end(account, judged, progress, polls)  # first, since looking in on a hung droplet takes time
        except DeletionUnconfirmed as error:
            failure = error
        visited = [(entry, _visit(account, entry, collector, progress)) for entry, reason in judged if not reason]
        _end(account, visited, progress, polls)
        if failure:
            raise failure
        judged = [pair for pair in judged if pair[1]] + visited
    ended = [(entry, reason) for entry, reason in judged if reason and entry.droplet]
    return ended, [entry for entry, reason in judged if not reason]


def _visit(account: Account, entry: Entry, collector: Collector, progress: Progress) -> str | None:
    if not (entry.record and entry.record.ready and entry.droplet and entry.droplet.status == "active"):
        return None
    return sweep.visit(account, entry.record, collector, progress)


def _end(account: Account, due: list[tuple[Entry, str | None]], progress: Progress, polls: int) -> None:
    destroy(account, [(entry, reason) for entry, reason in due if reason and entry.may_bill], progress, polls)


class Scheduler:
    def __init__(self, account: Account, collector: Collector, progress: Progress, *, by_hand: bool) -> None:
        self._account, self._collector, self._progress, self._by_hand = account, collector, progress, by_hand
        self._has_worked = self._is_refused = False
        self.ended: Ended = []

    def run(self) -> None:
        while True:
            with disk.try_lock(start_scheduler.lock_path(self._account)) as alone:
                if not (alone or self._by_hand):
                    time.sleep(0.2)  # the lock may only have been looked at
                    if start_scheduler.is_running(self._account):
                        return
                    continue
                is_done = self._watch()
            # A droplet that was asked for just now found the lock taken, and started no other scheduler.
            if is_done and not self._has_records():
                return

    def _watch(self) -> bool:
        """True once nothing is left to do, and False if the settings have changed."""
        while self._sweep():
            for _ in range(_POLLS_BETWEEN_SWEEPS):
                had_records = bool(ledger.records())
                self._account.pause()
                if had_records and not ledger.records():
                    break
            if self._reload():
                return False
        return True

    def _sweep(self) -> bool:
        account = self._account
        try:
            ended, left = sweep_once(account, self._collector, self._progress, polls=_POLLS_BETWEEN_SWEEPS)
        except (ChiselError, OSError) as error:
            if isinstance(error, TokenRefused) and self._by_hand and not self._has_worked:
                raise
            self._progress.warn(str(error))
            self._is_refused = isinstance(error, TokenRefused)
            for record in ledger.records():  # without the API, results can still come home
                if record.ready and record.api_url == account.url and record.now() < record.deadline:
                    sweep.visit(account, record, self._collector, self._progress, may_close=False)
            return self._has_records() or (self._by_hand and not self._is_refused)
        self._has_worked, self._is_refused = True, False
        self.ended += ended
        return bool(left) or self._has_records()

    def _has_records(self) -> bool:
        """Whether any droplet is left that this account can act on, now or once the network is back."""
        records = [record for record in ledger.records() if record.api_url == self._account.url]
        try:
            if records and self._is_refused:
                self._account.api.check_may_read()
            return any(map(self._account.holds, records))
        except TokenRefused:
            return any(record.now() < record.deadline for record in records)
        except ChiselError:
            return True

    def _reload(self) -> bool:
        """Follow `configure` and `login`, unless the new token is another team's while this one still has droplets."""
        with contextlib.suppress(ChiselError):
            new = self._account.successor()
            if new and all(new.holds(record) for record in ledger.records() if record.api_url == self._account.url):
                self._account = new
                return True
        return False
