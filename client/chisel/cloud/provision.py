"""Creates and boots a droplet. If anything fails on the way, the droplet is destroyed."""

import contextlib
from collections.abc import Iterator

from chisel.cloud import inventory, ledger, post_mortem
from chisel.cloud.account import Account
from chisel.cloud.boot import NotPlaced, SetUpFailed
from chisel.cloud.cost_cap import InstanceRequest, check_affordable
from chisel.cloud.create import await_appearance
from chisel.cloud.destroy import destroy
from chisel.cloud.gpu_types import Size, type_of
from chisel.cloud.inventory import Entry
from chisel.cloud.keep_awake import signals_as_interrupts, staying_awake
from chisel.cloud.ledger import InstanceRecord
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.model.progress import Progress


def provision(
    account: Account, size: Size, entries: list[Entry], wanted: InstanceRequest, progress: Progress
) -> InstanceRecord:
    """Call it with the size's lock held, which shows the scheduler that somebody still wants the droplet."""
    alike = [entry for entry in entries if entry.size == size.slug]
    for entry in entries:
        if entry.has_lost_record and not (entry.droplet and entry.droplet.ending):
            if entry in alike:  # a second one would double the bill
                raise UsageError(*inventory.without_record(entry))
            progress.warn(" ".join(inventory.without_record(entry)))
    for entry in alike:
        if entry.record and not (entry.record.ready or entry.record.delete_reason):
            progress.note(f"Resuming {entry.name}, which an earlier command asked for")
            with contextlib.suppress(NotPlaced), _undone_on_failure(account, entry.record, progress):
                if record := await_appearance(account, entry.record):
                    with _awake(record.protection, progress) as awake:
                        return account.boot(record, wanted, progress).complete(awake.close)
                ledger.note(entry.record, delete_reason="abandoned")
    destroy(
        account,
        [(e, e.record.delete_reason) for e in alike if e.record and e.record.delete_reason and e.may_bill],
        progress,
    )
    check_affordable(wanted, size)
    for entry in entries:
        if entry.record and entry.droplet and entry.size != size.slug and not entry.record.delete_reason:
            progress.warn(f"{entry.name} is billing as well, for `--gpu-type {type_of(entry.size)}`.")
    creator = account.creator(size, wanted, progress)
    creator.prepare()
    with _awake(account.protection, progress) as awake:
        while True:
            record = creator.plan()
            try:
                with _undone_on_failure(account, record, progress):
                    return account.boot(creator.request(record), wanted, progress).complete(awake.close)
            except NotPlaced as error:
                if (ledger.find(record.launch) or record).delete_reason == "down":
                    raise SetUpFailed(f"{record.name} was destroyed by `chisel down`.") from error
                progress.note(error.message.partition(".")[0])


@contextlib.contextmanager
def _awake(protection: str, progress: Progress) -> Iterator[contextlib.ExitStack]:
    with contextlib.ExitStack() as stack:
        if protection == "main_token":
            why = "until the droplet has its token, it cannot delete itself"
            agreed = stack.enter_context(staying_awake(why))
            doing = "Keeping this laptop awake; leave its lid open" if agreed else "Keep this laptop awake and open"
            progress.note(f"{doing}: {why}. `chisel configure --cleanup-token` removes that gap")
        yield stack


@contextlib.contextmanager
def _undone_on_failure(account: Account, record: InstanceRecord, progress: Progress) -> Iterator[None]:
    try:
        with signals_as_interrupts():
            yield
    except BaseException as error:
        stored = ledger.find(record.launch)
        if stored is None or stored.ended_at is not None:
            raise
        if isinstance(error, KeyboardInterrupt):
            progress.note("Interrupted. Press Ctrl-C again to leave the droplet's deletion to the scheduler")
        try:
            if isinstance(error, TargetError) and stored.id and not isinstance(error, NotPlaced):
                post_mortem.save(account, stored, error)
            destroy(account, [(Entry(stored, None, expected=True), "abandoned")], progress)
        except ChiselError as second:
            first = f"{error.message} " if isinstance(error, ChiselError) else ""
            raise TargetError(first + second.message, second.hint) from error
        if isinstance(error, ChiselError) and stored.id:
            if stored.address or not stored.is_lent:
                error.message += " It is destroyed, and bills no more."
        elif stored.id:
            progress.note(f"{stored.name} is destroyed")
        raise
