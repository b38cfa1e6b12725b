"""Reads ssh_config and known_hosts for paramiko, which skips Include and fails on key markers."""

import base64
import fnmatch
import glob
import hmac
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paramiko

from chisel.config import read_text
from chisel.errors import TargetError

_MOST_INCLUDES = 16


@dataclass(frozen=True)
class KnownKey:
    marker: str  # "", "@revoked" or "@cert-authority"
    kind: str
    key: str  # base64


def lookup(destination: str) -> dict[str, Any]:
    """The settings for `[user@]host[:port]`, with lower-case keys."""
    user, _, address = destination.removeprefix("ssh://").rpartition("@")
    match = re.fullmatch(r"\[?([^:]*|.*(?=\]))\]?:(\d+)", address)
    host, port = match.groups() if match else (address, None)
    chosen = os.environ.get("CHISEL_SSH_CONFIG")
    path = Path(chosen or "~/.ssh/config").expanduser()
    lines = _expand(path, "Host *", 0) if chosen or path.exists() else []
    try:
        settings: dict[str, Any] = dict(paramiko.SSHConfig.from_text("\n".join(lines)).lookup(host))
        settings["port"] = int(port or settings.get("port", 22))
    except (paramiko.SSHException, ValueError) as error:
        raise TargetError(f"paramiko cannot read {path}: {error}.", "Correct it, or install OpenSSH.") from error
    return {**settings, "user": user} if user else settings


def _expand(path: Path, block: str, depth: int) -> list[str]:
    if depth > _MOST_INCLUDES:
        raise TargetError(f"{path} includes itself.", "Remove the Include line that closes the circle.")
    lines = []
    for line in read_text(path).splitlines():
        keyword, value = [*re.split(r"[\s=]+", line.strip(), maxsplit=1), ""][:2]
        if keyword.lower() == "match" and re.search(r"(?i)\b(tagged|localnetwork)\b", value):
            line = "Host !*"  # paramiko would take these for always true
        if keyword.lower() in ("host", "match"):
            block = line
        if keyword.lower() != "include":
            lines.append(line)
            continue
        for pattern in words(value):
            for name in sorted(glob.glob(str(Path.home() / ".ssh" / os.path.expanduser(pattern)))):
                lines += [*_expand(Path(name), block, depth + 1), block]
    return lines


def words(value: str) -> list[str]:
    return shlex.split(value.replace("\\", "/"))


def known_keys(files: list[Path], name: str) -> list[KnownKey]:
    keys = []
    for path in filter(Path.is_file, files):
        for line in path.read_text(errors="replace").splitlines():
            fields = line.split()
            marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
            if len(fields) >= 3 and not fields[0].startswith("#") and _covers(fields[0], name.lower()):
                keys.append(KnownKey(marker, fields[1], fields[2]))
    return keys


def _covers(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            salt, digest = map(base64.b64decode, patterns[3:].split("|"))
        except ValueError:
            return False
        return hmac.digest(salt, name.encode(), "sha1") == digest
    matching = [
        pattern
        for pattern in patterns.lower().split(",")
        if fnmatch.fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)
