"""Where a managed login's token and address come from. There is no default address."""

import os
import re

from chisel import config
from chisel.cloud.token import Token, first_token
from chisel.config import LoginSettings
from chisel.errors import UsageError
from chisel.model.safe_url import safe_url

ASK_FOR_URL = "Your broker's operator has it. Pass it to `chisel login --url`, or set CHISEL_API_URL."


class Revoked(UsageError):
    """The operator has ended this login, and its droplets with it."""


def token(settings: LoginSettings) -> Token | None:
    return first_token((os.environ.get("CHISEL_TOKEN"), "CHISEL_TOKEN"), (settings.token, str(config.config_path())))


def named_url(settings: LoginSettings) -> str | None:
    return os.environ.get("CHISEL_API_URL", "").strip() or settings.api_url or None


def is_complete(settings: LoginSettings) -> bool:
    """A token alone may be left from chisel-cli, whose service is not ours."""
    return bool(token(settings) and named_url(settings))


def is_anothers(found: Token, url: str, settings: LoginSettings) -> bool:
    """Whether that is the saved token, and was saved for another address."""
    return found.source != "CHISEL_TOKEN" and (settings.api_url or url).rstrip("/") != url.rstrip("/")


def checked_url(url: str) -> str:
    hint = "Give one such as https://gpus.example.org to `chisel login --url`, or in CHISEL_API_URL."
    return safe_url(url, "The broker's address", hint)


def checked_token(found: Token) -> Token:
    """Checks a token's form before it is sent anywhere, since it may be the key to another service."""
    if re.fullmatch(r"chisel_[\w-]+", found.value, re.ASCII):
        return found
    if re.match(r"do[opr]_v1_", found.value):
        raise UsageError(f"The token from {found.source} is DigitalOcean's.", "Give that one to `chisel configure`.")
    hint = "Copy just the token that your operator gave you. It starts with chisel_."
    raise UsageError(f"The token from {found.source} is not a broker's.", hint)
