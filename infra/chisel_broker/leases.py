"""The rules of a lease: who may have one, when it is paid for, and when it must end.

Everything here changes only the database, under the user's lock. The background loop makes the cloud follow.
"""

import sqlalchemy as sa

from chisel.cloud.gpu_types import Size, type_of
from chisel.model import units
from chisel_broker import money
from chisel_broker.errors import Refusal
from chisel_broker.payloads import Order, Report
from chisel_broker.settings import Settings, minutes_ms
from chisel_broker.tables import BOOTING, ENDED, ENDING, READY, REQUESTED, Lease
from chisel_broker.wallet import Wallet, funded_until

_LONGEST_MARGIN_MS = 90_000
_POLLS_TO_DELETE = 1  # a lease ends this long before its credit does


def begin(wallet: Wallet, settings: Settings, order: Order, size: Size) -> Lease:
    """Starts a lease. Repeating a request returns the same lease."""
    user, now = wallet.user, wallet.now
    check_admitted(wallet.user.revoked_at)
    if known := wallet.session.scalar(sa.select(Lease).where(Lease.user_id == user.id, Lease.launch == order.launch)):
        if (known.size, known.public_key) != (size.slug, order.public_key):
            raise Refusal(409, "launch_taken", "That launch names another order of yours.", "Choose a new one.")
        return known
    _check_limits(wallet, settings)
    price, ahead_ms = money.from_price(size.price_per_hour_usd), minutes_ms(settings.reserve_minutes)
    wallet.meter(ahead_ms)
    if (needed := money.cost(price, ahead_ms)) > wallet.free:
        held = f", and your other droplets have reserved {units.credit(user.reserved)} of it" if user.reserved else ""
        message = (
            f"Starting {type_of(size.slug)} takes {units.credit(needed + 9_999)} of credit, for its first "
            f"{units.span(max(60, ahead_ms / 1000))}. You have {units.credit(user.balance)}{held}."
        )
        raise Refusal(402, "no_credit", message, "Ask your operator for more credit.")
    latest = now + minutes_ms(settings.longest_hours * 60)
    idle_ms = minutes_ms(order.idle_s / 60 if order.idle_s else settings.idle_minutes)
    lease = Lease(
        user_id=user.id,
        state=REQUESTED,
        next_step_at=now,
        launch=order.launch,
        laptop=order.laptop,
        public_key=order.public_key,
        size=size.slug,
        price_per_hour=price,
        idle_ms=idle_ms,
        unheard_ms=max(idle_ms, minutes_ms(settings.silence_minutes)),
        cap_job=order.cap and order.cap.job,
        cap_at=order.cap and now + round(order.cap.in_s * 1000),
        requested_at=now,
        deadline=min(latest, now + _lifetime_ms(settings, order.lifetime_s)),
        latest_deadline=latest,
        metered_at=now,
    )
    wallet.open(lease, needed)
    wallet.log("lease_requested", lease, size=size.slug)
    return lease


def check_admitted(revoked_at: int | None) -> None:
    if revoked_at is not None:
        message = "The operator has revoked your token, which also ends your droplets."
        raise Refusal(403, "revoked", message, "Ask for a new one, and give it to `chisel login`.")


def _check_limits(wallet: Wallet, settings: Settings) -> None:
    if len(wallet.leases) >= settings.max_droplets:
        message = f"You are at this broker's limit of droplets, which is {settings.max_droplets}."
        raise Refusal(409, "too_many_droplets", message, "`chisel status` lists yours, and `chisel down` ends them.")
    # Both are free, so without limits one user could spend the operator's money and API calls on them.
    for had_droplet, period_ms, what in (
        (True, money.HOUR_MS, "droplets failed to start, or were given up while starting"),
        (False, money.HOUR_MS // 12, "orders got no droplet"),
    ):
        recent = (Lease.user_id == wallet.user.id, Lease.state == ENDED, Lease.ended_at > wallet.now - period_ms)
        unpaid = (Lease.usable_at.is_(None), Lease.created_at.is_not(None) == had_droplet)
        tally = sa.select(sa.func.count(), sa.func.min(Lease.ended_at)).where(*recent, *unpaid)
        count, first = wallet.session.execute(tally).one()
        if first and count >= settings.failed_boots_per_hour:
            wait_s = (first + period_ms - wallet.now) // 1000 + 1
            message = f"In the last {units.span(period_ms / 1000)}, {count} of your {what}."
            raise Refusal(429, "too_many_failed_boots", message, f"Try again in {units.span(wait_s)}.", wait_s)


def extend(wallet: Wallet, settings: Settings, lease: Lease, lifetime_s: float | None) -> None:
    """Moves a deadline, never earlier and never past the operator's limit."""
    if lease.state in (ENDING, ENDED):
        raise Refusal(409, "ended", "That droplet is being destroyed, or is gone.", "`chisel up` makes another.")
    lease.deadline = max(lease.deadline, min(lease.latest_deadline, wallet.now + _lifetime_ms(settings, lifetime_s)))


def _lifetime_ms(settings: Settings, lifetime_s: float | None) -> int:
    return minutes_ms(lifetime_s / 60 if lifetime_s else settings.lifetime_hours * 60)


def renew(wallet: Wallet, settings: Settings, lease: Lease, report: Report) -> None:
    """Until the lease is ready its user's key is not on the droplet, so nobody can have touched what reports here."""
    lease.renewed_at = wallet.now
    if lease.state == READY and _is_spent(wallet, settings, lease):
        wallet.meter(minutes_ms(settings.reserve_minutes))
        for other in wallet.leases:  # what is only booting gives way to what is at work
            if other.usable_at is None and _is_spent(wallet, settings, lease):
                end(wallet, other, "credit")
    if lease.usable_at is None and lease.state != ENDING:
        if report.state == "failed":
            end(wallet, lease, "failed", f"The droplet failed to set itself up: {report.detail}.")
        elif report.state == "usable":
            lease.checked_at, lease.detail = wallet.now, None
            hand_over(wallet, settings, lease)
        else:
            lease.detail = report.detail or None


def hand_over(wallet: Wallet, settings: Settings, lease: Lease) -> None:
    """Gives the droplet to its user once it is usable and has an address. The user then pays from its creation."""
    if lease.state == BOOTING and lease.checked_at and lease.address and not _is_late(lease, settings, wallet.now):
        ahead_ms = minutes_ms(settings.reserve_minutes)
        wallet.meter(ahead_ms)
        if _is_spent(wallet, settings, lease):
            end(wallet, lease, "credit", "Your credit would not cover the boot and a run.")
            return
        lease.state, lease.usable_at = READY, wallet.now
        wallet.meter(ahead_ms)
        wallet.log("lease_ready", lease)


def margin_ms(settings: Settings) -> int:
    """How long before the credit ends a droplet stops its jobs, so that their results can be downloaded."""
    return min(_LONGEST_MARGIN_MS, minutes_ms(settings.reserve_minutes) // 3)


def _is_spent(wallet: Wallet, settings: Settings, lease: Lease) -> bool:
    return wallet.runs_out_at(lease) - wallet.now < margin_ms(settings) * 4 // 3


def end(wallet: Wallet, lease: Lease, reason: str, detail: str | None = None) -> None:
    if lease.state in (ENDING, ENDED):
        return
    has_no_droplet = lease.state == REQUESTED
    lease.state, lease.reason, lease.detail = ENDING, reason, detail
    lease.ending_at = lease.next_step_at = wallet.now
    wallet.log("lease_ending", lease, reason=reason, detail=detail)
    if lease.usable_at is None:
        wallet.release(lease)
    if has_no_droplet:
        close(wallet, lease)


def close(wallet: Wallet, lease: Lease) -> None:
    """Its droplet is gone. If we did not delete it, it is paid for until it was last heard of."""
    last_heard = max(filter(None, (lease.renewed_at, lease.created_at, lease.ending_at, lease.requested_at)))
    lease.reason, lease.next_step_at = lease.reason or "vanished", wallet.now
    wallet.close(lease, lease.deleted_at or last_heard)
    wallet.log("lease_ended", lease, reason=lease.reason, charged_micro_usd=lease.charged)


def review(wallet: Wallet, settings: Settings, listening_since: int) -> None:
    wallet.meter(minutes_ms(settings.reserve_minutes))
    for lease in wallet.leases:
        if reason := verdict(lease, settings, wallet.now, listening_since):
            stage = f" Its last stage: {lease.detail}." if lease.detail else ""
            late = f"The droplet did not become usable within {units.span(settings.boot_minutes * 60)}.{stage}"
            end(wallet, lease, reason, late if reason == "failed" else None)
        elif lease.warned_at is None and low_credit(wallet, settings, lease):
            lease.warned_at = wallet.now
            wallet.log("credit_low", lease, balance_micro_usd=wallet.user.balance)


def needs_review(lease: Lease, settings: Settings, now: int, listening_since: int) -> bool:
    """Decides without the lock whether the lease needs a closer look."""
    meter_every_ms = min(settings.polls_ms(20), minutes_ms(settings.reserve_minutes) // 3)
    return now - lease.metered_at >= meter_every_ms or bool(verdict(lease, settings, now, listening_since))


def verdict(lease: Lease, settings: Settings, now: int, listening_since: int) -> str | None:
    """Silence counts only since `listening_since`: while the broker was down, no renewal could arrive."""
    if lease.state == ENDING:
        return None
    if lease.usable_at is None and _is_late(lease, settings, now):
        return "failed"
    if now >= lease.deadline:
        return "deadline"
    if now + settings.polls_ms(_POLLS_TO_DELETE) >= funded_until(lease, now):
        return "credit"
    is_silent = now - max(lease.renewed_at or 0, listening_since) > minutes_ms(settings.silence_minutes)
    return "silent" if lease.state == READY and is_silent else None


def _is_late(lease: Lease, settings: Settings, now: int) -> bool:
    return now - lease.requested_at > minutes_ms(settings.boot_minutes)


def low_credit(wallet: Wallet, settings: Settings, lease: Lease) -> str | None:
    ends_at = wallet.runs_out_at(lease)
    if lease.state != READY or ends_at - wallet.now > minutes_ms(settings.warn_minutes):
        return None
    left = f"{units.credit(wallet.balance())}, for about {units.span((ends_at - wallet.now) / 1000)}"
    return f"Your credit is low: {left}. Then the droplet is destroyed. Ask your operator for more."
