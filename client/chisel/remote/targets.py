"""Chooses the machine for a run."""

import os
import re
import shutil
import sys
from dataclasses import dataclass

from chisel import config
from chisel.errors import UsageError
from chisel.model.request import Target
from chisel.remote import launcher

LOCAL = "local"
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
    from chisel.cloud.providers.broker import login
    from chisel.cloud.providers.digitalocean import credentials

    if gpu_type or credentials.main_token(settings.cloud) or login.is_complete(config.load_login()):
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


def default_host(settings: config.Config | None = None) -> str | None:
    return os.environ.get("CHISEL_HOST") or (settings or config.load()).default_host


def host(name: str, settings: config.Config | None = None) -> Target:
    host_settings = (settings or config.load()).hosts.get(name, {})
    destination = host_settings.get("ssh", None if name == LOCAL else name)
    if destination is None and sys.platform == "win32":
        raise UsageError("Windows cannot be a target.", "Run chisel inside WSL, or pass --host NAME.")
    if destination is not None and not re.fullmatch(r"(?!-)[\w.@%:+/\[\]-]+", destination):
        raise UsageError(f"{destination!r} is not a host name.", "Give what you would give to ssh, as in user@lab.")
    target = Target(
        name=name,
        ssh=destination,
        port=host_settings.get("port"),
        identity_file=host_settings.get("identity_file"),
        remote_dir=os.environ.get("CHISEL_REMOTE_DIR") or host_settings.get("remote_dir", Target.remote_dir),
        path=config.as_tuple(host_settings.get("path")),
        tools=host_settings.get("tools", {}),
        python=host_settings.get("python"),
        sudo=host_settings.get("sudo", False),
        launcher=tuple(host_settings.get("launcher", ())),
        slurm=host_settings.get("slurm"),
        spread=host_settings.get("spread", 1),
    )
    launcher.check(target)
    return target


def _has_gpu() -> bool:
    if sys.platform != "linux":
        return False
    return bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))
