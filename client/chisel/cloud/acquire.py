"""Finds this laptop's droplet of a type, or has one made. Reaching a warm one takes no API call."""

import time
from dataclasses import dataclass

from chisel import disk
from chisel.cloud import gpu_types, ledger, watchdog_client
from chisel.cloud.account import Account
from chisel.cloud.cost_cap import Cap, InstanceRequest
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.broker.login import Revoked
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.model.progress import Progress
from chisel.remote.link.session import Remote

_POLLS_FOR_A_SILENT_DROPLET = 20


@dataclass
class CloudSession:
    """A droplet that we have just logged in to, which has reset its idle timer."""

    record: InstanceRecord
    remote: Remote
    status: watchdog_client.Status
    began_at: float
    cap: Cap | None
    is_new: bool = False


def warm(account: Account, wanted: InstanceRequest) -> list[InstanceRecord]:
    return [
        record
        for record in ledger.records()
        if record.ready
        and not record.delete_reason
        and (
            record.name == wanted.name
            if wanted.name
            else account.may_use(record) and gpu_types.matches(wanted.gpu_type, record.size)
        )
    ]


def creation_lock(size: str) -> str:
    return f"creating-{disk.key_of(size)}"


class Acquirer:
    def __init__(
        self, account: Account, wanted: InstanceRequest, progress: Progress, python: str | None = None
    ) -> None:
        self._account, self._wanted, self._progress, self._python = account, wanted, progress, python
        self._passed_over: set[str] = set()

    def acquire(self) -> CloudSession:
        if session := self.existing():
            return session
        if self._wanted.name:
            raise UsageError(f"There is no droplet {self._wanted.name} any more.", "Use --gpu-type in place of --host.")
        from chisel.cloud.create import SoldOut

        *sizes, last = gpu_types.to_try(self._account.api.offers(), self._wanted.gpu_type, self._account.name)
        for size in sizes:
            try:
                return self._rent(size)
            except SoldOut as error:
                self._progress.note(error.message)
        return self._rent(last)

    def _rent(self, size: gpu_types.Size) -> CloudSession:
        from chisel.cloud import inventory, provision

        account, wanted = self._account, self._wanted
        wanted.check(size)
        waiting = f"Another chisel is getting a {size.slug}; waiting to share it"
        with disk.wait_for_lock(ledger.lock_path(creation_lock(size.slug)), lambda: self._progress.note(waiting)):
            if session := self.existing():
                return session
            entries = inventory.take(account)
            if session := self.existing():  # the listing may have brought a record back
                return session
            record = provision.provision(account, size, entries, wanted, self._progress)
            session = self._enter(record, record.created_at or record.asked_at)
        if session is None:
            raise TargetError(f"{record.name} ended just as it became ready.", "Run the command again.")
        session.is_new = True
        return session

    def existing(self) -> CloudSession | None:
        for record in warm(self._account, self._wanted):
            if record.launch not in self._passed_over:
                self._passed_over.add(record.launch)
                if record.now() > record.expected_until and self._is_gone(record):
                    continue
                if session := self._enter(record):
                    return session
        return None

    def _enter(self, record: InstanceRecord, began_at: float | None = None) -> CloudSession | None:
        """None if the droplet turns out to be gone, or going."""
        account, wanted = self._account, self._wanted
        # The cap is sent as a duration, since this laptop's clock may have drifted from the droplet's.
        cap = Cap.of(wanted, record.price_per_hour_usd, 0.0 if began_at is None else began_at - record.now())
        give_up_at = time.monotonic() + _POLLS_FOR_A_SILENT_DROPLET * account.poll_s
        while True:
            remote = Remote(record.target(), self._progress, self._python)
            remote.is_gone = lambda: self._is_gone(record)
            try:
                status = watchdog_client.ask(
                    remote, enter=True, job=wanted.job_id, cap_in_s=cap and cap.destroy_at, down=wanted.down
                )
                break
            except TargetError as error:
                remote.disconnect()
                if self._is_gone(record):
                    return None
                if time.monotonic() > give_up_at:
                    hint = f"If it has hung, `chisel down {record.name}` destroys it, and the next run makes another."
                    raise TargetError(f"{record.name} is billing, but cannot be used: {error.message}", hint) from error
            account.pause()
        if status.closed:
            from chisel.cloud.destroy import destroy
            from chisel.cloud.inventory import Entry

            remote.disconnect()
            destroy(account, [(Entry(record, None), status.closed)], self._progress)
            return None
        began_at = began_at or status.now
        cap = Cap.of(wanted, record.price_per_hour_usd, began_at)
        return CloudSession(watchdog_client.remember(record, status), remote, status, began_at, cap)

    def _is_gone(self, record: InstanceRecord) -> bool:
        """False where the API cannot say: SSH may still get through."""
        from chisel.cloud import inventory

        try:
            if not self._account.holds(record):
                return record.now() > record.deadline
            if (entry := inventory.look_up(self._account, record)) is None or (entry.droplet and entry.droplet.ending):
                return True
        except Revoked:
            raise
        except ChiselError:
            return False
        if entry.droplet and entry.droplet.status == "off":
            hint = f"Power it on in the control panel, or destroy it with `chisel down {record.name}`."
            raise TargetError(f"{record.name} is powered off, and still billing.", hint)
        return False
