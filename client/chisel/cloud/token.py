"""An API token, and where it came from."""

import hashlib
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    source: str  # completes "the token from ..."


def fingerprint(token: Token) -> str:
    """Identifies a token without revealing it. The watchdog computes the same value."""
    return hashlib.sha256(token.value.encode()).hexdigest()[:12]


def first_token(*candidates: tuple[str | None, str]) -> Token | None:
    return next((Token(value.strip(), source) for value, source in candidates if value and value.strip()), None)
