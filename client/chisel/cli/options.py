"""Options that several commands share, and how their words become a request."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, get_origin

import click

from chisel import config
from chisel.cli.help_text import Bounded
from chisel.cli.output import TOP_KERNELS
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.option_fields import Option, options_of, types_of
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.safe_text import one_line
from chisel.pipeline.choose_target import NoTarget
from chisel.remote.targets import default_host

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")
Decorator = Callable[[Any], Any]
_POSITIVE = click.IntRange(min=1)

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document; all else goes to stderr.")
host = click.option(
    "--host", "hosts", multiple=True, metavar="NAME", help="local, a host in the config, or anything that ssh reaches."
)
gpu_type = click.option(
    "--gpu-type",
    "gpu_types",
    multiple=True,
    metavar="TYPE",
    help="A rented GPU: h100, l40s, mi300x, or any in `chisel gpus`.",
)
yes = click.option("-y", "--yes", is_flag=True, help="Ask nothing.")

run_reference = click.argument("reference", metavar="[RUN]", required=False)


def together(*decorators: Decorator) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def bounded(*flags: str, help: str, kind: Any = _POSITIVE, default: int | None = None) -> Decorator:
    """Adds an option that takes a number within the range `kind`."""
    return click.option(*flags, cls=Bounded, type=kind, metavar="N", help=help, default=default)


def declared(record: type, *names: str, without: tuple[str, ...] = ()) -> Callable[[_Function], _Function]:
    """Adds the flags of the options that a record declares: the named ones, or else all but `without`."""
    found, types = options_of(record), types_of(record)
    return together(*(_flag(name, found[name], types[name]) for name in names or found if name not in without))


def _flag(name: str, option: Option, kind: Any) -> Decorator:
    number = next((number for number in (int, float) if kind in (number, number | None)), None)
    return click.option(
        *option.flags,
        name,
        type=None if name in _PARSERS else number,
        is_flag=True if kind is bool else None,
        multiple=get_origin(kind) in (tuple, dict),
        metavar=option.metavar,
        help=option.help,
    )


def values(record: type, given: Json) -> Json:
    """Returns the values that were typed for a record's options, ready to be its fields."""
    typed = {name: given[name] for name in options_of(record) if given.get(name) is not None}
    return {name: _PARSERS[name](value) if name in _PARSERS else value for name, value in typed.items()}


def request(given: Json) -> Request:
    return Request(cwd=str(Path.cwd()), files=given.get("files", ()), **values(Request, given))


def _gpu_count(text: str) -> int:
    if not re.fullmatch("all|[1-9][0-9]{0,3}", text):
        hint = "Give 1 or more, or all. --gpu-type chooses a kind."
        raise UsageError(f"--gpus {text} is not a number of GPUs.", hint)
    return 0 if text == "all" else int(text)


def _constants(entries: tuple[str, ...]) -> dict[str, str]:
    if faulty := [entry for entry in entries if "=" not in entry]:
        raise UsageError(f"--set {faulty[0]} has no value.", "Write --set NAME=VALUE.")
    return {name.strip(): value for name, _, value in (entry.partition("=") for entry in entries)}


def one_host(hosts: tuple[str, ...]) -> str | None:
    return _one("--host", hosts)


def one_gpu_type(gpu_types: tuple[str, ...]) -> str | None:
    return _one("--gpu-type", gpu_types)


def _one(flag: str, values: tuple[str, ...]) -> str | None:
    if len(names := _distinct(flag, values)) > 1:
        raise UsageError(f"This command takes one {flag}.", "Run it once for each.")
    return names[0] if names else None


def on_each_target(request: Request, hosts: tuple[str, ...], gpu_types: tuple[str, ...]) -> list[Request]:
    """Returns a request for each named target, or the request itself if none is named."""
    requests = [replace(request, host=name, gpu_type=None) for name in _distinct("--host", hosts)]
    requests += [replace(request, host=None, gpu_type=name) for name in _distinct("--gpu-type", gpu_types)]
    return requests or [request]


def _distinct(flag: str, values: tuple[str, ...]) -> list[str]:
    if not all(value.strip() for value in values):
        raise UsageError(f"{flag} is empty.", "Give a name, or leave the option out.")
    return list(dict.fromkeys(values))


def variables_from(entries: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for name, has_value, value in (entry.partition("=") for entry in entries):
        if not has_value and name not in os.environ:
            raise UsageError(
                f"The variable {name} is not set here, and chisel stores no values.", f"Pass -e {name}=VALUE."
            )
        variables[name] = value if has_value else os.environ[name]
    return variables


# For the options whose text on the command line is not yet their value.
_PARSERS: dict[str, Callable[[Any], object]] = {"gpus": _gpu_count, "env": variables_from, "constants": _constants}

output_dir = declared(Request, "output_dir")
sudo = declared(Request, "sudo")
cold = declared(Request, "cold")
top = bounded("--top", default=TOP_KERNELS, help="How many kernels to list.")
run_options = together(
    host,
    gpu_type,
    json_flag,
    declared(Request, without=("sudo", "cold")),
    yes,
    click.option("--dry-run", is_flag=True, help="Show the files, target, price and commands, and start nothing."),
)


def secret(value: str) -> str:
    """A token as it was typed, or for `-` a line of standard input."""
    return (sys.stdin.readline() if value == "-" else value).strip().removeprefix("\ufeff")


def warn_of_default_host(progress: Progress) -> None:
    with contextlib.suppress(UsageError):
        if default := default_host():
            progress.warn(f"Runs still go to your default host, {default}, unless you pass --gpu-type.")


def asking_for_host(name: str | None, as_json: bool, action: Callable[[str | None], _Result]) -> _Result:
    """Runs `action`. If no machine is chosen and a person is at the terminal, it asks for one and tries again."""
    try:
        return action(name)
    except NoTarget:
        if as_json or not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise
    click.echo("To rent a GPU by the second, press Ctrl-C and run `chisel configure` or `chisel login`.", err=True)
    name = click.prompt("Which GPU machine? Give anything that ssh reaches", err=True).strip()
    if name and click.confirm(one_line(f"Make {name} the default in {config.config_path()}?"), default=True, err=True):
        config.save("defaults", {"host": name})
    return action(name)


def check_one_format(as_json: bool, as_markdown: bool) -> None:
    if as_json and as_markdown:
        raise UsageError("--json and --markdown both want standard output.", "Give one of them.")
