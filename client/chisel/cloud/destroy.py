"""Deletes droplets, and returns only once the API agrees that they are gone."""

import time
from dataclasses import replace

from chisel.cloud import inventory, ledger
from chisel.cloud.account import Account
from chisel.cloud.inventory import Entry
from chisel.cloud.providers.broker.login import Revoked
from chisel.errors import ChiselError, TargetError
from chisel.model.progress import Progress

REASONS = {
    "deadline": "its deadline came",
    "idle": "it was idle",
    "down": "it was asked to go",
    "cost": "--max-cost was reached",
    "abandoned": "its set-up was never finished",
    "off": "it was powered off, which still bills",
    # Only a broker gives the remaining reasons.
    "credit": "your credit ran out",
    "revoked": "your token was revoked",
    "silent": "it stopped answering the broker",
    "failed": "it never became usable",
    "vanished": "it was deleted in the operator's cloud",
    "operator": "the operator ended it",
}
PATIENT_POLLS = 200
_POLLS_BEFORE_ASKING_AGAIN = 10


class DeletionUnconfirmed(TargetError):
    pass


def why(reason: str | None) -> str:
    return REASONS.get(reason or "", "the broker ended it")


def destroy(account: Account, due: list[tuple[Entry, str]], progress: Progress, polls: int = PATIENT_POLLS) -> None:
    """Repeats each delete, since it can be refused, lost or slow. What is left stays marked for later sweeps."""
    left = [replace(entry, record=entry.record and mark_for_deletion(entry.record, reason)) for entry, reason in due]
    for entry, reason in due:
        if entry.record and entry.droplet is None and not account.holds(entry.record):
            raise DeletionUnconfirmed(*inventory.out_of_reach(entry.record))
        progress.note(f"Destroying {entry.name}: {why(reason)}")
    accepted: dict[int, float] = {}
    give_up_at, problem = time.monotonic() + polls * account.poll_s, ""
    while left:
        for entry in left:
            if entry.id and time.monotonic() >= accepted.get(entry.id, 0.0):
                try:
                    if _delete(account, entry):
                        accepted[entry.id] = time.monotonic() + _POLLS_BEFORE_ASKING_AGAIN * account.poll_s
                except TargetError as error:
                    problem = f" {error.message}"
                except Revoked:
                    inventory.end_revoked(account)
                    return
                except ChiselError as error:
                    raise _unconfirmed(account, left, f" {error.message}", error.hint) from error
        try:
            left = [
                found for found in inventory.take(account, left) if found.may_bill and any(map(found.is_same, left))
            ]
        except TargetError as error:
            problem = f" {error.message}"
            give_up_at = min(give_up_at, time.monotonic() + account.outage_polls * account.poll_s)
        if left and time.monotonic() > give_up_at:
            raise _unconfirmed(account, left, problem, "Run `chisel down` again.")
        if left:
            account.pause()


def mark_for_deletion(record: ledger.InstanceRecord, reason: str) -> ledger.InstanceRecord:
    return record if record.delete_reason else ledger.note(record, delete_reason=reason)


def _delete(account: Account, entry: Entry) -> bool:
    assert entry.id
    accepted = account.api.delete(entry.id)
    if accepted and entry.record:
        ledger.note(entry.record, absence_is_final=True)
    return accepted


def _unconfirmed(account: Account, left: list[Entry], problem: str, step: str) -> DeletionUnconfirmed:
    names = ", ".join(entry.name for entry in left)
    hint = f"{step} {account.last_resort}"
    return DeletionUnconfirmed(f"{names} may still be billing: its deletion is not confirmed.{problem}", hint)
