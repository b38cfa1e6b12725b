"""The background loop's work without a server, until nothing is due. It creates nothing."""

import time

import sqlalchemy as sa

from chisel.cloud import gpu_types
from chisel.cloud.providers.digitalocean.api import Api
from chisel_broker import leases, wallet
from chisel_broker.background import BackgroundLoop
from chisel_broker.catalogue import Catalogue
from chisel_broker.database import Database
from chisel_broker.settings import Settings
from chisel_broker.tables import ENDED, ENDING, LIVE, Lease

_ROUNDS = 30
_POLLS_A_ROUND = 3


def reconcile(database: Database, api: Api, settings: Settings, *, end_all: bool) -> list[str]:
    """Returns the droplets that should be gone, and are not known to be."""
    if end_all:
        for user_id in {lease.user_id for lease in _in(database, LIVE)}:
            with wallet.locked(database, user_id) as found:
                for lease in found.leases:
                    leases.end(found, lease, "operator")
    left: list[str] = []
    for _ in range(_ROUNDS):
        # A new one each time: nothing here hears renewals, so no silence may count.
        background = BackgroundLoop(database, api, Catalogue(api, settings), settings)
        background.meter()
        for lease in background.due(ENDING):
            background.step(lease)
        background.survey.run()
        left = [gpu_types.instance_name(lease.size, lease.launch) for lease in _in(database, (ENDING,))]
        left += [droplet.name for droplet in background.survey.orphans]
        if not left:
            break
        time.sleep(_POLLS_A_ROUND * settings.poll_seconds)
    for lease in background.due(ENDED):
        background.step(lease)
    return left


def _in(database: Database, states: tuple[str, ...]) -> list[Lease]:
    with database.reading() as session:
        return list(session.scalars(sa.select(Lease).where(Lease.state.in_(states))))
