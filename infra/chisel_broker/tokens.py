"""Tokens hold 256 random bits, so a plain hash is enough to store: there is nothing to guess."""

import hashlib
import re
import secrets

_ANY = re.compile(r"(chisel_|do[opr]_v1_)\w{20,}")


def for_user() -> str:
    return f"chisel_{secrets.token_hex(32)}"


def for_lease() -> str:
    return f"chisel_lease_{secrets.token_hex(32)}"


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def scrubbed(text: str) -> str:
    return _ANY.sub("[token]", text)
