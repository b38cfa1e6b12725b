"""Asks DigitalOcean for one droplet: the free checks, the price, and each region in turn."""

import os
import time

from chisel import disk
from chisel.cloud import gpu_types, inventory, ledger, ssh_keys, start_scheduler, tags, user_data
from chisel.cloud.account import Account, OwnAccount, fingerprint, owner
from chisel.cloud.cost_cap import Cap, InstanceRequest
from chisel.cloud.gpu_types import Size
from chisel.cloud.http import Refused, Unanswered
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.digitalocean import check_token, create_request
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.model import units
from chisel.model.codec import Json
from chisel.model.progress import Progress


class Creator:
    def __init__(self, account: OwnAccount, size: Size, order: InstanceRequest, progress: Progress) -> None:
        self._account, self._size, self._order, self._progress = account, size, order, progress
        settings = account.settings
        self._lifetime_s = order.lifetime_s or settings.lifetime_hours * 3600
        self._idle_s = order.idle_s or settings.idle_minutes * 60
        self._regions: list[str] = []
        self._tried: list[str] = []
        self._key: int | str = 0
        self._last_refusal = ""

    def prepare(self) -> None:
        """Everything that is free, and then the user's word."""
        account, size = self._account, self._size
        if account.team and account.team.status == "locked":
            message = f"The DigitalOcean account {account.team.name} is locked. {account.team.status_message}"
            raise TargetError(message.strip(), "Its control panel says why.")
        check_token.check_main_token(account)
        check_token.check_cleanup_token(account, self._progress)
        regions = account.api.open_regions()
        if unknown := [name for name in account.settings.regions if name not in regions]:
            hint = f"Make `regions` in the config a list of: {', '.join(regions)}."
            raise UsageError(f"DigitalOcean has no open region {unknown[0]!r}.", hint)
        self._regions = list(account.settings.regions) or gpu_types.regions_to_try(size, regions)
        deadline = units.moment(time.time() + self._lifetime_s)
        ends = f"after {units.span(self._idle_s)} idle, and by {deadline} at the latest"
        team = f" to {account.team.name}" if account.team else ""
        self._progress.note(
            f"{size.slug} costs {units.money(size.price_per_hour_usd)} an hour{team}. It is destroyed {ends}"
        )
        if account.protection == "off":
            self._progress.warn(
                "self_destruct is off: while this laptop is shut, only `chisel cleanup` stops the bill."
            )
        confirm(size, self._progress)
        self._key = account.api.register_key(f"chisel-{owner()}", own_public_key())

    def plan(self) -> tuple[InstanceRecord, Json]:
        """A record, not stored yet, and the request that goes with it."""
        account, size, launch = self._account, self._size, os.urandom(6).hex()
        host_key, now = ssh_keys.generate(), account.api.now()
        record = InstanceRecord(
            launch=launch,
            name=create_request.name_of(size.slug, launch),
            size=size.slug,
            vendor=size.vendor,
            price_per_hour_usd=size.price_per_hour_usd,
            api_url=account.url,
            team=account.team.id if account.team else None,
            token_fingerprint=fingerprint(account.token),
            host_key=host_key[1],
            protection=account.protection,
            deadline=round(now + self._lifetime_s),
            idle_s=self._idle_s,
            asked_at=now,
            skew_s=account.api.skew_s,
        )
        labels = tags.Labels(tags.DIRECT, owner(), launch, record.deadline)
        script = user_data.render(launch, host_key, self._first_files(record))
        return record, create_request.body(record.name, size, account.settings.image, self._key, labels, script)

    def _first_files(self, record: InstanceRecord) -> Json:
        account = self._account
        settings = {
            "name": record.name,
            "api_url": account.url,
            "launch_tag": tags.launch_tag(record.launch),
            "deadline_prefix": tags.deadline_prefix(record.launch),
            "deadline": record.deadline,
            "margin_s": create_request.margin_s(self._lifetime_s),
            "idle_s": self._idle_s,
            "collect_s": account.settings.collect_minutes * 60,
            "boot_s": account.boot_s,
            "poll_s": account.poll_s,
        }
        files: Json = {"settings": settings}
        if account.protection == "cleanup_token" and account.cleanup_token:
            files["token"] = account.cleanup_token.value
        if cap := Cap.of(self._order, record.price_per_hour_usd, record.asked_at):
            files[f"cap-{self._order.job_id}"] = cap.destroy_at
        return files

    def request(self, record: InstanceRecord, body: Json) -> InstanceRecord:
        """Returns the record with its id, from the first region left that takes the order."""
        enter(self._account, record, self._progress)
        try:
            while self._regions:
                self._tried.append(region := self._regions.pop(0))
                if created := self._request_in(record, {**body, "region": region}):
                    return created
            raise self._sold_out()
        except Unanswered as error:
            self._progress.note(
                f"{error.message.rstrip('.')}. Looking for the droplet, in case it was made all the same"
            )
            return await_appearance(self._account, ledger.find(record.launch) or record) or _never_came(error)
        except ChiselError:
            ledger.discard(record.launch)
            raise

    def _request_in(self, record: InstanceRecord, body: Json) -> InstanceRecord | None:
        account, began = self._account, time.monotonic()
        while True:
            record = ledger.update(record, asked_at=account.api.now(), region=body["region"])
            try:
                droplet, action_id = account.api.create(body)
            except Refused as error:
                if create_request.obstacle(error.said) == "new_key" and time.monotonic() - began < account.settle_s:
                    account.pause()
                    continue
                self._explain(error)
                self._progress.note(f"None in {body['region']}")
                return None
            return ledger.note(record, id=droplet.id, created_at=droplet.created_at, action_id=action_id)

    def _explain(self, error: Refused) -> None:
        """Returns only if another region is worth a try."""
        obstacle = create_request.obstacle(error.said)
        if obstacle in ("gpu_quota", "droplet_quota"):
            limit = "GPU" if obstacle == "gpu_quota" else "droplet"
            hint = f"Ask DigitalOcean's support to raise the {limit} limit, or destroy a droplet (see `chisel status`)."
            hint += " New accounts start with a GPU limit of zero." * (limit == "GPU")
            raise TargetError(f"Your account's quota, not DigitalOcean's stock, is in the way: {error.said}", hint)
        if obstacle != "stock":
            raise error
        self._last_refusal = f" It said: {error.said}"

    def _sold_out(self) -> TargetError:
        message = f"DigitalOcean has no {self._size.slug} in stock in {', '.join(self._tried)}.{self._last_refusal}"
        widen = ", remove `regions` from the config" * bool(self._account.settings.regions)
        return TargetError(message, f"Try again later{widen}, or choose another --gpu-type from `chisel gpus`.")


def confirm(size: Size, progress: Progress) -> None:
    if "spot" in size.slug:
        progress.warn(f"{size.slug} is a spot size: DigitalOcean may take it back during a run.")
    if not progress.confirm("Create it?", unasked=True):
        declined = ChiselError("Nothing was created.", "`chisel gpus` lists other GPUs and their prices.")
        declined.status = "cancelled"
        raise declined


def enter(account: Account, record: InstanceRecord, progress: Progress) -> None:
    """Before the request, so that something looks after its droplet whatever becomes of this process."""
    ledger.add(record)
    if not start_scheduler.ensure(account):
        progress.warn("The scheduler could not be started; run `chisel cleanup --watch` yourself.")


def await_appearance(account: Account, record: InstanceRecord) -> InstanceRecord | None:
    """After a request whose answer was lost. None once the droplet has had its time to show."""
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


def _never_came(error: Unanswered) -> InstanceRecord:
    hint = "Run the command again. If that droplet shows up late, the scheduler destroys it."
    raise TargetError(f"{error.message} No droplet has appeared.", hint)


def own_public_key() -> str:
    path = ledger.key_path()
    with disk.wait_for_lock(ledger.lock_path("key")):
        if not path.exists():
            disk.write_atomically(path, ssh_keys.generate()[0].encode(), durable=True, private=True)
    path.chmod(0o600)  # ssh would refuse it otherwise, and only after the droplet is paid for
    try:
        return ssh_keys.public_line(path.read_bytes())
    except (ValueError, TypeError) as error:
        raise UsageError(f"chisel's SSH key, {path}, is damaged.", "Delete it, and chisel makes another.") from error
