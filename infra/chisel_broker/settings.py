"""The operator's settings. Each is a variable: CHISEL_BROKER_, and the field's name in capitals."""

import difflib
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from chisel import config
from chisel.errors import UsageError
from chisel.model.safe_url import safe_url

_PREFIX = "CHISEL_BROKER_"


@dataclass(frozen=True)
class Settings:
    db: str = field(default="", repr=False)
    url: str | None = None  # where droplets reach the broker
    gpus: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    image: str | None = None
    idle_minutes: float = config.CloudSettings.idle_minutes
    collect_minutes: float = config.CloudSettings.collect_minutes
    lifetime_hours: float = config.CloudSettings.lifetime_hours
    longest_hours: float = 24.0
    boot_minutes: float = config.CloudSettings.boot_minutes
    reserve_minutes: float = 5.0
    warn_minutes: float = 20.0
    silence_minutes: float = 5.0
    poll_seconds: float = config.CloudSettings.poll_seconds
    max_droplets: int = 2
    requests_per_minute: int = 300
    failed_boots_per_hour: int = 12
    max_body_bytes: int = 16 << 10

    def polls_ms(self, count: float) -> int:
        return round(count * self.poll_seconds * 1000)

    @property
    def settle_ms(self) -> int:
        """How long a new droplet or key may take to show in the cloud's API."""
        return self.polls_ms(40)


def minutes_ms(minutes: float) -> int:
    return round(minutes * 60_000)


def load() -> Settings:
    kinds = {_PREFIX + entry.name.upper(): entry for entry in fields(Settings)}
    # Only near misses: Kubernetes sets CHISEL_BROKER_PORT and others for a service of that name.
    for name in os.environ.keys() - kinds.keys():
        known = [key.removeprefix(_PREFIX) for key in kinds]
        if name.startswith(_PREFIX) and (close := difflib.get_close_matches(name[len(_PREFIX) :], known, 1, 0.75)):
            raise UsageError(f"{name} is not a setting.", f"Did you mean {_PREFIX}{close[0]}?")
    given = {name: text for name in kinds if (text := os.environ.get(name, "").strip())}
    values = {kinds[name].name: _parse(name, text, kinds[name].type) for name, text in given.items()}
    return Settings(**{"db": _default_database(), **values})


def _parse(name: str, text: str, kind: object) -> Any:
    if name == _PREFIX + "URL":
        hint = "Give the address at which droplets reach the broker, such as https://gpus.example.org."
        return safe_url(text, name, hint)
    if kind == tuple[str, ...]:
        return tuple(text.replace(",", " ").split())
    if kind is int:
        if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) > 0):
            raise UsageError(f"{name} is {text!r}.", "Give a whole number above 0.")
        return int(text)
    if kind is float:
        try:
            value = float(text)
        except ValueError:
            raise UsageError(f"{name} is {text!r}.", "Give a number, such as 15 or 0.5.") from None
        config.check_duration(value, name.rpartition("_")[2].lower(), name)
        return value
    return text


def _default_database() -> str:
    """Not in the working directory: a broker that starts elsewhere would forget its droplets."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state").absolute()
    return f"sqlite:///{state / 'chisel-broker' / 'broker.db'}"
