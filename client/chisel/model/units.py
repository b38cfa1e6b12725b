"""Quantities in words, for findings and for every kind of report."""

import time
from collections.abc import Sequence

from chisel.model.codec import MICROS

MISSING = "n/a"


def duration(nanoseconds: float | None) -> str:
    return MISSING if nanoseconds is None else _scaled(nanoseconds, ("ns", "us", "ms", "s"))


def size(size_bytes: float | None) -> str:
    return MISSING if size_bytes is None else _scaled(size_bytes, ("B", "kB", "MB", "GB", "TB"))


def amount(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def mean_count(count: float) -> str:
    """Formats a mean, such as the launches in a step. A fraction shows only where it matters."""
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"


def percent(share: float) -> str:
    """Formats a share from 0 to 1 in whole percent."""
    return f"{100 * share:.0f}%"


def pct(value: float | None) -> str:
    """Formats a value that is already in percent, such as a field whose name ends in `_pct`."""
    return MISSING if value is None else f"{value:.1f}%"


def ratio(value: float | None) -> str:
    if value is None:
        return MISSING
    if 0.9 < value < 1.1:
        return f"{value:.3f}x"
    return f"{value:,.3g}x" if value < 100 else f"{value:,.0f}x"


def quantity(value: float | Sequence[int], unit: str) -> str:
    """Formats a counter's value, or the dimensions of a grid or a block."""
    if isinstance(value, Sequence):
        return "x".join(map(str, value)).removesuffix("x1").removesuffix("x1")
    if unit == "%":
        return pct(value)
    if unit in ("B", "ns"):
        return size(round(value)) if unit == "B" else duration(round(value))
    return f"{value:,.0f}" if abs(value) >= 100 or value == round(value) else f"{value:.2f}"


def some_of(names: Sequence[str], most: int = 3, count: int | None = None) -> str:
    """Lists the first few names, and says how many more there are of `count`."""
    rest = (len(names) if count is None else count) - len(names[:most])
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def money(usd: float | None) -> str:
    return MISSING if usd is None else "under $0.01" if usd < 0.005 else f"${usd:,.2f}"


def credit(micros: int) -> str:
    """Rounded down to the cent: nobody is shown credit that they do not have."""
    dollars, cents = divmod(micros * 100 // MICROS, 100)
    return f"${dollars:,}.{cents:02}"


def span(seconds: float | None) -> str:
    """Formats a duration in hours, minutes and seconds."""
    if seconds is None:
        return MISSING
    minutes, whole = divmod(round(max(0.0, seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "min"), (whole if hours == 0 and minutes < 10 else 0, "s")]
    return " ".join(f"{count} {unit}" for count, unit in parts if count) or "0 s"


def moment(epoch_s: float) -> str:
    """In local time, with the day unless that is today."""
    then = time.localtime(epoch_s)
    return time.strftime("%H:%M" if then[:3] == time.localtime()[:3] else "%H:%M on %Y-%m-%d", then)


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    decimals = 0 if power == 0 or value >= 99.95 else 1 if value >= 9.995 else 2
    return f"{value:.{decimals}f} {units[power]}"
