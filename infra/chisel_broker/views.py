"""What a user, and what a droplet, may see of the broker's rows."""

from typing import Literal

from chisel.cloud import gpu_types
from chisel_broker import leases, payloads
from chisel_broker.settings import Settings, minutes_ms
from chisel_broker.tables import ENDED, Lease
from chisel_broker.wallet import Wallet

_STATES: dict[str, Literal["ready", "ending", "ended"]] = {"ready": "ready", "ending": "ending", "ended": "ended"}


def me(wallet: Wallet, settings: Settings, broker_id: str) -> payloads.Me:
    warnings = [leases.low_credit(wallet, settings, lease) for lease in wallet.leases]
    return payloads.Me(
        id=f"{broker_id}-{wallet.user.id}",
        email=wallet.user.email,
        balance_micro_usd=wallet.balance(),
        reserved_micro_usd=min(wallet.user.reserved, wallet.balance()),
        max_droplets=settings.max_droplets,
        idle_s=settings.idle_minutes * 60,
        lifetime_s=min(settings.lifetime_hours, settings.longest_hours) * 3600,
        boot_s=settings.boot_minutes * 60,
        warnings=list(filter(None, warnings))[:1],
    )


def lease(wallet: Wallet, row: Lease) -> payloads.LeaseView:
    is_handed_over = row.usable_at is not None and row.state != ENDED
    return payloads.LeaseView(
        id=row.id,
        launch=row.launch,
        laptop=row.laptop,
        name=gpu_types.instance_name(row.size, row.launch),
        state=_STATES.get(row.state, "booting"),
        reason=row.reason,
        detail=row.detail,
        size=row.size,
        region=row.region,
        address=row.address if is_handed_over else None,
        host_key=row.host_key if is_handed_over else None,
        price_per_hour_micro_usd=row.price_per_hour,
        cost_micro_usd=row.charged
        if row.state == ENDED
        else min(wallet.price_of(row), row.charged + row.reserved + wallet.free),
        idle_s=row.idle_ms / 1000,
        created_at=(row.created_at or row.requested_at) / 1000,
        deadline=row.deadline // 1000,
    )


def renewal(wallet: Wallet, settings: Settings, row: Lease) -> payloads.Renewal:
    ends_at = wallet.runs_out_at(row)
    every_ms = min(settings.polls_ms(5), minutes_ms(settings.silence_minutes) // 4)
    return payloads.Renewal(
        state=_STATES.get(row.state, "booting"),
        authorized_key=row.public_key if row.usable_at else None,
        now=wallet.now / 1000,
        deadline=row.deadline // 1000,
        renew_in_s=(every_ms if row.usable_at else settings.polls_ms(1)) / 1000,
        credit=payloads.Credit(
            ends_at=ends_at / 1000,
            jobs_stop_at=(ends_at - leases.margin_ms(settings)) / 1000,
            warning=leases.low_credit(wallet, settings, row),
        ),
    )
