"""Deletes brokers' overdue droplets by their tags alone. It needs no database and no running replica."""

import time
from dataclasses import dataclass, field

from chisel.cloud import tags
from chisel.cloud.providers.base import Droplet
from chisel.cloud.providers.digitalocean.api import Api
from chisel.config import CloudSettings
from chisel.errors import TargetError
from chisel_broker import logs
from chisel_broker.settings import Settings

# Time for a running broker to delete a droplet itself, or to tag one that was extended at the last moment.
GRACE_S = CloudSettings.grace_minutes * 60
_ROUNDS = 30
_POLLS_A_ROUND = 3


@dataclass
class Swept:
    gone: list[Droplet] = field(default_factory=list)
    unconfirmed: list[Droplet] = field(default_factory=list)


class Cleanup:
    def __init__(self, api: Api, settings: Settings, broker_id: str | None) -> None:
        """Without `broker_id`, it looks at the droplets of every broker on the token's team."""
        self._api, self._settings, self._broker_id = api, settings, broker_id

    def overdue(self) -> list[Droplet]:
        return [droplet for droplet in self._api.list() if droplet.status != "archive" and self._is_due(droplet)]

    def run(self) -> Swept:
        """A delete can be refused, lost or slow, so it is repeated until the cloud shows that the droplet is gone."""
        swept = Swept(unconfirmed=self.overdue())
        for number in range(_ROUNDS):
            if number and swept.unconfirmed:
                time.sleep(_POLLS_A_ROUND * self._settings.poll_seconds)
            for droplet in list(swept.unconfirmed):
                try:
                    self._advance(droplet, swept)
                except TargetError as error:  # the other droplets still get their turn
                    logs.warning("cloud_failed", doing="cleanup", droplet=droplet.id, error=error.message)
        return swept

    def _advance(self, listed: Droplet, swept: Swept) -> None:
        droplet = self._api.get(listed.id)  # asked again, since a listing may be older than an extension
        if droplet is None or droplet.status == "archive":
            swept.unconfirmed.remove(listed)
            swept.gone.append(listed)
        elif self._is_due(droplet):
            self._api.delete(droplet.id)
        else:
            swept.unconfirmed.remove(listed)

    def _is_due(self, droplet: Droplet) -> bool:
        labels = droplet.labels
        if labels is None or labels.kind != tags.BROKER or self._broker_id not in (None, labels.owner):
            return False
        # One whose tag was removed gets the longest time that a lease can have.
        deadline = labels.deadline or droplet.created_at + self._settings.longest_hours * 3600
        return self._api.now() > deadline + GRACE_S
