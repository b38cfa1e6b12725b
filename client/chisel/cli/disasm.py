"""`chisel disasm`."""

import os
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from chisel.cli import options
from chisel.cli.help_text import SectionedCommand
from chisel.cli.output import Printer, print_json
from chisel.model.codec import Json
from chisel.model.request import Request
from chisel.model.status import EXIT_CODES, Interrupted
from chisel.pipeline.tasks.disasm import Disassembly, disassemble
from chisel.report import disasm as assembly

_RUN_KEYS = ("run_id", "directory", "status", "exit_code", "error", "host", "gpu", "droplet", "warnings")


class _Command(SectionedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["words"] = tuple(args[end + 1 :])
        return super().parse_args(ctx, args[:end])


@click.command(cls=_Command)
@click.argument("subject", metavar="FILE [-- ARGUMENT...]", required=False)
@click.option("-f", "--file", "files", multiple=True, metavar="PATH", help="FILE, or more to send with it. Repeats.")
@click.option("--kernel", metavar="REGEX", help="Show only kernels whose name matches.")
@click.option("--ptx", is_flag=True, help="Show PTX in place of SASS.")
@options.host
@options.gpu_type
@options.output_dir
@options.json_flag
@options.declared(Request, "cflags", "build", "python", "packages", "env", "timeout_s", "down", "max_cost_usd")
@options.yes
def disasm(subject: str | None, kernel: str | None, ptx: bool, as_json: bool, yes: bool, **given: Any) -> None:
    """Show kernels' SASS, PTX or AMD assembly beside their source, with registers and spills.

    FILE is a .cu or .hip source, which needs no main function; a Linux program, library or cubin; or a
    script, which is run with the ARGUMENTs to see what Triton or CuTe DSL compiles.

    \b
      chisel disasm kernel.cu --host lab
      chisel disasm libops.so --kernel 'gemm.*half' --ptx
      chisel disasm softmax.py --gpu-type h100
    """
    request = Request(
        cwd=str(Path.cwd()),
        files=(*([subject] if subject else []), *sorted(given["files"], key=os.path.isdir)),
        command=click.get_current_context().meta["words"] or None,
        host=options.one_host(given["hosts"]),
        gpu_type=options.one_gpu_type(given["gpu_types"]),
        **options.values(Request, given),
    )
    printer = Printer(as_json, yes=yes)

    def work(host: str | None) -> Disassembly:
        return disassemble(replace(request, host=host), printer, kernel=kernel, ptx=ptx)

    try:
        result = options.asking_for_host(request.host, as_json, work)
    except Interrupted as interrupted:
        result = Disassembly(interrupted.run, [])
    if result.kernels and not as_json:
        assembly.print_listings(result.kernels)
        click.echo()
    printer.as_json = False  # the document is ours; the run's warnings, cost and error go to stderr either way
    printer.show(result.run)
    if as_json:
        print_json(_document(result))
    sys.exit(EXIT_CODES[result.run.status])


def _document(result: Disassembly) -> Json:
    kernels = [asdict(listing) for listing in result.kernels]
    for kernel in kernels:
        kernel.update(kernel.pop("resources"), blocks=kernel.pop("blocks"))
    return {**{key: value for key, value in result.run.to_json().items() if key in _RUN_KEYS}, "kernels": kernels}
