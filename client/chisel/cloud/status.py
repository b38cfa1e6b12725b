"""Each droplet's state, as `chisel status` shows it."""

from pathlib import Path

from chisel.cloud import gpu_types, inventory, sweep, watchdog_client
from chisel.cloud.account import Account
from chisel.cloud.inventory import Entry
from chisel.errors import ChiselError
from chisel.model.codec import Json, iso
from chisel.model.progress import Progress
from chisel.remote.link.session import Remote


def summary(account: Account, entry: Entry) -> Json:
    """Describes a droplet from the API alone."""
    droplet, price = entry.droplet, entry.price_per_hour_usd
    age_s = max(0.0, account.api.now() - droplet.created_at) if droplet else None
    deadline = sweep.deadline_of(droplet) if droplet else entry.record.deadline if entry.record else None
    estimate = None if age_s is None or price is None else gpu_types.bill_usd(price, age_s)
    return {
        "name": entry.name,
        "id": entry.id,
        "gpu_type": gpu_types.type_of(entry.size),
        "size": entry.size,
        "region": droplet and droplet.region,
        "address": droplet and droplet.address,
        "mine": entry.is_mine,
        "price_per_hour_usd": price,
        "age_s": None if age_s is None else round(age_s),
        "cost_usd": droplet.cost_usd if droplet and droplet.cost_usd is not None else estimate,
        "deadline": iso(deadline),
    }


def describe(account: Account, entry: Entry, scheduler: bool) -> tuple[Json, list[str]]:
    """Adds what the droplet itself reports, and returns warnings too. This does not reset its idle timer."""
    record, status = entry.record, None
    warnings: list[str] = []
    if record and record.ready and entry.droplet and entry.droplet.status == "active":
        try:
            with Remote(record.target(), Progress(), patient=False) as remote:
                status = watchdog_client.ask(remote)
            warnings += filter(None, [status.fault(record)])
        except ChiselError as error:
            warnings.append(f"{entry.name} cannot be reached. {error.message}")
        except OSError as error:
            warnings.append(f"{entry.name} cannot be reached. Check this laptop's state folder: {error}.")
    elif entry.has_lost_record:
        warnings.append(" ".join(inventory.without_record(entry)))
    if status:
        for job in status.waiting:
            if record and job in record.runs and not Path(record.runs[job]).is_dir():
                hint = "Attach from where it is now, or give it up with `chisel down`."
                warnings.append(f"{entry.name} keeps the results for {record.runs[job]}, which is gone. {hint}")
    found, is_lent = summary(account, entry), account.lends
    swept = entry.droplet and not is_lent and sweep.deadline_of(entry.droplet) + account.grace_s
    return {
        **found,
        "state": _state(entry, status),
        "idle_s": status and round(status.idle_s),
        "ends_at": iso(status.ends_at) if status and not status.busy else found["deadline"],
        "uncollected_runs": status and len(status.waiting),
        "down_when_drained": status and status.down,
        "layers": {
            "watchdog": _watchdog(entry, status),
            "watchdog_token": record.protection if record and record.protection != "off" else None,
            "scheduler": scheduler,
            "sweep_after": iso(swept or None),
            "broker": account.url if is_lent else None,
        },
    }, warnings


def _state(entry: Entry, status: watchdog_client.Status | None) -> str:
    record, droplet = entry.record, entry.droplet
    if droplet is None:
        return "unconfirmed"
    if (record and record.delete_reason) or (status and status.closed) or droplet.ending:
        return "deleting"
    if status:
        return "busy" if status.busy else "idle"
    if droplet.status == "off":
        return "off"
    if droplet.status == "new" or (record and not record.ready):
        return "booting"
    return "unreachable" if record else "active"


def _watchdog(entry: Entry, status: watchdog_client.Status | None) -> str:
    if entry.record and entry.record.protection == "off":
        return "off"
    if status is None:
        return "unknown"
    return "armed" if status.is_armed else f"token_{status.token}" if status.watchdog else "stopped"
