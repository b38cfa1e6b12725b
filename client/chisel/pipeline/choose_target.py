"""Chooses where a run goes: to one of the user's hosts, or to a rented GPU."""

import os
import re
import shutil
import sys
from dataclasses import dataclass

from chisel import config
from chisel.errors import UsageError
from chisel.model.target import Target
from chisel.remote.targets import LOCAL, default_host, host

DROPLET_NAME = re.compile(r"chisel-[a-z0-9]+-[0-9a-f]{12}")


class NoTarget(UsageError):
    """Nothing names a machine. At a terminal, the command line asks for one."""


@dataclass(frozen=True)
class Cloud:
    """A droplet, which is rented only once everything else is checked."""

    gpu_type: str | None = None  # None: whichever suits the program
    name: str | None = None


def choose(name: str | None, gpu_type: str | None = None) -> Target | Cloud:
    if name and gpu_type:
        raise UsageError("A run takes --host or --gpu-type, not both.", "Leave one of them out.")
    settings = config.load()
    if not (name or gpu_type):
        name, gpu_type = default_host(settings), settings.default_gpu_type
    if name:
        return Cloud(name=name) if DROPLET_NAME.fullmatch(name) and name not in settings.hosts else host(name, settings)
    from chisel.cloud import account

    if gpu_type or any(kind.is_set_up() for kind in account.kinds()):
        return Cloud(gpu_type)
    if _has_gpu():
        return host(LOCAL, settings)
    raise NoTarget(
        "No GPU machine is chosen, and this one has no GPU.",
        "To rent one by the second, run `chisel configure` with a DigitalOcean token, or `chisel login` with a "
        "broker's. For one of your own, pass --host NAME (anything that `ssh NAME` reaches, or `local`), "
        "put `host: NAME` in chisel.yaml, "
        f'or put `host = "NAME"` under [defaults] in {config.config_path()}. `chisel demo` needs no GPU.',
    )


def _has_gpu() -> bool:
    if sys.platform != "linux":
        return False
    return bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))
