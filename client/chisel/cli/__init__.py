"""The command line: each command parses, calls and prints. Only the one that was asked for is imported."""

import atexit
import gc
import io
import re
import sys
from importlib import import_module
from typing import NoReturn

import click

import chisel
from chisel.errors import ChiselError, UsageError

# Each command's module and summary. They are listed here so that --help imports none of the modules.
_GROUPS = {
    "Profile": {
        "profile": ("profile", "Run a program on a GPU and show where its time goes"),
        "try": ("try_fixes", "Measure known fixes on a PyTorch program, and get a patch"),
        "run": ("profile", "Run a program on a GPU, with no profiler"),
        "disasm": ("disasm", "Show a kernel's assembly beside its source"),
        "roofline": ("roofline", "Show a GPU's peaks, and the least time that some work can take"),
    },
    "Kernels": {
        "verify": ("bench", "Check a kernel against its reference"),
        "bench": ("bench", "Check a kernel, then measure whether it is really faster"),
        "sweep": ("bench", "Check and measure it over a grid of shapes and dtypes"),
        "optimize": ("optimize", "Search for a faster version, with a model or over its constants"),
        "new": ("new", "Start a candidate from a PyTorch function or a profile"),
    },
    "Runs": {
        "show": ("show", "Print a run again"),
        "history": ("history", "List runs, or a candidate's versions and its best"),
        "diff": ("diff", "Compare two runs' steps and kernels"),
        "dashboard": ("dashboard", "Browse runs, trends and differences in a browser"),
        "rerun": ("rerun", "Repeat a run with today's files"),
        "attach": ("attach", "Follow a detached run and collect its results"),
        "cancel": ("attach", "Stop a run and collect what it recorded"),
        "fetch": ("fetch", "Download files that a run left on its target"),
    },
    "Rented GPUs": {
        "gpus": ("gpus", "List GPU types with their prices"),
        "up": ("up", "Rent a droplet now, or extend its deadline"),
        "status": ("status", "Show droplets, their cost and when they end"),
        "ssh": ("ssh", "Open a shell on your droplet"),
        "down": ("down", "Destroy droplets"),
        "cleanup": ("cleanup", "Destroy droplets that are overdue"),
    },
    "Without a GPU": {
        "analyze": ("analyze", "Diagnose nsys, ncu, rocprofv3 or PyTorch reports made elsewhere"),
        "demo": ("demo", "Show recorded profiles"),
    },
    "Set-up": {
        "configure": ("configure", "Save a DigitalOcean token"),
        "login": ("login", "Use a broker's GPUs, with no cloud account"),
        "logout": ("login", "Forget the broker's token"),
        "mcp": ("mcp", "Serve chisel's tools to a coding agent"),
        "doctor": ("doctor", "Check a target and name the fix for each fault"),
    },
}
_MODULES = {name: module for group in _GROUPS.values() for name, (module, _) in group.items()}
_HIDDEN = {"version": "version", "install-completion": "completion"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = (_MODULES | _HIDDEN).get(cmd_name)
        if module is None:
            return None
        function = "try_" if cmd_name == "try" else cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"chisel.cli.{module}"), function)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(9), summary) for name, (_, summary) in commands.items()])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)


@click.group(cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(chisel.__version__, message="chisel %(version)s")
@click.pass_context
def commands(ctx: click.Context) -> None:
    """Profile GPU code on a real GPU, from a laptop that has none.

    \b
      chisel profile -f kernel.cu --host NAME            on a machine that ssh reaches
      chisel configure && chisel profile -f kernel.cu    on a GPU rented by the second
    """
    if ctx.invoked_subcommand is None:
        click.echo(ctx.get_help())
    elif ctx.invoked_subcommand not in ("cleanup", "configure", "down", "logout"):
        from chisel import disk

        if any((disk.state_dir() / "droplets").glob("*.json")):
            from chisel.cloud import start_scheduler

            start_scheduler.resume()


def main() -> NoReturn:
    atexit.register(gc.freeze)  # spares the last search for cycles
    arguments = sys.argv[1:]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a kernel's name must not crash a legacy console
    try:
        # Expansion is off, because on Windows click would glob --pull '*.npy' against the laptop's files.
        sys.exit(commands.main(prog_name="chisel", standalone_mode=False, windows_expand_args=False))
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "chisel"
        failure: ChiselError = UsageError(
            re.sub(r"do[opr]_v1_\w+|chisel_[0-9a-f]{32,}", "[token]", error.format_message()),
            f"`{path} --help` lists what it takes.",
        )
    except click.Abort:
        failure = ChiselError("Interrupted.", "A run that had already started goes on, and `chisel history` lists it.")
        failure.status = "cancelled"
    except ChiselError as error:
        failure = error
    except OSError as error:
        from chisel import disk

        where = f" ({error.filename})" if error.filename else ""
        hint = "Free some space." if disk.is_full(error) else "Check that path, and your working directory."
        failure = UsageError(f"{error.strerror or error}{where}.", hint)
    from chisel.cli.output import fail

    if failure.status == "cancelled" or arguments[:1] in (["down"], ["status"], ["cleanup"]):
        _name_droplets(failure)

    fail(failure, as_json="--json" in arguments[: arguments.index("--") if "--" in arguments else None])


def _name_droplets(failure: ChiselError) -> None:
    from chisel.cloud import ledger

    if names := [record.name for record in ledger.records() if record.name not in failure.message]:
        failure.hint += f" Perhaps still billing: {', '.join(names)}. `chisel down` destroys it."
