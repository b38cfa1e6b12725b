"""Turns what ssh said into an error that names the next step."""

import re

from chisel.errors import LinkDropped, TargetError, Unreachable
from chisel.remote.link.bootstrap import NO_PYTHON

_SSH_FAILED = 255


class TooManySessions(Unreachable):
    """The server hung up before it spoke, as sshd does to some when more than ten log in at once."""


class LoginRefused(TargetError):
    pass


class CannotLogIn(TargetError):
    """The fault is on this laptop, so waiting cannot cure it."""


# In order: pattern, kind of error, cause, next step.
_TABLE = (
    (
        r'(?s)(UNPROTECTED PRIVATE KEY FILE|Load key "[^"]*": (bad permissions|invalid format|error in libcrypto))'
        r".*Permission denied",
        CannotLogIn,
        "ssh will not use the key file for {host}",
        "Let only yourself read it: `chmod 600 FILE`, "
        "or on Windows `icacls FILE /inheritance:r /grant:r %USERNAME%:F`.",
    ),
    (
        r"REVOKED HOST KEY|was revoked",
        TargetError,
        "The host key of {host} is revoked",
        "Do not connect. Ask the machine's owner for its new key.",
    ),
    (
        r"IDENTIFICATION HAS CHANGED|[Hh]ost key for .* has changed",
        TargetError,
        "The host key of {host} has changed",
        "If the machine was reinstalled, remove the old key with `ssh-keygen -R` and run `ssh {host}` once. "
        "If not, someone may be intercepting the connection.",
    ),
    (
        r"Host key verification failed|host key is known",
        TargetError,
        "The host key of {host} is not known yet",
        "Run `ssh {host}` once and check the fingerprint, or add the key to known_hosts.",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        LoginRefused,
        "{host} refused the login",
        "Check the user name, and load the right key with `ssh-add`. When `ssh {host}` works, chisel does.",
    ),
    (
        r"Bad configuration option|bad configuration|Bad owner or permissions|Can't open user config|Bad port",
        CannotLogIn,
        "The SSH configuration for {host} is faulty",
        "Correct it until `ssh {host}` works.",
    ),
    (
        r"Could not resolve hostname",
        Unreachable,
        "The host name {host} is unknown",
        "Check the spelling, your network or VPN, and ~/.ssh/config.",
    ),
    (
        r"Connection refused|timed out|No route to host|Network is unreachable",
        Unreachable,
        "Cannot reach {host}",
        "Check that the machine is up and that `ssh {host}` works.",
    ),
    (
        r"kex_exchange_ident|protocol banner|MaxStartups",
        TooManySessions,
        "Cannot reach {host}",
        "Check that the machine is up and that `ssh {host}` works.",
    ),
)


def explain(host: str, exit_code: int | None, stderr: str) -> TargetError:
    lines = [line.strip() for line in stderr.splitlines() if line.strip(" @\r")]
    said = f" ({lines[-1].rstrip('.')})." if lines else "."
    if exit_code == NO_PYTHON:
        return TargetError(f"{host} has no Python 3.8 or later.", "Install python3 there; chisel needs nothing else.")
    if exit_code == _SSH_FAILED:
        for pattern, kind, cause, hint in _TABLE:
            if re.search(pattern, stderr):
                return kind(cause.format(host=host) + said, hint.format(host=host))
    elif exit_code is not None and 0 < exit_code < 128:
        hint = f"Check that `ssh {host} true` works and that the login shell's start-up files read no input."
        if "chisel_agent" in stderr:
            hint = "Its files there may be damaged. Remove `agents` from chisel's folder there, and run this again."
        return TargetError(f"chisel's agent on {host} ended with exit code {exit_code}{said}", hint)
    return LinkDropped(f"The connection to {host} dropped{said}", f"Check that `ssh {host}` works, then try again.")
