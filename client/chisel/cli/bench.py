"""`chisel verify`, `chisel bench` and `chisel sweep`."""

from typing import Any

import click

from chisel.benchmark import workload
from chisel.cli import options
from chisel.cli.help_text import SectionedCommand, hide
from chisel.cli.profile import start
from chisel.model.codec import Json
from chisel.model.request import BenchRequest, Request

_TIMING = ("trials", "baseline", "explain", "fail_if_slower_pct")
verify_options = options.together(
    click.argument("candidate"),
    click.argument("reference", required=False),
    options.declared(BenchRequest, without=_TIMING),
    click.option("-f", "--file", "files", multiple=True, metavar="PATH", help="Another file or folder to send."),
)
_bench_options = options.together(verify_options, options.declared(BenchRequest, *_TIMING), options.run_options)


@click.command(cls=SectionedCommand)
@verify_options
@options.run_options
def verify(**given: Any) -> None:
    """Check a kernel against its reference, on ordinary and on awkward inputs. A rejected one exits 4.

    CANDIDATE has run(inputs), KernelBench's ModelNew, GPU MODE's custom_kernel, or a function named *_launch or
    *_wrapper. REFERENCE, by default the same file, has reference(inputs), Model, or a function named *_ref or
    *_torch. Two folders in place of the files are a suite of many problems.

    Here --timeout limits each import and each call, by default to 180 s.

    \b
      chisel verify kernel.py --shape 4096,8192 --dtype bf16
      chisel verify solution.py problem.py
    """
    start(request_of(given, timed=False), given)


@click.command(cls=SectionedCommand)
@_bench_options
def bench(**given: Any) -> None:
    """Verify a kernel, and only then time it against its reference or a baseline.

    `chisel verify --help` says what CANDIDATE and REFERENCE hold, and what --timeout limits.

    \b
      chisel bench kernel.py --shape 4096,8192 --dtype bf16
      chisel bench solution.py problem.py --set batch_size=64
      chisel bench solutions/ KernelBench/level1/
      chisel bench new.py --baseline old.py --explain
    """
    start(request_of(given), given)


@click.command(cls=SectionedCommand)
@_bench_options
def sweep(**given: Any) -> None:
    """Run `bench` over a grid of shapes and dtypes: unless you name others, four shapes by fp32, fp16 and bf16."""
    start(request_of(given, grid=True), given)


def request_of(given: Json, **fixed: Any) -> Request:
    values = options.values(BenchRequest, given) | fixed
    bench_request = BenchRequest(given["candidate"], given["reference"], **values)
    return workload.with_candidate(options.request(given), bench_request)


for command in (verify, bench, sweep):
    hide(command, "nodes")
