"""`chisel new`."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from chisel import project
from chisel.benchmark import scaffold
from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.errors import InputError, UsageError
from chisel.model.codec import Json
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.model.safe_text import one_line
from chisel.store import runs

_FOR_A_MODULE = ("hosts", "gpu_types", "env", "timeout_s", "down", "max_cost_usd")
_PUT_IT_THERE = "Put your kernel in its *_launch function"


@dataclass(frozen=True)
class _Made:
    path: Path
    advice: str
    facts: Json = field(default_factory=dict)
    bench_options: list[str] = field(default_factory=list)


@click.command()
@click.argument("function", required=False)
@click.argument("path", required=False)
@click.option("--shape", metavar="M,N", help="The shape to use when `bench` names none.  [default: 4096,4096]")
@click.option("--dtype", metavar="DTYPE", help="The dtype to use when `bench` names none.  [default: fp32]")
@click.option("--from", "reference", metavar="RUN", help="Start from this profile, in place of FUNCTION.")
@options.bounded("--pick", help="Take the Nth costliest operator of a --torch profile.  [default: 1]")
@click.option("--module", metavar="CLASS", help="Take this module of any PyTorch profile. The program runs again.")
@options.host
@options.gpu_type
@options.declared(Request, "output_dir", "env", "timeout_s", "down", "max_cost_usd")
@options.yes
@options.json_flag
def new(function: str | None, path: str | None, shape: str | None, dtype: str | None, **given: Any) -> None:
    """Start a candidate from a PyTorch function, or from an operator or module of a profile.

    That code becomes the candidate's reference. The new file is PATH, by default NAME_kernel.py.

    \b
      chisel new model.py:rmsnorm --shape 4096,8192 --dtype bf16
      chisel new torch.softmax
      chisel new --from latest --pick 2
      chisel new --from latest --module CausalSelfAttention
    """
    if given["module"] is None and any(given[name] for name in _FOR_A_MODULE):
        raise UsageError("Only --module runs a program.", "Leave out the options that are about a run.")
    if given["reference"] is not None:
        if path or shape or dtype:
            raise UsageError("--from takes the code, its shapes and its types from the run.", "Give at most a PATH.")
        made = (_of_operator if given["module"] is None else _of_module)(function, given)
    elif function is None or given["pick"] or given["module"] is not None:
        raise UsageError("There is nothing to start from.", "Name a function, or a profile with --from RUN.")
    else:
        written = scaffold.write(function, path, shape, dtype, Path.cwd())
        made = _Made(written, "Check make_inputs, put your kernel in run")
    shown = str(made.path.relative_to(Path.cwd()) if made.path.is_relative_to(Path.cwd()) else made.path)
    step = shlex.join(["chisel", "bench", shown, *made.bench_options])
    if given["as_json"]:
        print_json({"status": "ok", "path": os.path.abspath(made.path), "next": step, **made.facts})
    else:
        click.echo(one_line(f"Wrote {shown}. {made.advice}, and then: {step}"))


def _profile(given: Json) -> Run:
    """`latest` passes over the benchmarks that have followed the profile."""
    root = project.results_root(given["output_dir"])
    if given["reference"] == "latest":
        for run in runs.history(root):
            if isinstance(run, InputError):
                raise run
            if run.kind in ("profile", "analyze", "demo"):
                return run
    return runs.find(root, given["reference"])


def _of_operator(destination: str | None, given: Json) -> _Made:
    from chisel.benchmark import from_profile

    written = from_profile.write(_profile(given), given["pick"] or 1, destination, Path.cwd())
    operator = written.operator
    facts = {"operator": operator.name, "shapes": operator.shapes, "share_pct": round(100 * written.share, 1)}
    return _Made(written.path, f"{operator.name} {operator.shapes} takes {written.stake}. {_PUT_IT_THERE}", facts)


def _of_module(destination: str | None, given: Json) -> _Made:
    from chisel.benchmark import from_module
    from chisel.cli import rerun

    if given["pick"]:
        raise UsageError("--pick chooses an operator, and --module a module.", "Give one of them.")
    earlier, printer = _profile(given), Printer(given["as_json"], yes=given["yes"])
    module = from_module.choose(earlier, given["module"], destination, Path.cwd())
    request = rerun.repeated(earlier, project.results_root(given["output_dir"]), given, printer)
    request, *others = options.on_each_target(request, given["hosts"], given["gpu_types"])
    if others:
        raise UsageError("A module is captured on one machine.", "Give one --host or --gpu-type.")
    run = from_module.capture(module, request, printer)
    if run.status != "ok":
        printer.finish(lambda: run)
    printer.show_ending(run)
    bench_options, remarks = from_module.write(module, run)
    facts = {"module": module.name, "share_pct": round(100 * module.share, 1), "remarks": remarks}
    return _Made(module.path, " ".join([*remarks, _PUT_IT_THERE]), facts, bench_options)
