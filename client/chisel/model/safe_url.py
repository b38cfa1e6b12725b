"""Checks an address before a token or a key is sent to it."""

import re
from urllib.parse import urlsplit

from chisel.errors import UsageError


def safe_url(url: str, what: str, hint: str) -> str:
    """Returns the URL without a trailing slash. It must be plain, and use https unless it names this machine."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        is_plain = re.fullmatch(r"[\w.:/~\[\]-]+", url, re.ASCII) and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        is_plain = False
    if not (is_plain and parts.hostname and parts.scheme in ("http", "https")):
        raise UsageError(f"{what} is not a plain URL.", hint)
    if parts.scheme == "http" and not is_loopback(url):
        raise UsageError(f"{url} would send your token unencrypted.", hint)
    return url.rstrip("/")


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}|::1", urlsplit(url).hostname or ""))
