"""The user's settings: config.toml and the environment.

Checked by hand, since importing pydantic would add 140 ms to every run.
"""

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chisel import disk
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel_agent.tools import VENDOR_TOOLS

Schema = dict[str, tuple[type, ...]]

_HOST: Schema = {
    "ssh": (str,),
    "port": (int,),
    "identity_file": (str,),
    "remote_dir": (str,),
    "path": (list, str),
    "python": (str,),
    "tools": (dict,),
    "sudo": (bool,),
    "launcher": (list,),
    "slurm": (dict,),
    "spread": (int,),
}
_SLURM: Schema = {"partition": (str,), "account": (str,), "gpus": (int, str), "time": (int, str), "flags": (list,)}
_TOOLS: Schema = dict.fromkeys((*VENDOR_TOOLS, "uv"), (str,))
_DURATIONS = [f"{name}_minutes" for name in ("idle", "collect", "job", "boot", "grace")]
_DURATIONS += ["lifetime_hours", "poll_seconds"]
_CLOUD: Schema = {
    **dict.fromkeys(("token", "cleanup_token", "api_url", "image"), (str,)),
    "self_destruct": (bool,),
    "regions": (list, str),
    **dict.fromkeys(_DURATIONS, (int, float)),
}
_LOGIN: Schema = {
    **dict.fromkeys(("token", "api_url"), (str,)),
    **dict.fromkeys(("idle_minutes", "job_minutes", "poll_seconds"), (int, float)),
}
_TABLES: Schema = dict.fromkeys(("defaults", "hosts", "digitalocean"), (dict,))
_HEADER = r"(?P<title>\s*\[[^#]*|\s*[\w.-]+\s*\]*\s*(?=#|$))"  # also one that has lost a bracket
LOST_URL = "(unreadable)"  # a salvaged api_url whose line is faulty
_YEAR_S = 365 * 24 * 3600
_UNIT_S = {"hours": 3600, "minutes": 60, "seconds": 1}
_TYPE_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list of text"}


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


def config_path() -> Path:
    if chosen := os.environ.get("CHISEL_CONFIG"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "chisel" / "config.toml"


def load() -> Config:
    path, data = config_path(), _parse()
    # Other tables are left to whatever wrote them.
    check(
        {key: value for key, value in data.items() if key in _TABLES or not isinstance(value, dict)}, _TABLES, str(path)
    )
    defaults = check(data.get("defaults", {}), {"host": (str,), "gpu_type": (str,)}, f"[defaults] of {path}")
    check_one_target(defaults, f"[defaults] of {path}")
    for name, host in data.get("hosts", {}).items():
        check(host, _HOST, f"[hosts.{name}] of {path}")
        check(host.get("tools", {}), _TOOLS, f"[hosts.{name}.tools] of {path}")
        check(host.get("slurm", {}), _SLURM, f"[hosts.{name}.slurm] of {path}")
    return Config(defaults.get("host"), defaults.get("gpu_type"), _cloud(data), data.get("hosts", {}))


def load_cloud() -> CloudSettings:
    """Just that table, so that a wrong setting in another one is no obstacle."""
    return _cloud(_parse())


def load_login() -> LoginSettings:
    """chisel-cli wrote that table too, so other names in it are passed over."""
    table = _parse().get("chisel")
    known = {key: value for key, value in table.items() if key in _LOGIN} if isinstance(table, dict) else {}
    return LoginSettings(**_check_table(known, _LOGIN, "chisel"))


def salvage_cloud() -> tuple[CloudSettings, UsageError | None]:
    """For stopping a bill, which no slip in the file may prevent: what can be read, and the fault if there is one."""
    try:
        return load_cloud(), None
    except UsageError as fault:
        return _cloud({"digitalocean": _sound_lines("digitalocean", _CLOUD)}), fault


def salvage_login() -> tuple[LoginSettings, UsageError | None]:
    try:
        return load_login(), None
    except UsageError as fault:
        return LoginSettings(**_sound_lines("chisel", _LOGIN)), fault


def _sound_lines(title: str, schema: Schema) -> Json:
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
                    settings = {**_check_table(tomllib.loads(line), schema, title), **settings}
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


def _check_table(table: Any, schema: Schema, title: str) -> Json:
    where = f"[{title}] of {config_path()}"
    checked = check(table, schema, where)
    for name in checked.keys() & _DURATIONS:
        check_duration(checked[name], name.rpartition("_")[2], f"{name} in {where}")
    return checked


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
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    disk.write_atomically(path, tomlkit.dumps(document).encode(), durable=True, private=True)


def read_text(path: Path, errors: str = "strict") -> str:
    """A settings file's text, also as Notepad and PowerShell save it."""
    try:
        data = path.read_bytes()
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return data.decode(encoding, errors).replace("\r\n", "\n")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error


def check(table: Any, schema: Schema, where: str) -> Json:
    """Refuse unknown keys and wrong types: a misspelt setting must not be silently ignored."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} must hold names with values.", f"The names are: {', '.join(schema)}.")
    for key, value in table.items():
        if key not in schema:
            import difflib

            close = difflib.get_close_matches(str(key), schema, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The settings there are: {', '.join(schema)}."
            raise UsageError(f"Unknown setting {key!r} in {where}.", hint)
        if type(value) not in schema[key] or (isinstance(value, list) and not all(isinstance(x, str) for x in value)):
            expected = " or ".join(_TYPE_NAMES.get(kind, "a table") for kind in schema[key])
            expected = expected.replace("a whole number or a number", "a number")
            raise UsageError(f"{key} in {where} has the wrong type.", f"Make it {expected}.")
    return table


def as_tuple(value: str | list[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())
