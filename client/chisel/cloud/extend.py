"""`chisel up`: a droplet to work on, and more time for one that is there."""

import math

from chisel.cloud import inventory, ledger, watchdog_client
from chisel.cloud.account import Account
from chisel.cloud.acquire import Acquirer, CloudSession
from chisel.cloud.cost_cap import InstanceRequest
from chisel.cloud.ledger import InstanceRecord
from chisel.errors import TargetError, UsageError
from chisel.model import units
from chisel.model.progress import Progress


def up(account: Account, order: InstanceRequest, progress: Progress) -> CloudSession:
    session = Acquirer(account, order, progress).acquire()
    record = session.record
    with session.remote as remote:
        deadline = record.deadline
        if not account.holds(record):
            raise UsageError(*inventory.out_of_reach(record))
        if not session.is_new and (order.lifetime_s or not order.idle_s):
            deadline = _later_deadline(account, record, order.lifetime_s, progress)
        idle_s = order.idle_s or record.idle_s
        status = watchdog_client.ask(remote, deadline=deadline, idle_s=idle_s, keep=True, enter=True)
        if status.closed:
            raise TargetError(f"{record.name} had already begun to delete itself.", "`chisel up` makes another.")
        session.status = watchdog_client.rearm(account, record, remote, status, rotate=True)
    session.record = watchdog_client.remember(ledger.note(record, idle_s=idle_s), session.status)
    return session


def _later_deadline(account: Account, record: InstanceRecord, lifetime_s: float | None, progress: Progress) -> int:
    """Moves the deadline at the provider first, so that no sweep deletes a droplet that counts on the later one."""
    assert record.id
    account.api.check_may_read()  # for the API's clock
    wanted = math.ceil(account.api.now() + (lifetime_s or account.lifetime_s))
    if wanted <= record.deadline:
        progress.note("Its deadline is later than that already, and never moves closer")
        return wanted
    deadline = account.api.set_deadline(record, wanted, lifetime_s)
    if deadline < wanted - 60:
        progress.warn(f"{account.name} lets no droplet live that long. Its deadline is {units.moment(deadline)}.")
    return deadline
