"""Quantities in words, for findings and for every kind of report."""

MISSING = "n/a"


def duration(nanoseconds: float | None) -> str:
    return MISSING if nanoseconds is None else _scaled(nanoseconds, ("ns", "us", "ms", "s"))


def size(size_bytes: float | None) -> str:
    return MISSING if size_bytes is None else _scaled(size_bytes, ("B", "kB", "MB", "GB", "TB"))


def amount(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def percent(share: float) -> str:
    """Of a share from 0 to 1, in whole percent."""
    return f"{100 * share:.0f}%"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    decimals = 0 if power == 0 or value >= 99.95 else 1 if value >= 9.995 else 2
    return f"{value:.{decimals}f} {units[power]}"
