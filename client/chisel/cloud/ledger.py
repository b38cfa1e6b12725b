"""The laptop's list of droplets. An entry is written before the create request, and goes once the droplet has.

Each entry has a backup, since it holds the only way to its droplet's results: the host key and the runs' folders.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from chisel import disk
from chisel.model import validate
from chisel.model.target import Target

LENT = "lease_token"
_KEEP_ENDED_S = 90 * 24 * 3600  # to tell `attach` what became of a run
_LARGEST_NUMBER = 1e10  # of a time or a price; a date far beyond it cannot be printed
_IDS = ("id", "action_id")
_WRITE_ERRORS = (OSError, disk.LockStuck)


@dataclass(frozen=True)
class InstanceRecord:
    """Times are epoch seconds by the API's clock."""

    launch: str
    name: str
    size: str
    vendor: str | None
    price_per_hour_usd: float
    api_url: str
    team: str | None
    token_fingerprint: str
    host_key: str
    protection: str  # whose token the watchdog holds: cleanup_token, main_token, off, or from a broker LENT
    deadline: int
    idle_s: float
    asked_at: float  # the last create request
    skew_s: float
    region: str | None = None
    id: int | None = None
    action_id: int | None = None
    created_at: float | None = None
    address: str | None = None
    ready: bool = False
    absence_is_final: bool = False  # until then a 404 may only mean "not yet"
    delete_reason: str | None = None  # why it is to be deleted
    expected_until: float = 0.0  # after this, it may have deleted itself
    off_since: float | None = None
    ended_at: float | None = None
    runs: dict[str, str] = field(default_factory=dict)  # job id to directory, until collected
    provider: str = "digitalocean"  # format 1 has no such key, and marks a broker's droplet only by `protection`

    @property
    def is_lent(self) -> bool:
        return self.protection == LENT

    def now(self) -> float:
        return time.time() + self.skew_s

    def target(self, *, share_connection: bool = True) -> Target:
        known_hosts = _folder("hosts") / self.launch
        line = f"{self.name} {self.host_key}\n".encode()
        if not known_hosts.exists() or known_hosts.read_bytes() != line:
            disk.write_atomically(known_hosts, line)
        with contextlib.suppress(OSError):
            key_path().chmod(0o600)  # ssh refuses a key that others may read, as after a restore from a backup
        return Target(
            name=self.name,
            ssh=f"root@{self.address}",
            identity_file=str(key_path()),
            known_hosts=str(known_hosts),
            share_connection=share_connection,
        )


def key_path() -> Path:
    return disk.state_dir() / "id_ed25519"


def lock_path(name: str) -> Path:
    return _folder("locks") / name


def records() -> list[InstanceRecord]:
    """Returns the live records, oldest first. Unreadable ones are skipped; tags still lead to their droplets."""
    found = (_read_live(path.stem) for path in (disk.state_dir() / "droplets").glob("*.json"))
    return sorted(filter(None, found), key=lambda record: record.asked_at)


def ended() -> list[InstanceRecord]:
    return list(filter(None, map(_read, (disk.state_dir() / "ended").glob("*.json"))))


def find(launch: str) -> InstanceRecord | None:
    """Returns a record, whether it is live or has ended."""
    return _read_live(launch) or _read(_path("ended", launch))


def has_trace_of(launch: str) -> bool:
    """Whether this laptop asked for that droplet, however damaged its entry is."""
    return any(os.path.lexists(path) for path in _files_of(launch))


def add(record: InstanceRecord) -> InstanceRecord:
    with _locked():
        _write_live(record)
    return record


def discard(launch: str) -> None:
    """Removes the record of a request that surely made nothing, or an unreadable one whose droplet is gone."""
    with contextlib.suppress(*_WRITE_ERRORS), _locked():
        _remove(launch)


def update(record: InstanceRecord, **changes: Any) -> InstanceRecord:
    return _change(record, lambda stored: replace(stored, **changes))


def note(record: InstanceRecord, **changes: Any) -> InstanceRecord:
    """An update that may be lost: a full disk here must not keep a droplet from being deleted."""
    with contextlib.suppress(*_WRITE_ERRORS):
        return update(record, **changes)
    return replace(record, **changes)


def note_run(record: InstanceRecord, job_id: str, directory: Path | None) -> InstanceRecord:
    """Records the folder for a job's results. None means that they have been collected."""

    def change(stored: InstanceRecord) -> InstanceRecord:
        others = {job: folder for job, folder in stored.runs.items() if job != job_id}
        return replace(stored, runs={**others, job_id: str(directory)} if directory else others)

    with contextlib.suppress(*_WRITE_ERRORS):
        return _change(record, change)
    return record


def end(record: InstanceRecord, now: float) -> None:
    with contextlib.suppress(*_WRITE_ERRORS), _locked():
        if stored := _read_live(record.launch):
            with contextlib.suppress(OSError):
                _write("ended", replace(stored, ended_at=now))
            _remove(record.launch)
        for path in _folder("ended").iterdir():
            if time.time() - path.stat().st_mtime > _KEEP_ENDED_S:
                path.unlink()


def revive(launch: str) -> InstanceRecord | None:
    """Restores an ended or deleted record, when the API shows its droplet after all or a run still needs it."""
    if live := _read_live(launch):
        return live
    record = _read(_path("backups", launch)) or _read(_path("ended", launch))
    if record is None:
        return None
    record = replace(record, ended_at=None)
    with contextlib.suppress(*_WRITE_ERRORS):
        add(record)
        _path("ended", launch).unlink(missing_ok=True)
    return record


def _change(record: InstanceRecord, change: Callable[[InstanceRecord], InstanceRecord]) -> InstanceRecord:
    with _locked():
        stored = _read_live(record.launch)
        changed = change(stored or record)
        if stored and changed != stored:
            _write_live(changed)
    return changed


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    with disk.wait_for_lock(lock_path("ledger")):
        yield


def _folder(name: str) -> Path:
    disk.make_private_folder(disk.state_dir())
    disk.make_private_folder(disk.state_dir() / name)
    return disk.state_dir() / name


def _path(folder: str, launch: str) -> Path:
    return disk.state_dir() / folder / f"{launch}.json"


def _write(folder: str, record: InstanceRecord) -> None:
    _folder(folder)
    data = asdict(record)
    data["doomed"] = data.pop("delete_reason")  # the key's name in format 1
    disk.write_atomically(_path(folder, record.launch), json.dumps(data, indent=1).encode(), durable=True)


def _write_live(record: InstanceRecord) -> None:
    _write("droplets", record)
    with contextlib.suppress(OSError):
        _write("backups", record)


def _files_of(launch: str) -> list[Path]:
    return [_path("backups", launch), _path("droplets", launch), disk.state_dir() / "hosts" / launch]


def _remove(launch: str) -> None:
    for path in _files_of(launch):
        path.unlink(missing_ok=True)


def _read_live(launch: str) -> InstanceRecord | None:
    """The backup stands in for a damaged entry. One that was deleted comes back only through `revive`."""
    path = _path("droplets", launch)
    return _read(path) or (_read(_path("backups", launch)) if os.path.lexists(path) else None)


def _read(path: Path) -> InstanceRecord | None:
    try:
        data = json.loads(path.read_bytes())
        record = validate.record({**data, "delete_reason": {**data}.get("doomed")}, InstanceRecord)
    except (OSError, ValueError, TypeError, RecursionError):
        return None
    numbers = [value for name, value in vars(record).items() if isinstance(value, int | float) and name not in _IDS]
    return record if record.launch == path.stem and all(abs(value) < _LARGEST_NUMBER for value in numbers) else None
