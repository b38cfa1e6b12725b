"""`chisel verify`, `chisel bench` and `chisel sweep`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from chisel import pipeline
from chisel.cli import options
from chisel.cli.profile import shared_request, start
from chisel.errors import UsageError
from chisel.model.bench import BenchRequest
from chisel.model.codec import Json
from chisel.model.request import Request

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OF_THE_GATE = (
    click.argument("candidate"),
    click.argument("reference", required=False),
    click.option("--shape", "shapes", multiple=True, metavar="M,N", help="Of the inputs. Repeats."),
    click.option("--dtype", "dtypes", multiple=True, metavar="DTYPE", help="fp32, fp16, bf16 and others. Repeats."),
    click.option("--set", "constants", multiple=True, metavar="NAME=VALUE", help="Replace a file's constant. Repeats."),
    click.option("--atol", type=float, help="[default: rtol times a typical value of the output]"),
    click.option("--rtol", type=float, help="[default: 1e-4; fp16 1e-2; bf16 2e-2]"),
    click.option(
        "--device", type=click.Choice(["cuda", "cpu"]), default="cuda", help="cpu is timed by the wall clock."
    ),
    click.option("--skip", multiple=True, metavar="STAGE", help="unaligned, extreme, nan_inf or precision. Repeats."),
    click.option("--seed", type=int, help="Draw the inputs of an earlier run again."),
    click.option("-f", "--file", "files", multiple=True, metavar="PATH", help="Another file or folder to send."),
)
trials = click.option(
    "--trials", type=int, default=BenchRequest.trials, show_default=True, help="For each shape and dtype."
)
_OF_TIMING = (
    trials,
    click.option("--baseline", metavar="FILE", help="Another version, to be timed in place of the reference."),
    click.option("--explain", is_flag=True, help="Also profile the first case, and say what holds it back."),
    click.option("--fail-if-slower", "fail_if_slower_pct", type=float, metavar="PCT", help="Exit 5 past this."),
)


def with_gate(*decorators: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        for decorator in reversed((*_OF_THE_GATE, *decorators, options.run_options)):
            function = decorator(function)
        return function

    return decorate


@click.command()
@with_gate()
def verify(**given: Any) -> None:
    """Check a kernel against its reference, on ordinary and on awkward inputs. A rejected one exits 4.

    CANDIDATE has run(inputs), KernelBench's ModelNew, or a function named *_launch or *_wrapper.
    REFERENCE, by default the same file, has reference(inputs), Model, or one named *_ref or *_torch.
    --timeout limits each import and each call, by default to 180 s.
    """
    _start(given, timed=False)


@click.command()
@with_gate(*_OF_TIMING)
def bench(**given: Any) -> None:
    """Verify a kernel, and only then time it against its reference or a baseline.

    \b
      chisel bench kernel.py --shape 4096,8192 --dtype bf16
      chisel bench solution.py problem.py --set batch_size=64
      chisel bench new.py --baseline old.py --explain
    """
    _start(given, **_timing(given))


@click.command()
@with_gate(*_OF_TIMING)
def sweep(**given: Any) -> None:
    """`bench` over a grid: unless you name others, four shapes by fp32, fp16 and bf16."""
    _start(given, grid=True, **_timing(given))


def _timing(given: Json) -> Json:
    return {name: given[name] for name in ("trials", "baseline", "explain", "fail_if_slower_pct")}


def _start(given: Json, **more: Any) -> None:
    start(request_of(given, **more), given)


def request_of(given: Json, **more: Any) -> Request:
    if faulty := [entry for entry in given["constants"] if "=" not in entry]:
        raise UsageError(f"--set {faulty[0]} has no value.", "Write --set NAME=VALUE.")
    names = ("candidate", "reference", "shapes", "dtypes", "atol", "rtol", "device", "skip", "seed")
    constants = {name.strip(): value for name, _, value in (entry.partition("=") for entry in given["constants"])}
    bench_request = BenchRequest(**{name: given[name] for name in names}, constants=constants, **more)
    return pipeline.with_bench_request(shared_request(given), bench_request)
