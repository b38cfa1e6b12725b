"""Options that several commands share, and how their words become a request."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from chisel import config
from chisel.errors import UsageError
from chisel.targets import NoTarget

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document; all else goes to stderr.")
output_dir = click.option("-o", "--output-dir", metavar="DIR", help="The results root.  [default: chisel-results]")
host = click.option(
    "--host", "hosts", multiple=True, metavar="NAME", help="local, a host in the config, or anything that ssh reaches."
)
sudo = click.option("--sudo", is_flag=True, help="Run ncu through passwordless sudo.")
run_reference = click.argument("reference", metavar="[RUN]", required=False)

_RUN_OPTIONS = (
    host,
    output_dir,
    json_flag,
    click.option(
        "--timeout",
        "timeout_s",
        type=float,
        metavar="SECONDS",
        help="Limit on each run of the program, and on --build.",
    ),
    click.option("--python", metavar="PATH", help="A Python on the target, used as it is."),
    click.option("--with", "packages", multiple=True, metavar="PACKAGE", help="A Python package to provide. Repeats."),
    click.option(
        "-e", "--env", "variables", multiple=True, metavar="NAME[=VALUE]", help="A variable for the program. Repeats."
    ),
    click.option("--cflags", metavar="FLAGS", help="More flags and libraries for nvcc or hipcc."),
    click.option("--build", metavar="COMMAND", help="Build with this, such as make or CMake."),
    click.option("--pull", multiple=True, metavar="GLOB", help="Bring home files that the program wrote. Repeats."),
    click.option("--detach", is_flag=True, help="Start the run and return."),
    click.option("--dry-run", is_flag=True, help="Show the files, target and commands, and contact nothing."),
)


def run_options(function: _Function) -> _Function:
    for option in reversed(_RUN_OPTIONS):
        function = option(function)
    return function


def one_host(hosts: tuple[str, ...]) -> str | None:
    if len(set(hosts)) > 1:
        raise UsageError("A run takes one --host.", "Run the command once for each, with --detach to overlap them.")
    if "" in hosts:
        raise UsageError("--host is empty.", "Give a name, or leave the option out.")
    return hosts[0] if hosts else None


def variables_from(entries: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for name, has_value, value in (entry.partition("=") for entry in entries):
        if not has_value and name not in os.environ:
            raise UsageError(
                f"The variable {name} is not set here, and chisel stores no values.", f"Pass -e {name}=VALUE."
            )
        variables[name] = value if has_value else os.environ[name]
    return variables


def asking_for_host(name: str | None, as_json: bool, action: Callable[[str | None], _Result]) -> _Result:
    """Where nothing names a machine, a person at a terminal may."""
    try:
        return action(name)
    except NoTarget:
        if as_json or not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise
    name = click.prompt("Which GPU machine? Give anything that ssh reaches", err=True).strip()
    if name and click.confirm(f"Make {name} the default in {config.config_path()}?", default=True, err=True):
        config.save_default_host(name)
    return action(name)
