"""Logs in with paramiko: checks the host key as OpenSSH would, then tries the user's keys."""

import base64
import contextlib
import getpass
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko

from chisel import disk
from chisel.remote.link import openssh, ssh_config

_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_KEY_CLASSES = (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey)


class Refused(Exception):
    """Worded as OpenSSH words it, so that one table explains both."""


def log_in(transport: paramiko.Transport, settings: dict[str, Any], interactive: bool) -> None:
    name = settings.get("hostkeyalias") or (
        settings["hostname"] if settings["port"] == 22 else f"[{settings['hostname']}]:{settings['port']}"
    )
    pinned = settings.get("pinned_in")
    files = [Path(pinned)] if pinned else [*_known_hosts_files(settings), Path("/etc/ssh/ssh_known_hosts")]
    known = ssh_config.known_keys(files, name)
    options = transport.get_security_options()
    # Ask first for a kind of key that we can check.
    kinds = {key.kind for key in known if not key.marker}
    options.key_types = sorted(
        (kind for kind in options.key_types if "cert" not in kind),
        key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in kinds,
    )
    options.ciphers = sorted(options.ciphers, key=lambda cipher: "gcm" not in cipher)
    transport.start_client(timeout=20)
    key = transport.get_remote_server_key()
    if not _is_known(key, known):
        _accept_new(key, name, files[0], settings.get("stricthostkeychecking", "ask").lower(), interactive)
    _authenticate(transport, settings, interactive and not pinned)


def _known_hosts_files(settings: dict[str, Any]) -> list[Path]:
    names = ssh_config.words(settings.get("userknownhostsfile", "~/.ssh/known_hosts"))
    files = [Path(name).expanduser() for name in names if name.lower() not in ("/dev/null", "nul", "none")]
    return files or [openssh.own_known_hosts()]


def _is_known(key: paramiko.PKey, known: list[ssh_config.KnownKey]) -> bool:
    markers = {entry.marker for entry in known if entry.key == key.get_base64()}
    if "@revoked" in markers:
        raise Refused("REVOKED HOST KEY")
    if "" not in markers and any(not entry.marker for entry in known):
        raise Refused("REMOTE HOST IDENTIFICATION HAS CHANGED")
    return "" in markers


def _accept_new(key: paramiko.PKey, name: str, file: Path, policy: str, interactive: bool) -> None:
    if policy == "ask" and interactive:
        fingerprint = base64.b64encode(hashlib.sha256(key.asbytes()).digest()).decode().rstrip("=")
        print(f"{name} is new, with key SHA256:{fingerprint}. Trust it (yes/no)? ", end="", file=sys.stderr, flush=True)
        policy = "accept-new" if sys.stdin.readline().strip().lower() == "yes" else "yes"
    if policy not in ("accept-new", "no", "off", "false"):
        raise Refused("Host key verification failed")
    disk.make_private_folder(file.parent)
    separator = "\n" if file.exists() and file.read_bytes()[-1:] not in (b"", b"\n") else ""
    with file.open("a", newline="\n") as known_hosts:
        known_hosts.write(f"{separator}{name} {key.get_name()} {key.get_base64()}\n")


def _authenticate(transport: paramiko.Transport, settings: dict[str, Any], interactive: bool) -> None:
    user = settings.get("user") or getpass.getuser()
    with contextlib.closing(paramiko.Agent()) as agent:
        for key in _keys(settings, agent, interactive):
            with contextlib.suppress(paramiko.SSHException):
                transport.auth_publickey(user, key)
            if transport.is_authenticated() or not transport.is_active():
                break
    if interactive and transport.is_active() and not transport.is_authenticated():
        with contextlib.suppress(paramiko.SSHException):
            transport.auth_password(user, getpass.getpass(f"{user}@{settings['hostname']}'s password: "))
    if not transport.is_authenticated():
        raise Refused("Permission denied (publickey)")


def _keys(settings: dict[str, Any], agent: paramiko.Agent, interactive: bool) -> Iterator[paramiko.PKey]:
    """Named keys first: servers allow few attempts, and an agent may hold many others."""
    paths = [Path(os.path.expanduser(name)) for name in settings.get("identityfile", _DEFAULT_KEYS)]
    others = {key.get_base64(): key for key in agent.get_keys()}
    locked = []
    for path in paths:
        public = Path(f"{path}.pub").read_text().split()[1:2] if Path(f"{path}.pub").is_file() else []
        if public and public[0] in others:
            yield others.pop(public[0])
        elif key := _load(path, None):
            yield key
        elif path.is_file():
            locked.append(path)
    if settings.get("identitiesonly", "no").lower() != "yes":
        yield from others.values()
    if interactive:
        for path in locked:
            if key := _load(path, getpass.getpass(f"Passphrase for {path}: ")):
                yield key


def _load(path: Path, passphrase: str | None) -> paramiko.PKey | None:
    for key_class in _KEY_CLASSES:
        with contextlib.suppress(paramiko.SSHException, OSError, ValueError):
            key = key_class.from_private_key_file(str(path), passphrase)
            if Path(f"{path}-cert.pub").is_file():
                key.load_certificate(f"{path}-cert.pub")
            return key
    return None
