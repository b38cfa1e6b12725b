"""The user's settings: config.toml and the environment."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chisel import disk
from chisel.errors import UsageError
from chisel.model import validate
from chisel.model.codec import Json
from chisel.model.option_fields import types_of
from chisel_agent.tools import VENDOR_TOOLS

_HOST = {
    **dict.fromkeys(("ssh", "identity_file", "remote_dir", "python"), str),
    **dict.fromkeys(("port", "spread"), int),
    **dict.fromkeys(("tools", "slurm"), dict),
    "path": str | list[str],
    "sudo": bool,
    "launcher": list[str],
}
_SLURM = {"partition": str, "account": str, "gpus": int | str, "time": int | str, "flags": list[str]}
_TOOLS = dict.fromkeys((*VENDOR_TOOLS, "uv"), str)
_TABLES = dict.fromkeys(("defaults", "hosts", "digitalocean"), dict)
_HEADER = r"(?P<title>\s*\[[^#]*|\s*[\w.-]+\s*\]*\s*(?=#|$))"  # also one that has lost a bracket
LOST_URL = "(unreadable)"  # a salvaged api_url whose line is faulty
_YEAR_S = 365 * 24 * 3600
_UNIT_S = {"hours": 3600, "minutes": 60, "seconds": 1}


@dataclass(frozen=True)
class CloudSettings:
    """The [digitalocean] table."""

    token: str | None = field(default=None, repr=False)
    cleanup_token: str | None = field(default=None, repr=False)
    api_url: str | None = None
    self_destruct: bool = True
    regions: tuple[str, ...] = ()
    image: str | None = None
    idle_minutes: float = 15
    lifetime_hours: float = 8
    collect_minutes: float = 60
    job_minutes: float = 60
    boot_minutes: float = 15
    grace_minutes: float = 10
    poll_seconds: float = 3
    check_delete: bool = True


@dataclass(frozen=True)
class LoginSettings:
    """The [chisel] table."""

    token: str | None = field(default=None, repr=False)
    api_url: str | None = None
    idle_minutes: float | None = None  # None: the broker's
    job_minutes: float = CloudSettings.job_minutes
    poll_seconds: float = CloudSettings.poll_seconds


@dataclass(frozen=True)
class Config:
    default_host: str | None = None
    default_gpu_type: str | None = None
    cloud: CloudSettings = CloudSettings()
    hosts: dict[str, Json] = field(default_factory=dict)


_CLOUD = {**types_of(CloudSettings), "regions": str | list[str]}
_LOGIN = types_of(LoginSettings)


def config_path() -> Path:
    if chosen := os.environ.get("CHISEL_CONFIG"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "chisel" / "config.toml"


def load() -> Config:
    path, data = config_path(), _parse()
    # Other tables are left to whatever wrote them.
    ours = {key: value for key, value in data.items() if key in _TABLES or not isinstance(value, dict)}
    validate.settings(ours, _TABLES, str(path))
    defaults = validate.settings(data.get("defaults", {}), {"host": str, "gpu_type": str}, f"[defaults] of {path}")
    check_one_target(defaults, f"[defaults] of {path}")
    for name, host in data.get("hosts", {}).items():
        validate.settings(host, _HOST, f"[hosts.{name}] of {path}")
        validate.settings(host.get("tools", {}), _TOOLS, f"[hosts.{name}.tools] of {path}")
        validate.settings(host.get("slurm", {}), _SLURM, f"[hosts.{name}.slurm] of {path}")
    return Config(defaults.get("host"), defaults.get("gpu_type"), _cloud(data), data.get("hosts", {}))


def load_cloud() -> CloudSettings:
    """Reads only that table, so that a wrong setting in another one is no obstacle."""
    return _cloud(_parse())


def load_login() -> LoginSettings:
    """chisel-cli wrote that table too, so other names in it are skipped."""
    table = _parse().get("chisel")
    known = {key: value for key, value in table.items() if key in _LOGIN} if isinstance(table, dict) else {}
    return LoginSettings(**_check_table(known, _LOGIN, "chisel"))


def salvage_cloud() -> tuple[CloudSettings, UsageError | None]:
    """Returns the settings that can be read, and any fault. No mistake in the file may prevent stopping a bill."""
    try:
        return load_cloud(), None
    except UsageError as fault:
        return _cloud({"digitalocean": _sound_lines("digitalocean", _CLOUD)}), fault


def salvage_login() -> tuple[LoginSettings, UsageError | None]:
    try:
        return load_login(), None
    except UsageError as fault:
        return LoginSettings(**_sound_lines("chisel", _LOGIN)), fault


def _sound_lines(title: str, types: dict[str, Any]) -> Json:
    """The settings of one table whose lines are valid on their own."""
    import tomllib

    settings: Json = {}
    is_inside = False
    with contextlib.suppress(UsageError):
        for line in read_text(config_path(), errors="replace").splitlines():
            if header := re.match(_HEADER, line):
                is_inside = header["title"].strip("[] \t") == title
            elif is_inside:
                try:
                    settings = {**_check_table(tomllib.loads(line), types, title), **settings}
                except (tomllib.TOMLDecodeError, RecursionError, UsageError):
                    if "url" in line.lower() or "://" in line:
                        settings["api_url"] = LOST_URL
    return settings


def _parse() -> Json:
    path = config_path()
    try:
        if not path.exists():
            return {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the permissions of its folder.") from error
    import tomllib

    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.", "Correct that line.") from error
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply.", "Remove the setting with the many brackets.") from error


def _cloud(data: Json) -> CloudSettings:
    cloud = _check_table(data.get("digitalocean", {}), _CLOUD, "digitalocean")
    return CloudSettings(**{**cloud, "regions": as_tuple(cloud.get("regions"))})


def _check_table(table: Any, types: dict[str, Any], title: str) -> Json:
    where = f"[{title}] of {config_path()}"
    validate.settings(table, types, where)
    for name, value in table.items():
        if (unit := name.rpartition("_")[2]) in _UNIT_S:
            check_duration(value, unit, f"{name} in {where}")
    return dict(table)


def check_one_target(table: Json, where: str) -> None:
    if table.get("host") and table.get("gpu_type"):
        raise UsageError(f"{where} names both a host and a gpu_type.", "Keep one of them.")


def check_duration(value: float, unit: str, what: str) -> None:
    if not 0 < value * _UNIT_S[unit] <= _YEAR_S:
        raise UsageError(f"{what} is {value}.", f"Give a number of {unit} that is above 0 and under a year.")


def seconds_from(variable: str, default: int) -> float:
    text = os.environ.get(variable, str(default))
    if len(text) > 9 or not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"{variable}={text} is not a number of seconds.", f"Give one such as {default}.")
    return float(text)


def save(table: str, values: Json) -> None:
    """Change these values, or with None remove them, and keep the rest of the file with its comments."""
    import tomlkit

    path = config_path().resolve()
    document = tomlkit.parse(read_text(path) if path.exists() else "")
    section = document.setdefault(table, tomlkit.table())
    for key, value in values.items():
        if value is not None:
            section[key] = value
        elif key in section:
            del section[key]
    disk.make_private_folder(path.parent)
    disk.write_atomically(path, tomlkit.dumps(document).encode(), durable=True, private=True)


def read_text(path: Path, errors: str = "strict") -> str:
    """A settings file's text, also as Notepad and PowerShell save it."""
    try:
        return disk.decode_text(path.read_bytes(), errors).replace("\r\n", "\n")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error


def as_tuple(value: str | list[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())
