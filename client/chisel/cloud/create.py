"""Creates one machine: the price and the user's consent, the ledger's record, and then the request."""

import abc
import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

from chisel import disk
from chisel.cloud import gpu_types, inventory, ledger, ssh_keys, start_scheduler, tags, user_data
from chisel.cloud.account import Account, owner
from chisel.cloud.cost_cap import Cap, InstanceRequest
from chisel.cloud.gpu_types import Size
from chisel.cloud.http import Unanswered
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.token import fingerprint
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.model import units
from chisel.model.codec import Json
from chisel.model.progress import Progress


class SoldOut(TargetError):
    pass


class Creator(abc.ABC):
    """A provider implements `send`. provision.py calls `prepare` once, and then `plan` and `request` for each try."""

    def __init__(self, account: Account, size: Size, wanted: InstanceRequest, progress: Progress) -> None:
        self.account, self.size, self.wanted, self.progress = account, size, wanted, progress
        self.lifetime_s, self.idle_s = wanted.lifetime_s or account.lifetime_s, wanted.idle_s or account.idle_s
        self._host_key = ("", "")

    @abc.abstractmethod
    def send(self, record: InstanceRecord) -> InstanceRecord:
        """Sends the create request, and returns the record with the machine's id noted in the ledger.

        It must raise Unanswered if a machine may have been made. Any other ChiselError says that none was.
        """

    def prepare(self) -> None:
        """Shows the price, and asks whether to go on. A provider adds the checks that cost nothing."""
        size, progress = self.size, self.progress
        deadline = units.moment(time.time() + self.lifetime_s)
        progress.note(
            f"{size.slug} costs {units.money(size.price_per_hour_usd)} an hour{self.account.payer()}. "
            f"It is destroyed after {units.span(self.idle_s)} idle, and by {deadline} at the latest"
        )
        if self.account.protection == "off":
            progress.warn("self_destruct is off: while this laptop is shut, only `chisel cleanup` stops the bill.")
        if "spot" in size.slug:
            progress.warn(f"{size.slug} is a spot size: the cloud may take it back during a run.")
        if not progress.confirm("Create it?", unasked=True):
            declined = ChiselError("Nothing was created.", "`chisel gpus` lists other GPUs and their prices.")
            declined.status = "cancelled"
            raise declined
        self.public_key = _own_public_key()

    def plan(self) -> InstanceRecord:
        """Returns a new record, which is not stored yet."""
        account, size, launch = self.account, self.size, os.urandom(6).hex()
        if not account.lends:  # a broker sends the host key with the address
            self._host_key = ssh_keys.generate()
        team, now = account.team, account.api.now()
        return InstanceRecord(
            launch=launch,
            name=gpu_types.instance_name(size.slug, launch),
            size=size.slug,
            vendor=size.vendor,
            price_per_hour_usd=size.price_per_hour_usd,
            api_url=account.url,
            team=team.id if team else None,
            token_fingerprint=fingerprint(account.token),
            host_key=self._host_key[1],
            protection=account.protection,
            deadline=round(now + self.lifetime_s),
            idle_s=self.idle_s,
            asked_at=now,
            skew_s=account.api.skew_s,
            provider=account.provider,
        )

    def request(self, record: InstanceRecord) -> InstanceRecord:
        # The record and the scheduler come first, so that the machine is cleaned up whatever happens to this process.
        ledger.add(record)
        if not start_scheduler.ensure(self.account):
            self.progress.warn("The scheduler could not be started; run `chisel cleanup --watch` yourself.")
        try:
            return self.send(record)
        except Unanswered as error:
            if self.account.lends:
                raise  # the record stays, so that the lease is ended if it exists
            self.progress.note(
                f"{error.message.rstrip('.')}. Looking for the droplet, in case it was made all the same"
            )
            if found := await_appearance(self.account, ledger.find(record.launch) or record):
                return found
            hint = "Run the command again. If that droplet shows up late, the scheduler destroys it."
            raise TargetError(f"{error.message} No droplet has appeared.", hint) from error
        except ChiselError:
            ledger.discard(record.launch)
            raise

    def labels(self, record: InstanceRecord) -> tags.Labels:
        return tags.Labels(tags.DIRECT, owner(), record.launch, record.deadline)

    def user_data(self, record: InstanceRecord, self_destruct: Json) -> str:
        """Returns the cloud-init document. `self_destruct` is described in chisel_agent/watchdog.py."""
        account = self.account
        settings = {
            "name": record.name,
            "self_destruct": self_destruct,
            "launch_tag": tags.launch_tag(record.launch),
            "deadline_prefix": tags.deadline_prefix(record.launch),
            "deadline": record.deadline,
            "margin_s": user_data.margin_s(self.lifetime_s),
            "idle_s": self.idle_s,
            "collect_s": account.settings.collect_minutes * 60,
            "boot_s": account.boot_s,
            "poll_s": account.poll_s,
            "check_delete": account.settings.check_delete,
        }
        files: Json = {"settings": settings}
        if account.protection == "cleanup_token" and account.cleanup_token:
            files["token"] = account.cleanup_token.value
        if cap := Cap.of(self.wanted, record.price_per_hour_usd, record.asked_at):
            files[f"cap-{self.wanted.job_id}"] = cap.destroy_at
        return user_data.render(record.launch, self._host_key, files)


def await_appearance(account: Account, record: InstanceRecord) -> InstanceRecord | None:
    """Waits for a droplet whose create request got no answer. Returns None if it does not appear in time."""
    while True:
        try:
            entry = inventory.look_up(account, record)
        except TargetError:
            if account.api.now() - record.asked_at > 2 * account.settle_s:
                raise
        else:
            if entry is None or not entry.may_bill:
                return None
            if entry.id:
                return entry.record
        account.pause()


def _own_public_key() -> str:
    path = ledger.key_path()
    with disk.wait_for_lock(ledger.lock_path("key")):
        if not path.exists():
            disk.write_atomically(path, ssh_keys.generate()[0].encode(), durable=True, private=True)
    path.chmod(0o600)  # ssh would refuse it otherwise, and only after the droplet is paid for
    try:
        public = ssh_keys.public_line(path.read_bytes())
    except (ValueError, TypeError) as error:
        raise UsageError(f"chisel's SSH key, {path}, is damaged.", "Delete it, and chisel makes another.") from error
    _check_ssh_takes(path)
    return public


def _check_ssh_takes(key: Path) -> None:
    """ssh-keygen refuses the same key files as ssh, and asking it costs nothing."""
    if os.environ.get("CHISEL_SSH") == "paramiko" or not (keygen := shutil.which("ssh-keygen")):
        return
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run([keygen, "-y", "-f", key], stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
        if b"bad permissions" in done.stderr.lower():
            fix = f'`icacls "{key}" /inheritance:r /grant:r %USERNAME%:F`' if os.name == "nt" else "CHISEL_STATE_DIR"
            hint = f"Run {fix}." if os.name == "nt" else f"Set {fix} to a folder whose file system keeps permissions."
            raise UsageError(
                f"OpenSSH refuses chisel's key, {key}, since others may read it. Nothing was rented.", hint
            )
