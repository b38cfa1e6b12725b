"""Starts the scheduler, `chisel cleanup --watch`, apart from the command that needs it."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from chisel import disk
from chisel.cloud import account as accounts
from chisel.cloud import ledger
from chisel.cloud.account import Account
from chisel.cloud.token import fingerprint
from chisel.errors import ChiselError

_PATH_VARIABLES = ("CHISEL_CONFIG", "CHISEL_SSH_CONFIG", "CHISEL_CACHE_DIR", "CHISEL_STATE_DIR")
_MOST_LOG_BYTES = 1 << 20
STARTED_BY_CHISEL = "CHISEL_SCHEDULER"  # its value is the account's provider


def lock_path(account: Account) -> Path:
    """One scheduler for each token, since one that is in the environment cannot reach another's."""
    return ledger.lock_path(f"scheduler-{disk.key_of(account.url, fingerprint(account.token))}")


def log_path() -> Path:
    return disk.state_dir() / "scheduler.log"


def is_running(account: Account) -> bool:
    with disk.try_lock(lock_path(account)) as free:
        return not free


def ensure(account: Account) -> bool:
    """Whether one is running, or on its way. There is no need without droplets."""
    if not account.has_token or not any(record.api_url == account.url for record in ledger.records()):
        return False
    try:
        if not is_running(account):
            _start(account)
    except OSError:
        return False
    return True


def resume() -> None:
    """After a restart of the laptop, any command brings the scheduler back."""
    for kind in accounts.kinds():
        with contextlib.suppress(ChiselError):
            if account := kind.for_deleting():
                ensure(account)


def account_to_watch() -> Account | None:
    """None in a scheduler that was started by hand."""
    started_for = os.environ.get(STARTED_BY_CHISEL)
    return accounts.for_deleting(started_for) if started_for else None


def _start(account: Account) -> None:
    paths = {
        name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in _PATH_VARIABLES if os.environ.get(name)
    }
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    is_long = log_path().exists() and log_path().stat().st_size > _MOST_LOG_BYTES
    with log_path().open("wb" if is_long else "ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "chisel", "cleanup", "--watch"],
            cwd=disk.state_dir(),
            env={**os.environ, **paths, STARTED_BY_CHISEL: account.provider},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            creationflags=flags,
        )
    process.returncode = 0  # it is meant to outlive us; this keeps Python from warning of that
