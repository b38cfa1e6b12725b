"""Chooses the machine for a run."""

import os
import re
import shutil
import sys

from chisel import config
from chisel.errors import UsageError
from chisel.records import Lease

LOCAL = "local"


class NoTarget(UsageError):
    """Nothing names a machine. At a terminal, the command line asks for one."""


def choose(host: str | None) -> Lease:
    settings = config.load()
    name = host or os.environ.get("CHISEL_HOST") or settings.default_host or (LOCAL if _has_gpu() else None)
    if name is None:
        raise NoTarget(
            "No GPU machine is chosen, and this one has no GPU.",
            "Pass --host NAME (anything that `ssh NAME` reaches, or `local`), put `host: NAME` in chisel.yaml, "
            f'or put `host = "NAME"` under [defaults] in {config.config_path()}. `chisel demo` needs no GPU.',
        )
    host_settings = settings.hosts.get(name, {})
    destination = host_settings.get("ssh", None if name == LOCAL else name)
    if destination is None and sys.platform == "win32":
        raise UsageError("Windows cannot be a target.", "Run chisel inside WSL, or pass --host NAME.")
    if destination is not None and not re.fullmatch(r"(?!-)[\w.@%:+/\[\]-]+", destination):
        raise UsageError(f"{destination!r} is not a host name.", "Give what you would give to ssh, as in user@lab.")
    return Lease(
        name=name,
        ssh=destination,
        port=host_settings.get("port"),
        identity_file=host_settings.get("identity_file"),
        remote_dir=os.environ.get("CHISEL_REMOTE_DIR") or host_settings.get("remote_dir", Lease.remote_dir),
        path=config.as_tuple(host_settings.get("path")),
        tools=host_settings.get("tools", {}),
        python=host_settings.get("python"),
        sudo=host_settings.get("sudo", False),
    )


def _has_gpu() -> bool:
    if sys.platform != "linux":
        return False
    return bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))
