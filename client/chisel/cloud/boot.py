"""Waits until a new droplet can take jobs and is able to delete itself."""

import time
from collections.abc import Callable

from chisel.cloud import inventory, ledger, watchdog_client
from chisel.cloud.account import Account
from chisel.cloud.cost_cap import Cap, InstanceRequest
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.token import fingerprint
from chisel.errors import TargetError
from chisel.model import units
from chisel.model.message import Message
from chisel.model.progress import Progress
from chisel.model.run import SetUpStage
from chisel.remote.link import ssh_errors
from chisel.remote.link.connection import LoginGated
from chisel.remote.link.session import Remote

_REMINDER_S = 60
_REFUSED_S = 20
SERVICE_START_S = 120.0  # for the watchdog or the driver, on a machine that is up
_AGAIN = "Run the command again for a new one."


class SetUpFailed(TargetError):
    def __init__(self, message: str, hint: str = _AGAIN) -> None:
        super().__init__(message, hint)


class NotPlaced(SetUpFailed):
    """The create request was accepted, but no machine was found for it. Another region may have one."""


class Boot:
    """Each check returns what it is still waiting for, or None."""

    def __init__(
        self, account: Account, record: InstanceRecord, wanted: InstanceRequest, progress: Progress, limit_s: float
    ) -> None:
        self._account, self.record, self._progress = account, record, progress
        self._began = record.created_at or record.asked_at
        self._wanted, cap = wanted, Cap.of(wanted, record.price_per_hour_usd, self._began)
        self._cap_at = cap.stop_job_at if cap else None
        self._limits = {
            self._began + limit_s: f"within {units.span(limit_s)}",
            record.deadline: "before its deadline",
            **({cap.stop_job_at: "within --max-cost"} if cap else {}),
        }
        self._problem, self._hint = "", _AGAIN
        self._attempts = 0
        self._stages: list[SetUpStage] = []
        self._refused_since: float | None = None

    def complete(self, on_armed: Callable[[], None]) -> InstanceRecord:
        self._wait("creating", self._placed)
        # A shared connection would keep the login gate's forced command after the gate has gone.
        with Remote(self.record.target(share_connection=False), Progress(), patient=False) as remote:
            self._wait("SSH", lambda: self._over_ssh(remote, self._reached))
            self._wait("the watchdog", lambda: self._over_ssh(remote, self._armed), SERVICE_START_S)
            on_armed()
            self._wait("the image", lambda: self._over_ssh(remote, self._has_gpu_or_is_initialised))
            self._wait("the GPU", lambda: self._over_ssh(remote, self._has_gpu), SERVICE_START_S)
        return self._ready()

    def _ready(self) -> InstanceRecord:
        stages = ", ".join(f"{stage.name} {units.span(stage.duration_s)}" for stage in self._stages)
        took = units.span(self._account.api.now() - self._began)
        self._progress.note(f"{self.record.name} is ready after {took} ({stages})")
        self._wanted.stages.extend(self._stages)
        return ledger.update(self.record, ready=True, absence_is_final=True)

    def _wait(self, name: str, check: Callable[[], str | None], patience_s: float = float("inf")) -> None:
        said, said_at, began = None, 0.0, self._account.api.now()
        while stage := check():
            now, limit = self._account.api.now(), min(self._limits)
            if now > limit or now - began > patience_s:
                late = f" {self._limits[limit]}" if now > limit else ""
                message = f"{self.record.name} did not become usable{late}. Its last stage: {stage}.{self._problem}"
                code = "max_cost" if now > limit and limit == self._cap_at else None
                raise SetUpFailed(Message(message, code), self._hint)
            if stage != said or time.monotonic() - said_at > _REMINDER_S:
                self._progress.note(f"[{units.span(now - self._began)}] {stage}")
                said, said_at = stage, time.monotonic()
            self._check_wanted()
            self._account.pause()
        self._problem, self._hint = "", _AGAIN
        self._stages.append(SetUpStage(name, round(max(0.0, self._account.api.now() - began), 1)))

    def _check_wanted(self) -> None:
        if (stored := ledger.find(self.record.launch)) and stored.delete_reason:
            raise SetUpFailed(f"{self.record.name} was given up by another chisel command.")

    def _placed(self) -> str | None:
        assert self.record.id
        waiting, api = f"{self._account.name} is creating {self.record.name} in {self.record.region}", self._account.api
        try:
            droplet = api.get(self.record.id)
            if droplet and droplet.status == "active" and droplet.address:
                self.record = inventory.observe(self.record, droplet)
                return None
            failed = self.record.action_id and api.action_status(self.record.action_id) == "errored"
            failed = failed or (droplet and droplet.status == "archive") or (droplet is None and self._is_gone())
        except TargetError as error:
            self._problem = f" {error.message}"
            return waiting
        if failed:
            self._check_wanted()
            region = self.record.region
            raise NotPlaced(f"{self._account.name} took the order in {region}, and then found no machine for it.")
        return waiting

    def _is_gone(self) -> bool:
        entry = inventory.look_up(self._account, self.record)
        return entry is None or not entry.may_bill

    def _over_ssh(self, remote: Remote, check: Callable[[Remote], str | None]) -> str | None:
        try:
            stage = check(remote)
        except SetUpFailed:
            raise
        except watchdog_client.NoWatchdog as error:
            raise SetUpFailed(error.message, error.hint) from error
        except ssh_errors.CannotLogIn as error:
            raise SetUpFailed(error.message, error.hint) from error
        except TargetError as error:
            remote.disconnect()
            self._check_refusal(error)
            self._problem = f" {error.message}"
            stage = f"Booting: waiting for SSH at {self.record.address}"
            if isinstance(error, LoginGated):
                stage = "The image is setting itself up, and keeps logins out until it is done"
        if stage:
            self._attempts += 1
            if self._attempts % 5 == 0:
                self._check_exists()
        return stage

    def _check_refusal(self, error: TargetError) -> None:
        """cloud-init installs our key together with the pinned host key, so a refusal by that host will not pass."""
        now = self._account.api.now()
        self._refused_since = (self._refused_since or now) if isinstance(error, ssh_errors.LoginRefused) else None
        if self._refused_since and now - self._refused_since > _REFUSED_S:
            hint = "If the config names an `image`, it must let root log in with a key."
            raise SetUpFailed(f"{self.record.name} is up, but refuses chisel's key. {error.message}", hint) from error

    def _check_exists(self) -> None:
        self.record = ledger.note(self.record, absence_is_final=True)  # it has been active
        try:
            gone = self._is_gone()
        except TargetError:
            return
        if gone:
            raise SetUpFailed(f"{self.record.name} was deleted while it booted.")

    def _reached(self, remote: Remote) -> None:
        """The main token goes in the very first message: until then, nothing on the droplet can delete it."""
        token = {"token": self._account.token.value} if self.record.protection == "main_token" else {}
        self._ask(remote, **token)

    def _armed(self, remote: Remote) -> str | None:
        status, protection = self._ask(remote), self.record.protection
        if not status.watchdog:
            return "Waiting for the watchdog to start"
        if protection == "off":
            return None
        is_current = protection != "main_token" or status.fingerprint == fingerprint(self._account.token)
        if is_current and status.token == "refused":
            hint = "It needs the scopes droplet:read and droplet:delete. Give `chisel configure` a new one."
            token = protection.replace("_", " ")
            raise SetUpFailed(f"{self._account.name} refuses the {token} on {self.record.name}.", hint)
        if is_current and status.token == "ok":
            return None
        if protection == "cleanup_token":
            self._problem = " A cleanup token must be of the same team as the main token."
            self._hint = "Give `chisel configure --cleanup-token` one that is."
        return "The watchdog is trying its token"

    def _has_gpu_or_is_initialised(self, remote: Remote) -> str | None:
        """cloud-init matters only while it may still bring the driver. Its errors are the image's, and not ours."""
        if remote.probe(refresh=True)["gpus"] or self._ask(remote, booting=True).cloud_init != "running":
            return None
        return "Waiting for cloud-init to finish"

    def _has_gpu(self, remote: Remote) -> str | None:
        self._ask(remote)
        facts = remote.facts if remote.facts and remote.facts["gpus"] else remote.probe(refresh=True)
        if facts["gpus"]:
            return None
        if not {"nvidia-smi", "rocminfo"} & facts["tools"].keys():
            self._progress.warn(f"chisel cannot see the GPU of {self.record.name}: {facts['gpu_problem']}.")
            return None
        self._problem = f" {facts['gpu_problem']}"
        return "Waiting for the GPU's driver"

    def _ask(self, remote: Remote, **wanted: object) -> watchdog_client.Status:
        status = watchdog_client.ask(remote, enter=True, job=self._wanted.job_id, down=self._wanted.down, **wanted)
        if status.closed:
            raise SetUpFailed(f"{self.record.name} began to delete itself before it was ready.")
        return status
