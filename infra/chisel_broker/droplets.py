"""The cloud's side of one lease: creating its droplet, deleting it, and tidying up after it.

No transaction is open during a call to the cloud. What is about to be asked is committed first,
so a replica may die at any line, and the survey finds out what became of the request.
"""

import contextlib
import secrets
import shlex
from collections.abc import Iterator
from importlib import resources

from chisel.cloud import gpu_types, ssh_keys, tags, user_data
from chisel.cloud.gpu_types import Size, type_of
from chisel.cloud.http import Refused, Unanswered
from chisel.cloud.providers.base import Droplet
from chisel.cloud.providers.digitalocean import create_request
from chisel.cloud.providers.digitalocean.api import Api
from chisel.errors import ChiselError, TargetError
from chisel.model.codec import Json
from chisel_broker import deadline_tags, leases, logs, tokens, wallet
from chisel_broker.catalogue import Catalogue
from chisel_broker.database import Database
from chisel_broker.settings import Settings
from chisel_broker.tables import BOOTING, CREATING, ENDED, ENDING, REQUESTED, Lease
from chisel_broker.wallet import Wallet

_CLAIM_POLLS = 10  # after so long, another replica takes the step
_TELL = "Tell your operator; the broker's log has the details."


class Droplets:
    def __init__(self, database: Database, api: Api, catalogue: Catalogue, settings: Settings) -> None:
        self._database, self._api, self._catalogue, self._settings = database, api, catalogue, settings

    def step(self, seen: Lease) -> None:
        """Do what that lease is waiting for, unless another replica has begun to."""
        with self._locked(seen) as (found, lease):
            if lease.next_step_at is None or lease.next_step_at > found.now:
                return
            lease.next_step_at = found.now + self._settings.polls_ms(_CLAIM_POLLS)
        if lease.state == REQUESTED:
            self._create(lease)
        elif lease.state == ENDING and lease.droplet_id:
            self._delete(lease, lease.droplet_id)
        elif lease.state == ENDED:
            self._tidy(lease)

    @contextlib.contextmanager
    def _locked(self, seen: Lease) -> Iterator[tuple[Wallet, Lease]]:
        with wallet.locked(self._database, seen.user_id) as found:
            lease = found.find(seen.id)
            assert lease is not None
            yield found, lease

    def _create(self, seen: Lease) -> None:
        tag = None
        try:
            size = self._catalogue.find(seen.size)
            key = self._api.register_key(f"chisel-broker-{self._database.broker_id}", self._database.public_key)
            while order := self._next_order(seen, size, key):
                tag, body = order
                if not self._place(seen, tag, body):
                    return
        except Unanswered as error:
            logs.warning("cloud_failed", doing="create", lease=seen.id, error=error.message)  # the survey looks for it
        except ChiselError as error:
            logs.warning("cloud_failed", doing="create", lease=seen.id, error=error.message)
            self._not_created(seen, tag, error)

    def _next_order(self, seen: Lease, size: Size, key: int | str) -> tuple[str, Json] | None:
        settings, regions = self._settings, self._catalogue.regions(size)
        tag, token, host_key = secrets.token_hex(6), tokens.for_lease(), ssh_keys.generate()
        with self._locked(seen) as (found, lease):
            if lease.state != REQUESTED:
                return None
            tried = lease.regions_tried.split()
            region = next((name for name in regions if name not in tried), None)
            if region is None:
                message = f"The cloud has no {type_of(size.slug)} in stock in {', '.join(tried)}."
                leases.end(found, lease, "failed", f"{message} Try again later, or choose another --gpu-type.")
                return None
            lease.state, lease.asked_at, lease.region, lease.next_step_at = CREATING, found.now, region, None
            lease.tag, lease.token_hash, lease.host_key = tag, tokens.digest(token), host_key[1]
        name = gpu_types.instance_name(size.slug, lease.launch)
        labels = tags.Labels(tags.BROKER, self._database.broker_id, tag, lease.deadline // 1000)
        files: Json = {"settings": self._watchdog_settings(lease, name), "token": token}
        if lease.cap_at:
            files[f"cap-{lease.cap_job}"] = lease.cap_at / 1000
        script = user_data.render(tag, host_key, files)
        return tag, {**create_request.body(name, size, settings.image, key, labels, script), "region": region}

    def _watchdog_settings(self, lease: Lease, name: str) -> Json:
        settings, check = self._settings, (resources.files("chisel_broker") / "usable.sh").read_text(encoding="ascii")
        return {
            "name": name,
            "launch_tag": tags.launch_tag(str(lease.tag)),
            "self_destruct": create_request.METADATA,  # the broker does the deleting
            "lease_url": f"{settings.url}/v1/lease",
            "usable_check": f"host_key={shlex.quote(str(lease.host_key))}\n{check}",
            "deadline": lease.deadline // 1000,
            "margin_s": user_data.margin_s((lease.deadline - lease.requested_at) / 1000),
            "idle_s": lease.idle_ms / 1000,
            "collect_s": settings.collect_minutes * 60,
            "boot_s": settings.boot_minutes * 60,
            "poll_s": settings.poll_seconds,
        }

    def _place(self, seen: Lease, tag: str, body: Json) -> bool:
        """Whether to go on to the next region."""
        try:
            droplet, action_id = self._api.create(body)
        except Refused as error:
            if create_request.obstacle(error.said) not in ("stock", "image"):
                raise
            with self._locked(seen) as (found, lease):
                if lease.tag == tag:
                    try_elsewhere(found, lease)
            return True
        with self._locked(seen) as (found, lease):
            if lease.tag == tag and lease.state != ENDED:  # or else it is an orphan, which the survey deletes
                adopt(found, lease, droplet, found.now)
                lease.action_id = action_id
        return False

    def _not_created(self, seen: Lease, tag: str | None, error: ChiselError) -> None:
        """It is certain that no droplet was made. The cloud's own words are for the operator alone."""
        obstacle = create_request.obstacle(error.said) if isinstance(error, Refused) else None
        may_pass = obstacle == "new_key" or (isinstance(error, TargetError) and not isinstance(error, Refused))
        with self._locked(seen) as (found, lease):
            if tag and lease.tag == tag:
                _start_over(found, lease)
            if lease.state != REQUESTED:
                return
            if may_pass and found.now - lease.requested_at < self._settings.settle_ms:
                lease.next_step_at = found.now + self._settings.polls_ms(1)
            elif obstacle in ("gpu_quota", "droplet_quota"):
                full = "The operator's cloud account is at its limit of droplets."
                leases.end(found, lease, "failed", f"{full} Try again when others have finished.")
            else:
                leases.end(found, lease, "failed", f"The broker could not get a droplet from its cloud. {_TELL}")

    def _delete(self, seen: Lease, droplet_id: int) -> None:
        """The request is repeated until the reconciliation sees that the droplet is gone."""
        accepted, at = self._api.delete(droplet_id), self._database.now()
        with self._locked(seen) as (found, lease):
            if lease.state == ENDING and accepted:
                lease.deleted_at = lease.deleted_at or at
            elif lease.state == ENDING and lease.deleted_at is None:
                lease.next_step_at = found.now + self._settings.polls_ms(2)

    def _tidy(self, seen: Lease) -> None:
        """Tags outlast their droplet. They cost nothing, so this is tried once."""
        with self._locked(seen) as (_, lease):
            lease.next_step_at = None
        if lease.tag and lease.deleted_at:  # any other might yet show up, and only its tags would lead to it
            with contextlib.suppress(ChiselError):
                self._api.delete_tag(tags.launch_tag(lease.tag))
                deadline_tags.remove(self._api, lease)


def adopt(found: Wallet, lease: Lease, droplet: Droplet, created_at: int) -> None:
    if lease.droplet_id is None:
        lease.droplet_id, lease.created_at = droplet.id, created_at
        lease.state, lease.next_step_at = (ENDING, found.now) if lease.state == ENDING else (BOOTING, None)
        found.log("droplet_created", lease, droplet=droplet.id, region=lease.region)


def try_elsewhere(found: Wallet, lease: Lease) -> None:
    """For a request that left no droplet."""
    lease.regions_tried += f" {lease.region}"
    _start_over(found, lease)


def _start_over(found: Wallet, lease: Lease) -> None:
    if lease.state == ENDING:
        leases.close(found, lease)
    elif lease.state != ENDED:
        lease.state, lease.next_step_at = REQUESTED, found.now
        lease.tag = lease.token_hash = lease.region = lease.droplet_id = lease.action_id = None
        lease.created_at = lease.checked_at = None
