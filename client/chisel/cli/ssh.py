"""`chisel ssh`."""

import shlex
import shutil
import signal
import subprocess
import sys

import click

from chisel.cli import options
from chisel.cli.output import Printer
from chisel.cloud import account, ledger
from chisel.cloud import gpu_types as sizes
from chisel.cloud.acquire import Acquirer
from chisel.cloud.cost_cap import InstanceRequest
from chisel.errors import UsageError
from chisel.model import units
from chisel.pipeline import choose_target
from chisel.remote.link import openssh

_HOLD = 'python3 -I -S -B "${CHISEL_SYSROOT-}/var/lib/chisel/watchdog.py" hold '


@click.command(context_settings={"allow_interspersed_args": False})
@options.gpu_type
@click.argument("command", nargs=-1, metavar="[NAME] [COMMAND]")
def ssh(gpu_types: tuple[str, ...], command: tuple[str, ...]) -> None:
    """Open a shell on your droplet, or run COMMAND there. It never rents one.

    COMMAND is one string that a shell reads, or words that arrive unchanged. The exit code is its own.
    """
    printer, gpu_type = Printer(False), options.one_gpu_type(gpu_types)
    if not shutil.which("ssh"):
        raise UsageError("A shell needs OpenSSH's ssh, which is not on PATH.", "Install it, or use `chisel run`.")
    live = [record for record in ledger.records() if record.ready and not record.delete_reason]
    live = [record for record in live if gpu_type is None or sizes.matches(gpu_type, record.size)]
    if command and choose_target.DROPLET_NAME.fullmatch(command[0]):
        live, command = [record for record in live if record.name == command[0]], command[1:]
    if len(live) > 1:
        names = " or ".join(sizes.type_of(record.size) for record in live)
        raise UsageError("There are several droplets.", f"Pass --gpu-type {names}.")
    session = (
        Acquirer(account.of(live[0]), InstanceRequest(live[0].size, live[0].name), printer).existing() if live else None
    )
    if session is None:
        raise UsageError("No such droplet is ready.", "`chisel status` lists them, and `chisel up` rents one.")
    session.remote.disconnect(abort=False)
    record, status = session.record, session.status
    for warning in filter(None, (status.fault(record), status.credit_warning)):
        printer.warn(warning)
    if not command:
        ends = f"after {units.span(record.idle_s)} without use, and at {units.moment(status.deadline)}"
        printer.note(f"{record.name} is destroyed, files and all, {ends}. Projects are in ~/.cache/chisel/workspaces")
    line = _HOLD + shlex.quote(command[0] if len(command) == 1 else shlex.join(command)) if command else None
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    with subprocess.Popen(openssh.shell_command(record.target(), line, terminal)) as shell:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # it is ssh's
        sys.exit(shell.wait())
