"""`chisel doctor`."""

import sys
from dataclasses import asdict

import click

from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.model.run import Gpu
from chisel.model.safe_text import one_line, plain
from chisel.model.status import EXIT_CODES
from chisel.pipeline.tasks.doctor import examine

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


@click.command()
@options.host
@options.gpu_type
@options.sudo
@options.json_flag
def doctor(hosts: tuple[str, ...], gpu_types: tuple[str, ...], sudo: bool, as_json: bool) -> None:
    """Check a target: its GPU, tools and Pythons, a real trace and a real counter read. It rents nothing."""
    printer = Printer(as_json)
    machine, checks = options.asking_for_host(
        options.one_host(hosts), as_json, lambda host: examine(host, options.one_gpu_type(gpu_types), sudo, printer)
    )
    fault = next((check for check in checks if check.state == "fault"), None)
    status = "target_failed" if fault else "ok"
    if as_json:
        error = {"error": {"message": f"{fault.name}: {fault.detail}", "hint": fault.fix}} if fault else {}
        found = {"host": machine and machine.target.name, "gpu": asdict(machine.gpu if machine else Gpu())}
        print_json({"status": status, **error, **found, "checks": list(map(asdict, checks))})
    if not as_json:
        for check in checks:
            state = click.style(check.state.ljust(7), fg=_COLOURS[check.state])
            click.echo(f"{state}  {one_line(check.name):<9}  {plain(check.detail)}")
            if check.fix:
                click.echo(" " * 20 + plain(check.fix))
    sys.exit(EXIT_CODES[status])
