"""Amounts are whole millionths of a dollar, and times whole milliseconds, so that sums are exact."""

import re
from decimal import Decimal

from chisel.cloud.gpu_types import MINIMUM_BILL_USD, MINIMUM_BILLED_S
from chisel.errors import UsageError
from chisel.model.codec import MICROS

HOUR_MS = 3_600_000


def from_text(text: str) -> int:
    if not re.fullmatch(r"-?\$?(\d{1,9}(\.\d{0,6})?|\.\d{1,6})", text.strip(), re.ASCII):
        raise UsageError(f"{text!r} is not an amount of dollars.", "Give one such as 10 or 2.50, without commas.")
    return int(Decimal(text.replace("$", "")) * MICROS)


def from_price(usd: float) -> int:
    return max(1, round(usd * MICROS))


def exact(micros: int) -> str:
    """In dollars, with every digit."""
    return f"{Decimal(micros).scaleb(-6):.6f}"


def cost(price_per_hour: int, elapsed_ms: int) -> int:
    """As the cloud bills a droplet that has existed for so long."""
    billed_ms = max(MINIMUM_BILLED_S * 1000, elapsed_ms)
    return max(round(MINIMUM_BILL_USD * MICROS), -(-price_per_hour * billed_ms // HOUR_MS))


def buys_ms(price_per_hour: int, amount: int) -> int:
    return amount * HOUR_MS // price_per_hour
