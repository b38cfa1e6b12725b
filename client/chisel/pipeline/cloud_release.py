"""What follows a run on a droplet: its cost, when the droplet ends, and destroying it if that is due."""

import contextlib
from dataclasses import replace

from chisel.cloud import account as accounts
from chisel.cloud import gpu_types, ledger, watchdog_client
from chisel.cloud.account import Account
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.broker.login import Revoked
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.model import units
from chisel.model.codec import epoch, iso
from chisel.model.progress import Progress
from chisel.model.run import Run
from chisel.model.status import Failure
from chisel.model.target import Target
from chisel.remote.link.session import Remote
from chisel.report import run_files


def record_of(run: Run) -> InstanceRecord | None:
    if run.droplet is None:
        return None
    launch = run.droplet.name.rpartition("-")[2]
    return ledger.find(launch) or ledger.revive(launch)


def target_of(run: Run) -> Target | None:
    """Returns the target of an uncollected run. If its droplet is gone, this marks the run as lost and returns None."""
    assert run.droplet
    record = record_of(run)
    if record is None:
        hint = "Attach from the laptop that started it. `chisel status` shows whether the droplet still exists."
        raise UsageError(f"This laptop has no record of {run.droplet.name}, where that run is.", hint)
    with contextlib.suppress(ChiselError):
        if record.ended_at is not None or (
            record.now() > record.expected_until and is_gone(accounts.of(record), record)
        ):
            mark_lost(run, ledger.find(record.launch) or record)
            return None
    return record.target()


def release(run: Run, job_id: str, remote: Remote, payer: Account | None = None) -> None:
    """Never raises for the droplet's sake: the run's result is worth more.

    `payer` is the account that the run began with. It is used if the config file has been damaged since.
    """
    record = record_of(run)
    if record is None or run.droplet is None:
        return
    if run.status == "lost" and run.job is not None:
        if has_lost_droplet(run):
            mark_lost(run, ledger.find(record.launch) or record)
        return
    try:
        account = accounts.of(record)
        if account.config_fault and payer:
            account = payer
        status = drain(account, record, remote, remote.progress, leave=[job_id] if run.job is None else [])
    except ChiselError as error:
        if run.status == "ok" and (run.request or {}).get("down"):  # a script must learn that it still bills
            run.status, run.error = (
                "target_failed",
                Failure(f"The run worked, but --down did not. {error.message}", error.hint),
            )
        else:
            run.warnings.append(f"{error.message} {error.hint}")
    else:
        if status.credit_warning and not status.closed:
            run.warnings.append(status.credit_warning)
        run.droplet = replace(
            run.droplet,
            deadline=iso(status.deadline),
            ends_at=None if status.closed or status.busy or status.down else iso(status.ends_at),
            collect_by=iso(status.ends_at) if run.job else None,
            destroyed=status.closed is not None,
        )
    run.droplet = replace(run.droplet, droplet_cost_usd=_bill_usd(record, record.now()))
    with contextlib.suppress(OSError):
        run_files.save(run)


def drain(
    account: Account,
    record: InstanceRecord,
    remote: Remote,
    progress: Progress,
    *,
    leave: list[str],
    down: bool = False,
) -> watchdog_client.Status:
    """Let go of the droplet. If that leaves it due, it is destroyed before this returns."""
    remote.progress = Progress()  # a link that ends with the droplet is no news
    try:
        status = watchdog_client.release(record, remote, leave, down=down, close=True)
    except TargetError:
        if not is_gone(account, record):  # its watchdog may have been quicker
            raise
        return watchdog_client.Status.of_deleted(record.now())
    watchdog_client.remember(record, status)
    if status.closed:
        from chisel.cloud.destroy import destroy
        from chisel.cloud.inventory import Entry

        remote.disconnect()
        destroy(account, [(Entry(record, None), status.closed)], progress)
    elif status.down:
        progress.note(f"{record.name} is destroyed as soon as its runs are collected and its shells are closed")
    return status


def has_lost_droplet(run: Run) -> bool:
    """False where the API cannot say."""
    with contextlib.suppress(ChiselError):
        if record := record_of(run):
            return is_gone(accounts.of(record), record)
    return False


def is_gone(account: Account, record: InstanceRecord) -> bool:
    from chisel.cloud import inventory

    try:
        if not (account.has_token and account.holds(record)):
            return False
        entry = inventory.look_up(account, record)
    except Revoked:
        return (ledger.find(record.launch) or record).ended_at is not None
    return entry is None or bool(entry.droplet and entry.droplet.ending)


def mark_lost(run: Run, record: InstanceRecord) -> None:
    """Marks a run as lost, because its droplet was deleted before the results were collected."""
    from chisel.cloud.destroy import REASONS

    assert run.droplet
    deadline = f"Its deadline was {units.moment(record.deadline)}"
    if record.delete_reason in REASONS:
        why = f"was destroyed, because {REASONS[record.delete_reason]},"
    else:
        why = "was deleted, by its watchdog or by hand,"
    due = run.droplet.collect_by and epoch(run.droplet.collect_by)
    promise = f", and the results were to be collected by {units.moment(due)}" if due else ""
    message = f"The run was lost: {record.name} {why} before it was collected. {deadline}{promise}."
    hint = "`chisel rerun` starts it again. For a long run, first give the droplet time with `chisel up --hours N`."
    if record.delete_reason in ("credit", "revoked"):
        hint = "Ask your broker's operator. Then `chisel rerun` starts it again."
    run.status, run.error, run.job = "lost", Failure(message, hint), None
    run.droplet = replace(run.droplet, destroyed=True, ends_at=None, droplet_cost_usd=None)
    with contextlib.suppress(OSError):
        run_files.save(run)


def _bill_usd(record: InstanceRecord, until: float) -> float:
    return gpu_types.bill_usd(record.price_per_hour_usd, until - (record.created_at or record.asked_at))
