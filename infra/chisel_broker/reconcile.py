"""Reconciles the leases with what the cloud shows. This is the one place that decides that a droplet is gone.

One listing serves every lease, since the cloud allows a token only 5,000 requests an hour.
"""

import contextlib
import functools

import sqlalchemy as sa

from chisel.cloud import tags
from chisel.cloud.providers.base import Droplet
from chisel.cloud.providers.digitalocean.api import Api
from chisel.errors import TargetError
from chisel_broker import deadline_tags, droplets, leases, logs, metrics, wallet
from chisel_broker.database import Database
from chisel_broker.settings import Settings
from chisel_broker.tables import CREATING, ENDED, ENDING, LIVE, Deployment, Lease

_BUSY_POLLS, _QUIET_POLLS = 3, 20
_LOST = "The cloud did not answer the order, and no droplet has appeared. Run the command again."


class Survey:
    def __init__(self, database: Database, api: Api, settings: Settings) -> None:
        self._database, self._api, self._settings = database, api, settings
        self._strays: set[int] = set()
        self.orphans: list[Droplet] = []

    def is_my_turn(self) -> bool:
        """The replicas take turns, so that more of them do not mean more requests."""
        now = self._database.now()
        awaited = Lease.state.in_((CREATING, ENDING)) | (Lease.state.in_(LIVE) & Lease.address.is_(None))
        with self._database.reading() as session:
            last = session.scalars(sa.select(Deployment.surveyed_at)).one()
            is_busy = bool(self.orphans or session.scalar(sa.select(Lease.id).where(awaited).limit(1)))
        if abs(now - last) < self._settings.polls_ms(_BUSY_POLLS if is_busy else _QUIET_POLLS):
            return False
        with self._database.writing() as session:
            taken = sa.update(Deployment).where(Deployment.surveyed_at == last).values(surveyed_at=now)
            return session.scalar(taken.returning(Deployment.id)) is not None

    def run(self) -> None:
        # A lease is judged only by a listing that began after it was read, and a droplet only by leases read after.
        before, began = self._asked_for(), self._database.now()
        ours = self._own([droplet for droplet in self._api.list() if droplet.status != "archive"])
        known = {lease.tag: lease.droplet_id for lease in self._asked_for()}
        self.orphans = [droplet for tag, droplet in ours if known.get(tag, 0) not in (None, droplet.id)]
        listed = {tag: droplet for tag, droplet in ours if droplet not in self.orphans}
        tasks = [functools.partial(self._delete_orphan, droplet) for droplet in self.orphans]
        tasks += [functools.partial(self._observe, lease, listed.get(str(lease.tag)), began) for lease in before]
        failure = None
        for task in tasks:
            try:
                task()
            except TargetError as error:
                failure = error
        if failure:
            raise failure

    def _asked_for(self) -> list[Lease]:
        with self._database.reading() as session:
            return list(session.scalars(sa.select(Lease).where(Lease.state.in_(LIVE), Lease.tag.is_not(None))))

    def _own(self, listed: list[Droplet]) -> list[tuple[str, Droplet]]:
        ours = []
        for droplet in listed:
            if (labels := droplet.labels) is None or labels.kind != tags.BROKER:
                continue
            if labels.owner == self._database.broker_id:
                ours.append((labels.launch, droplet))
            elif (labels.deadline or 0) < self._api.now() and droplet.id not in self._strays:
                self._strays.add(droplet.id)  # its broker may have lost its database
                logs.warning("foreign_droplet_overdue", droplet=droplet.id, broker=labels.owner)
        return ours

    def _delete_orphan(self, droplet: Droplet) -> None:
        if self._api.delete(droplet.id):
            metrics.ORPHANS.inc()
            logs.warning("orphan_deleted", droplet=droplet.id, name=droplet.name)

    def _observe(self, seen: Lease, droplet: Droplet | None, began: int) -> None:
        if droplet is None and seen.droplet_id:
            droplet = self._api.get(seen.droplet_id)
        if droplet is None or droplet.status == "archive":
            self._absent(seen, began)
            return
        if seen.droplet_id is None or (seen.address is None and droplet.status == "active" and droplet.address):
            self._present(seen, droplet)
        if seen.state != ENDING and deadline_tags.is_behind(seen, droplet):
            deadline_tags.catch_up(self._api, seen, droplet)

    def _present(self, seen: Lease, droplet: Droplet) -> None:
        with wallet.locked(self._database, seen.user_id) as found:
            lease = found.find(seen.id)
            if lease and lease.tag == seen.tag and lease.state != ENDED:
                age_ms = round((self._api.now() - droplet.created_at) * 1000)
                droplets.adopt(found, lease, droplet, max(lease.asked_at or 0, found.now - max(0, age_ms)))
                if lease.droplet_id == droplet.id and droplet.status == "active":
                    lease.address = droplet.address
                    leases.hand_over(found, self._settings, lease)

    def _absent(self, seen: Lease, began: int) -> None:
        """Handles a droplet that no listing shows.

        A young one may still appear, and is an orphan if its lease has ended.
        """
        was_there, action = bool(seen.address or seen.deleted_at), None
        if not was_there:
            with contextlib.suppress(TargetError):
                action = self._api.action_status(seen.action_id) if seen.action_id else None
            is_young = began - (seen.asked_at or 0) < self._settings.settle_ms
            if action != "errored" and (is_young or (action == "in-progress" and seen.state != ENDING)):
                return
        with wallet.locked(self._database, seen.user_id) as found:
            lease = found.find(seen.id)
            if not lease or lease.state == ENDED or (lease.tag, lease.droplet_id) != (seen.tag, seen.droplet_id):
                return
            if action == "errored":
                droplets.try_elsewhere(found, lease)
                return
            if lease.usable_at is None:
                leases.end(
                    found, lease, "failed", "The droplet vanished while it booted." if lease.droplet_id else _LOST
                )
            leases.close(found, lease)
