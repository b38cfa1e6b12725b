"""Saves what explains a failed set-up, before the droplet and its logs are destroyed."""

import contextlib
import json
import re
from dataclasses import asdict

from chisel import disk
from chisel.cloud.account import Account
from chisel.cloud.ledger import InstanceRecord
from chisel.errors import ChiselError
from chisel.model.progress import Progress
from chisel.remote.link.session import Remote

_PATIENCE_S = 20
_KEPT = 20  # folders
_SECRETS = re.compile(
    r"do[por]_v1_\w+|chisel_(lease_)?[0-9a-f]{20,}|(?<=Bearer )\S+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY.*?(-----END [A-Z ]*KEY-----|\Z)",
    re.S,
)


def save(account: Account, record: InstanceRecord, error: ChiselError) -> None:
    """Adds the folder to the error's hint. No fault here, nor Ctrl-C, may keep the droplet from being destroyed."""
    with contextlib.suppress(Exception, KeyboardInterrupt):
        _save(account, record, error)


def _save(account: Account, record: InstanceRecord, error: ChiselError) -> None:
    files = {"error.txt": f"{error}\n", "droplet.json": json.dumps(asdict(record), indent=1)}
    files["api.log"] = "".join(account.api.answers)
    if record.address:
        try:
            files |= _logs(record)
        except ChiselError as problem:
            files["logs-missing.txt"] = f"{problem.message}\n"
    tokens = [token.value for token in (account.token, account.cleanup_token) if token]
    folder = disk.state_dir() / "failed-boots" / record.name
    disk.make_private_folder(folder)
    for name, text in files.items():
        for token in tokens:
            text = text.replace(token, "[token]")
        (folder / name).write_bytes(_SECRETS.sub("[secret]", text).encode(errors="replace"))
    error.hint += f" Its logs and the API's answers are in {folder}."
    for old in sorted(folder.parent.iterdir(), key=lambda path: -path.stat().st_mtime)[_KEPT:]:
        for path in old.iterdir():
            path.unlink()
        old.rmdir()


def _logs(record: InstanceRecord) -> dict[str, str]:
    with Remote(record.target(share_connection=False), Progress(), patient=False) as remote:
        remote.send("boot_logs")
        logs = remote.expect(remote.receive(_PATIENCE_S)[0], "boot_logs")["logs"]
    return {name: text for name, text in logs.items() if re.fullmatch(r"\w[\w.-]{0,60}", name)}
