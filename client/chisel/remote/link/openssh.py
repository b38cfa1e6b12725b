"""The system's ssh, so that the user's own configuration, keys and jump hosts just work."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from chisel import config, disk
from chisel.errors import TargetError
from chisel.model.target import Target
from chisel.remote.link import preconnect, sockets, ssh_errors
from chisel.remote.link.bootstrap import Hello
from chisel.remote.link.pipe import Child, ProcessPipe

_SETTINGS_LIMIT_S = 300
_PLAIN_SESSION = ("RemoteCommand=none", "ClearAllForwardings=yes", "ForwardX11=no", "PermitLocalCommand=no")
_NO_MASTER = ["ControlMaster=no", "ControlPath=none"]
# A rented machine has one pinned host key and gets one identity, whatever the user's configuration says.
_PINNED = (
    "StrictHostKeyChecking=yes",
    f"GlobalKnownHostsFile={os.devnull}",
    "HostKeyAlgorithms=ssh-ed25519",
    "UpdateHostKeys=no",
    "CheckHostIP=no",
    "VerifyHostKeyDNS=no",
    "NoHostAuthenticationForLocalhost=no",
    "PubkeyAuthentication=yes",
    "PreferredAuthentications=publickey",
    "IdentityAgent=none",
    "ForwardAgent=no",
    "BatchMode=yes",
)


def open_pipe(target: Target, hello: Hello, interactive: bool) -> ProcessPipe:
    assert target.ssh
    explain = functools.partial(ssh_errors.explain, target.ssh)
    ssh = ["ssh", *_destination_flags(target)]
    show = [*ssh, "-G", "--", target.ssh]
    shown = preconnect.take(show) or Child(show)
    with shown.stderr:
        try:
            text = shown.process.communicate(timeout=_SETTINGS_LIMIT_S)[0].decode(errors="replace")
        except subprocess.TimeoutExpired as error:
            shown.kill()
            hint = f"Check the `Match exec` commands in it, until `ssh -G {target.ssh}` ends."
            raise TargetError(f"ssh does not finish reading its configuration for {target.ssh}.", hint) from error
        if shown.process.returncode:
            raise explain(shown.process.returncode, shown.complaint())
    settings = {key: value for key, _, value in (line.partition(" ") for line in text.splitlines())}
    options = [*_PLAIN_SESSION, *_host_key_options(settings), *_patience_options(settings)]
    options += _master_options(text, pinned=bool(target.known_hosts)) if target.share_connection else _NO_MASTER
    if not interactive:
        options.append("BatchMode=yes")
    rest = ["-T", *_as_flags(options), "--", target.ssh]
    # With no way to the host but the master, ssh fails where it would otherwise log in again.
    again = None if "ControlPath=none" in options else [*ssh, *_as_flags(["ProxyCommand=false"]), *rest]
    command = hello.remote_command()
    child = preconnect.take([*again, command]) if again else None
    preconnect.settle([[*again, command], show] if again and hello.workspace else [])
    if child is None or child.process.poll() is not None:  # the shared connection may be down
        child = Child([*ssh, *rest, command])
    return ProcessPipe(child, explain, again)


def shell_command(target: Target, command: str | None, terminal: bool) -> list[str]:
    """For a person's own session, on a connection of its own."""
    assert target.ssh
    flags = _as_flags(["RemoteCommand=none", "ConnectTimeout=20", "ServerAliveInterval=30", *_NO_MASTER])
    return [
        "ssh",
        *_destination_flags(target),
        *flags,
        *(["-t"] if terminal else []),
        "--",
        target.ssh,
        *filter(None, [command]),
    ]


def _as_flags(options: Iterable[str]) -> list[str]:
    return [word for option in options for word in ("-o", option)]


def _destination_flags(target: Target) -> list[str]:
    flags = ["-F", os.path.expanduser(path)] if (path := os.environ.get("CHISEL_SSH_CONFIG")) else []
    if target.port:
        flags += ["-p", str(target.port)]
    if target.known_hosts and target.identity_file:
        files = (
            f"UserKnownHostsFile={_quote(Path(target.known_hosts))}",
            f"IdentityFile={_quote(Path(target.identity_file))}",
        )
        flags += _as_flags([*_PINNED, *files, "IdentitiesOnly=yes", f"HostKeyAlias={target.name}"])
    elif target.identity_file:
        flags += ["-i", os.path.expanduser(target.identity_file), "-o", "IdentitiesOnly=yes"]
    return flags


def _host_key_options(settings: dict[str, str]) -> list[str]:
    """Where the user turned checking off, trust the first key seen and refuse any other."""
    options = ["NoHostAuthenticationForLocalhost=no"]
    if settings.get("stricthostkeychecking") in ("false", "no", "off"):
        options.append("StrictHostKeyChecking=accept-new")
    if settings.get("userknownhostsfile", "none").lower() in ("/dev/null", "nul", "none"):
        options.append(f"UserKnownHostsFile={_quote(own_known_hosts())}")
    return options


def own_known_hosts() -> Path:
    path = config.config_path().with_name("known_hosts")
    disk.make_private_folder(path.parent)
    return path


def _patience_options(settings: dict[str, str]) -> list[str]:
    options = ["ConnectTimeout=20"] if settings.get("connecttimeout", "none") == "none" else []
    if settings.get("serveraliveinterval", "0") == "0":
        options += ["ServerAliveInterval=10", "ServerAliveCountMax=3"]
    return options


def _master_options(settings_text: str, *, pinned: bool) -> list[str]:
    """Share one connection between runs. A changed configuration gets a new one."""
    if sys.platform == "win32":  # its OpenSSH has no control master
        return _NO_MASTER
    own = next((line[12:] for line in settings_text.splitlines() if line.startswith("controlpath ")), "none")
    if os.path.exists(own) and not pinned:
        return []  # the user's own master is up, and may have spared them a second factor
    socket = sockets.private_path(disk.key_of(settings_text))
    if socket is None:
        return _NO_MASTER
    persist = os.environ.get("CHISEL_SSH_PERSIST", "600")
    return ["ControlMaster=auto", f"ControlPath={_quote(Path(socket))}", f"ControlPersist={persist}"]


def _quote(path: Path) -> str:
    return '"' + path.as_posix().replace("%", "%%") + '"'
