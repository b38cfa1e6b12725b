"""Queries and instructs a droplet's watchdog, through the agent."""

import time
from dataclasses import dataclass, fields
from typing import Self

from chisel.cloud import ledger
from chisel.cloud.account import Account
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.token import fingerprint
from chisel.errors import TargetError
from chisel.model.codec import Json
from chisel.remote.link.session import Remote

_PATIENCE_S = 45


class NoWatchdog(TargetError):
    pass


@dataclass(frozen=True)
class Status:
    watchdog: bool  # it is running
    token: str  # missing, unconfirmed, refused or ok
    fingerprint: str | None
    now: float
    deadline: float
    jobs_stop_at: float
    closed: str | None  # why its deletion has begun
    busy: bool
    idle_s: float
    idle_limit_s: float
    down: bool
    cap_at: float | None
    waiting: dict[str, bool]  # jobs not collected, and whether each has ended
    cloud_init: str | None = None
    credit: Json | None = None  # a broker's last word: ends_at, jobs_stop_at and a warning

    @classmethod
    def of_deleted(cls, now: float) -> Self:
        return cls(False, "missing", None, now, now, now, "down", False, 0.0, 0.0, False, None, {})

    @property
    def is_armed(self) -> bool:
        return self.watchdog and self.token == "ok"

    @property
    def ends_at(self) -> float:
        """The soonest that it deletes itself, if nobody uses it."""
        if self.closed:
            return self.now
        limits = (self.deadline, self.cap_at, self.credit and self.credit["ends_at"])
        return float(min(self.now + self.idle_limit_s - self.idle_s, *(max(self.now, at) for at in limits if at)))

    @property
    def credit_warning(self) -> str | None:
        return self.credit["warning"] if self.credit else None

    def fault(self, record: InstanceRecord) -> str | None:
        """What keeps the droplet from deleting itself, unless the user chose that."""
        risk = "so it cannot delete itself while this laptop is shut"
        if record.protection == "off":
            return None
        if record.is_lent:
            return None if self.is_armed else f"{record.name} is not renewing its lease, so the broker will destroy it."
        if self.token == "refused":
            return f"The cloud refuses the token on {record.name}, {risk}. Give `chisel configure` a new one."
        if not self.watchdog or self.token == "missing":
            return f"The watchdog on {record.name} is not at work, {risk}. Run `chisel down` when you are done."
        return None


def ask(remote: Remote, **order: object) -> Status:
    """chisel_agent/watchdog_client.py lists the fields that a request can have."""

    def conversation() -> Json | None:
        remote.send("droplet", b"", **order)
        answer: Json | None = remote.receive(_PATIENCE_S)[0]["status"]
        return answer

    answer = remote.persist(conversation)
    if answer is None:
        hint = "If the config names an `image`, it needs cloud-init and systemd."
        raise NoWatchdog(f"{remote.target.name} has no watchdog, so nothing there would stop its bill.", hint)
    return Status(**{entry.name: answer[entry.name] for entry in fields(Status) if entry.name in answer})


def release(record: InstanceRecord, remote: Remote, jobs: list[str], **order: object) -> Status:
    """Tell the droplet that these jobs are collected. The ledger keeps them until then, so the scheduler can retry."""
    status = ask(remote, leave=jobs, **order)
    for job_id in jobs:
        ledger.note_run(record, job_id, None)
    return status


def remember(record: InstanceRecord, status: Status) -> InstanceRecord:
    skew_s = status.now - time.time()
    changes = {"skew_s": skew_s} if abs(skew_s - record.skew_s) > 2 else {}
    return ledger.note(
        record, expected_until=status.ends_at, deadline=max(record.deadline, int(status.deadline)), **changes
    )


def rearm(account: Account, record: InstanceRecord, remote: Remote, status: Status, *, rotate: bool = False) -> Status:
    """Bring the watchdog up to date with what was configured since. Only for this account's droplets.

    Without `rotate` a token that works is kept, or two schedulers with different ones would take turns.
    """
    if account.lends:
        return status  # a lease keeps its own token
    if account.config_fault:
        return status  # the line that is missing may be the one that keeps a token off the droplet
    protection = account.protection
    if protection == "off":
        ledger.note(record, protection=protection)
        return ask(remote, token=None) if status.fingerprint else status
    token = account.cleanup_token or account.token
    is_narrower = protection == "cleanup_token" != record.protection
    # Whoever chose a cleanup token for this droplet never agreed to the main one going there.
    is_broader = record.protection == "cleanup_token" != protection
    if status.fingerprint == fingerprint(token) or is_broader or (status.token == "ok" and not (is_narrower or rotate)):
        return status
    api = account.api_with(token)
    account.check_may_delete(api)
    if record.id is None or api.get(record.id) is None:
        return status  # it is another team's
    ledger.note(record, protection=protection)
    return ask(remote, token=token.value)
