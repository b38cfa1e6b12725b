"""Keeps a droplet's deadline in its tags, where `chisel-broker cleanup` reads it without the database."""

import contextlib

from chisel.cloud import tags
from chisel.cloud.http import Refused
from chisel.cloud.providers.base import Droplet
from chisel.cloud.providers.digitalocean.api import Api
from chisel.errors import ChiselError
from chisel_broker import logs
from chisel_broker.tables import Lease

_HOUR_S = 3600


def is_behind(lease: Lease, droplet: Droplet) -> bool:
    return droplet.labels is not None and (droplet.labels.deadline or 0) < lease.deadline // 1000


def catch_up(api: Api, lease: Lease, droplet: Droplet) -> None:
    """Tag an extended lease's droplet. If that fails, the next survey tries again."""
    try:
        api.add_tag(droplet.id, _name(lease, _extended_s(lease)))
    except ChiselError as error:
        logs.warning("extension_not_tagged", lease=lease.id, droplet=droplet.id, error=error.message)
        return
    if droplet.labels and droplet.labels.deadline:
        with contextlib.suppress(ChiselError):  # of several deadlines, the latest counts
            api.delete_tag(_name(lease, droplet.labels.deadline))


def remove(api: Api, lease: Lease) -> None:
    """Deletes an ended lease's tag. Each possible time is tried, since the database does not say which it has."""
    for deadline_s in dict.fromkeys((lease.deadline // 1000, _extended_s(lease), lease.latest_deadline // 1000)):
        with contextlib.suppress(Refused):
            api.delete_tag(_name(lease, deadline_s))
            return


def _extended_s(lease: Lease) -> int:
    """Rounded up to the hour, so that a user who extends again and again cannot use up the token's requests."""
    return min((lease.deadline // 1000 // _HOUR_S + 1) * _HOUR_S, lease.latest_deadline // 1000)


def _name(lease: Lease, deadline_s: int) -> str:
    return f"{tags.deadline_prefix(str(lease.tag))}{deadline_s}"
