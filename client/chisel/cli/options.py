"""Options that several commands share, and how their words become a request."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import click

from chisel import config
from chisel.errors import UsageError
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.safe_text import one_line
from chisel.pipeline.choose_target import NoTarget
from chisel.remote.targets import default_host

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document; all else goes to stderr.")
output_dir = click.option("-o", "--output-dir", metavar="DIR", help="The results root.  [default: chisel-results]")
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
sudo = click.option("--sudo", is_flag=True, help="Run ncu through passwordless sudo.")
cold = click.option("--cold", is_flag=True, help="Start a fresh Python, and leave none standing by for the next run.")
run_reference = click.argument("reference", metavar="[RUN]", required=False)


def _gpu_count(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    if text is not None and not re.fullmatch("all|[1-9][0-9]{0,3}", text):
        raise UsageError(f"--gpus {text} is no number of GPUs.", "Give 1 or more, or all. --gpu-type chooses a kind.")
    return None if text is None else 0 if text == "all" else int(text)


_RUN_OPTIONS = (
    host,
    gpu_type,
    output_dir,
    json_flag,
    click.option(
        "--timeout",
        "timeout_s",
        type=float,
        metavar="SECONDS",
        help="Limit on each run of the program, and on setup, init and --build.",
    ),
    click.option("--python", metavar="PATH", help="A Python on the target, used as it is."),
    click.option("--with", "packages", multiple=True, metavar="PACKAGE", help="A Python package to provide. Repeats."),
    click.option(
        "-e", "--env", "variables", multiple=True, metavar="NAME[=VALUE]", help="A variable for the program. Repeats."
    ),
    click.option("--cflags", metavar="FLAGS", help="More flags and libraries for nvcc or hipcc."),
    click.option("--build", metavar="COMMAND", help="Build with this, such as make or CMake."),
    click.option("--pull", multiple=True, metavar="GLOB", help="Bring home files that the program wrote. Repeats."),
    click.option(
        "--gpus",
        callback=_gpu_count,
        metavar="N|all",
        help="How many of the machine's GPUs to take.  [default: 1; all for torchrun and the like]",
    ),
    click.option("--detach", is_flag=True, help="Start the run and return."),
    click.option("--down", is_flag=True, help="Destroy the droplet once its runs are done and collected."),
    click.option("--max-cost", "max_cost_usd", type=float, metavar="DOLLARS", help="Stop before spending more."),
    yes,
    click.option("--dry-run", is_flag=True, help="Show the files, target, price and commands, and start nothing."),
)


def run_options(function: _Function) -> _Function:
    for option in reversed(_RUN_OPTIONS):
        function = option(function)
    return function


def one_host(hosts: tuple[str, ...]) -> str | None:
    return _one("--host", hosts)


def one_gpu_type(gpu_types: tuple[str, ...]) -> str | None:
    return _one("--gpu-type", gpu_types)


def _one(flag: str, values: tuple[str, ...]) -> str | None:
    if len(names := _distinct(flag, values)) > 1:
        raise UsageError(f"This command takes one {flag}.", "Run it once for each.")
    return names[0] if names else None


def on_each_target(request: Request, hosts: tuple[str, ...], gpu_types: tuple[str, ...]) -> list[Request]:
    """With no target named, the request as it is."""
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


def secret(value: str) -> str:
    """A token as it was typed, or for `-` a line of standard input."""
    return (sys.stdin.readline() if value == "-" else value).strip().removeprefix("\ufeff")


def warn_of_default_host(progress: Progress) -> None:
    with contextlib.suppress(UsageError):
        if default := default_host():
            progress.warn(f"Runs still go to your default host, {default}, unless you pass --gpu-type.")


def asking_for_host(name: str | None, as_json: bool, action: Callable[[str | None], _Result]) -> _Result:
    """Where nothing names a machine, a person at a terminal may."""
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
