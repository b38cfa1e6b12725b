"""Writes a candidate for a profile's module. A trace does not say how tensors flow, so the program runs again."""

import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from chisel import pipeline
from chisel.benchmark import from_profile, scaffold
from chisel.errors import InputError, UsageError
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.model.status import Failure, Interrupted
from chisel.model.units import percent
from chisel.pipeline.prepare import PreparedRun
from chisel.pipeline.workload import Steps, Workload
from chisel.profilers.launch import Launch
from chisel.report import run_files

_RESULT = "module.json"
_MOST_LISTED = 8
_START_S = 300.0  # allowed for reaching the module, beyond the profile's --delay and --duration
# bench's tolerance goes by the tensors' dtypes, which do not show these.
_RTOL = {"bfloat16": 0.02, "float16": 0.01, "tf32": 0.01}
_TEMPLATE = '''\
"""A faster {name}. Edit {stem}_launch, and then: {command}

{remarks}
"""

import torch
import torch.nn.functional as F


def get_test_inputs():
    """The layouts and the ranges of the values are the program's. Correct any whose order matters, such as offsets."""
    return {{
{inputs}
    }}


def {stem}_ref({names}):
{body}


def {stem}_launch({names}):
    """Put your kernels here: Triton, CuTe DSL, inline CUDA or plain PyTorch."""
{body}
'''


class _Recorded(msgspec.Struct):
    """What chisel_probes/capture saved."""

    calls: int  # with these shapes
    all_calls: int
    problem: str | None = None
    inputs: dict[str, str] = {}
    body: list[str] = []
    had_dropout: bool = False
    roundings: list[str] = []
    takes_random_inputs: bool = False


@dataclass(frozen=True)
class Module:
    name: str  # of its class
    share: float
    stake: str  # that in words, with the run's id
    path: Path  # of the candidate


class CaptureModule(Workload):
    def steps(self, prepared: PreparedRun, launch: Launch) -> Steps:
        focus = launch.focus  # a program that was profiled with --duration may never end
        spec = {
            "limit_s": focus.duration_s and (focus.delay_s or 0) + focus.duration_s + _START_S,
            "module": prepared.request.module,
            "argv": launch.argv,
            "cwd": prepared.selection.cwd,
            "job": launch.job,
            "site": f"{launch.machine.facts['agent']}/chisel_probes/torch_site",
            "result": f"{launch.artifacts}/{_RESULT}",
        }
        argv = [*launch.machine.script_argv("chisel_agent/steps/capture_module.py"), json.dumps(spec)]
        return Steps([{**launch.plain_step(), "argv": argv}], {})


def choose(run: Run, name: str, destination: str | None, cwd: Path) -> Module:
    """Raises all that can be known before a GPU is rented."""
    if not (run.modules and run.request):
        hint = "Run `chisel profile` on the program, without --no-lines. --pick takes an operator from any trace."
        raise UsageError(f"Run {run.run_id} is not of a program whose modules chisel followed.", hint)
    if Request.from_json(run.request).spans_nodes:
        raise UsageError(f"Run {run.run_id} was on several nodes.", "Profile the program on one.")
    times_ns = Counter[str]()
    for one in run.modules:
        if one.path[-1] not in one.path[:-1]:
            times_ns[one.path[-1]] += one.gpu_ns
    whole_ns, whole = from_profile.whole_of(run, run.loop)
    if (name := name.removesuffix(".forward")) not in times_ns or not name.isidentifier():
        listed = (f"{one} ({percent(ns / whole_ns)})" for one, ns in times_ns.most_common(_MOST_LISTED))
        raise UsageError(f"Run {run.run_id} has no module {name}.", f"Its costliest are {', '.join(listed)}.")
    share, path = times_ns[name] / whole_ns, scaffold.free_path(destination, _stem(name), cwd)
    return Module(name, share, f"{percent(share)} of {whole} in run {scaffold.docstring_safe(run.run_id)}", path)


def capture(module: Module, request: Request, progress: Progress) -> Run:
    """`request` is the profile's."""
    progress.note(f"Running the program again in a copy of its folder, until it has called {module.name} a few times")
    plain = replace(request, profile=False, profilers={}, pull=(), sudo=False)
    try:
        run = pipeline.execute(replace(plain, module=module.name), progress)
    except Interrupted as interrupted:
        run = interrupted.run
    if run.job is None:
        run.request = None  # so that `chisel rerun` still repeats the profile
        if run.error and run.status in ("cancelled", "lost"):
            run.error = Failure(run.error.message, "Type the same `chisel new` to start again.")
        run_files.save(run)
    return run


def write(module: Module, run: Run) -> tuple[list[str], list[str]]:
    """Returns the options that bench needs for the file, and what else its user should know."""
    try:
        found = msgspec.json.decode((run.directory / "artifacts" / _RESULT).read_bytes(), type=_Recorded)
    except FileNotFoundError:
        hint = "It must be called as module(x), on the main thread. Start Python without -I, -E or -S."
        raise InputError(f"The program ended without a call of {module.name}.", hint) from None
    if found.problem:
        message = f"{module.name} cannot be written down as a reference: {found.problem}."
        raise InputError(message, "Choose a module within it, or an operator with --pick.")
    rtol = max((_RTOL.get(one, 0) for one in found.roundings), default=0)
    options = ["--rtol", f"{rtol:g}"] if rtol else []
    remarks = [f"The forward kernels of {module.name} take {module.stake}."]
    if found.calls < found.all_calls:
        remarks.append(f"Only {found.calls} of the {found.all_calls} calls that were watched had shapes like these.")
    if found.had_dropout:
        remarks.append("Dropout is left out.")
    if not found.takes_random_inputs:
        remarks.append("The reference fails on the random inputs, so correct get_test_inputs first.")
    content = _TEMPLATE.format(
        name=module.name,
        stem=_stem(module.name),
        command=" ".join(["chisel bench", scaffold.docstring_safe(module.path.name), *options]),
        remarks="\n".join(remarks),
        inputs="\n".join(f'        "{name}": {maker},' for name, maker in found.inputs.items()),
        names=", ".join(found.inputs),
        body="\n".join(f"    {line}" for line in found.body),
    )
    scaffold.create(module.path, content)
    return options, remarks


def _stem(name: str) -> str:
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name).lower().strip("_")
