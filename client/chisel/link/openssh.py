"""The system's ssh, so that the user's own configuration, keys and jump hosts just work."""

import functools
import os
import stat
import subprocess
import sys
from pathlib import Path

from chisel import config, disk
from chisel.link import complaints
from chisel.link.pipe import ProcessPipe
from chisel.records import Lease

# macOS allows 104 bytes, and ssh adds 17 to the name while it creates the socket.
MAX_SOCKET_BYTES = 104 - 18
_PLAIN_SESSION = ("RemoteCommand=none", "ClearAllForwardings=yes", "ForwardX11=no", "PermitLocalCommand=no")


def open_pipe(lease: Lease, command: str, interactive: bool) -> ProcessPipe:
    assert lease.ssh
    explain = functools.partial(complaints.explain, lease.ssh)
    ssh = ["ssh", *_destination_flags(lease)]
    shown = subprocess.run([*ssh, "-G", "--", lease.ssh], stdin=subprocess.DEVNULL, capture_output=True)
    if shown.returncode:
        raise explain(shown.returncode, shown.stderr.decode(errors="replace"))
    text = shown.stdout.decode(errors="replace")
    settings = {key: value for key, _, value in (line.partition(" ") for line in text.splitlines())}
    options = [*_PLAIN_SESSION, *_host_key_options(settings), *_patience_options(settings), *_master_options(text)]
    if not interactive:
        options.append("BatchMode=yes")
    flags = [word for option in options for word in ("-o", option)]
    return ProcessPipe([*ssh, "-T", *flags, "--", lease.ssh, command], explain)


def _destination_flags(lease: Lease) -> list[str]:
    flags = ["-F", os.path.expanduser(path)] if (path := os.environ.get("CHISEL_SSH_CONFIG")) else []
    if lease.port:
        flags += ["-p", str(lease.port)]
    if lease.identity_file:
        flags += ["-i", os.path.expanduser(lease.identity_file), "-o", "IdentitiesOnly=yes"]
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
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def _patience_options(settings: dict[str, str]) -> list[str]:
    options = ["ConnectTimeout=20"] if settings.get("connecttimeout", "none") == "none" else []
    if settings.get("serveraliveinterval", "0") == "0":
        options += ["ServerAliveInterval=10", "ServerAliveCountMax=3"]
    return options


def _master_options(settings_text: str) -> list[str]:
    """Share one connection between runs. A changed configuration gets a new one."""
    if sys.platform == "win32":  # its OpenSSH has no control master
        return ["ControlMaster=no", "ControlPath=none"]
    own = next((line[12:] for line in settings_text.splitlines() if line.startswith("controlpath ")), "none")
    if os.path.exists(own):
        return []  # the user's own master is up, and may have spared them a second factor
    socket = socket_path(disk.key_of(settings_text))
    if socket is None:
        return ["ControlMaster=no", "ControlPath=none"]
    persist = os.environ.get("CHISEL_SSH_PERSIST", "600")
    return ["ControlMaster=auto", f"ControlPath={_quote(socket)}", f"ControlPersist={persist}"]


def socket_path(name: str) -> Path | None:
    """A short path in a folder that only this user can enter."""
    if sys.platform == "win32":
        return None
    for base in (os.environ.get("XDG_RUNTIME_DIR"), "/tmp"):
        path = Path(base or "", f"chisel-{os.getuid()}", name)
        if base and len(os.fsencode(path)) <= MAX_SOCKET_BYTES:
            try:
                path.parent.mkdir(mode=0o700, exist_ok=True)
                info = path.parent.lstat()
            except OSError:
                continue
            if stat.S_ISDIR(info.st_mode) and info.st_uid == os.getuid() and not info.st_mode & 0o077:
                return path
    return None


def _quote(path: Path) -> str:
    return '"' + path.as_posix().replace("%", "%%") + '"'
