"""A host's settings, from config.toml and the environment."""

import os
import re
import sys

from chisel import config
from chisel.errors import UsageError
from chisel.model.target import Target
from chisel.remote import launcher

LOCAL = "local"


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
