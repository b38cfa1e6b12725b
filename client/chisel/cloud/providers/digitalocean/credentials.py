"""Where tokens and the API's address come from."""

import os
import re
import sys
from pathlib import Path

from chisel import config
from chisel.cloud.token import Token, first_token
from chisel.config import CloudSettings
from chisel.errors import UsageError
from chisel.model.safe_url import safe_url

DEFAULT_URL = "https://api.digitalocean.com"
# Other tools set these, perhaps for another team, so a token that was given to chisel comes first.
SHARED_VARIABLES = ("DIGITALOCEAN_ACCESS_TOKEN", "DIGITALOCEAN_TOKEN")


def checked(token: Token) -> Token:
    if token.value.startswith("chisel_"):
        raise UsageError(f"The token from {token.source} is a broker's.", "Give that one to `chisel login`.")
    if not re.fullmatch(r"[\w.~+/=-]+", token.value, re.ASCII):
        hint = "Copy just the token, which starts with dop_v1_, from DigitalOcean's control panel."
        raise UsageError(f"The token from {token.source} is empty, or holds spaces or odd characters.", hint)
    return token


def main_token(settings: CloudSettings) -> Token | None:
    shared = ((os.environ.get(name), name) for name in SHARED_VARIABLES)
    return first_token((os.environ.get("CHISEL_DO_TOKEN"), "CHISEL_DO_TOKEN"), (settings.token, _in_config()), *shared)


def cleanup_token(settings: CloudSettings) -> Token | None:
    variable = "CHISEL_DO_CLEANUP_TOKEN"
    return first_token(
        (os.environ.get(variable), variable), (settings.cleanup_token, f"cleanup_token in {_in_config()}")
    )


def _in_config() -> str:
    return str(config.config_path())


def doctl_token() -> Token | None:
    """Returns the token of doctl's current context, or None if doctl's file cannot be read."""
    import yaml

    folder = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    if sys.platform == "darwin":
        folder = Path.home() / "Library" / "Application Support"
    elif sys.platform == "win32":
        folder = os.environ.get("APPDATA", "")
    try:
        data = yaml.load(config.read_text(Path(folder, "doctl", "config.yaml")), yaml.BaseLoader)
        context = os.environ.get("DIGITALOCEAN_CONTEXT") or data.get("context") or "default"
        value = data["access-token"] if context == "default" else data["auth-contexts"][context]
        return first_token((value, f"doctl (context {context})"))
    except (UsageError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        return None


def api_url(settings: CloudSettings) -> str:
    url = os.environ.get("DIGITALOCEAN_API_URL") or settings.api_url or DEFAULT_URL
    hint = f"Set DIGITALOCEAN_API_URL, or api_url in the config, to an address such as {DEFAULT_URL}."
    return safe_url(url, "The address of DigitalOcean's API", hint).removesuffix("/v2")
