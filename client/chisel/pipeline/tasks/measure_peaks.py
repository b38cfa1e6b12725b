"""Measures what a target's GPU can really do, with a small program that ships with chisel."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from chisel import pipeline, project
from chisel.analysis import peaks
from chisel.analysis.peaks import Peaks
from chisel.cloud import gpu_types
from chisel.errors import TargetError, UsageError
from chisel.model.counter_names import PRECISIONS
from chisel.model.host import Machine
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.pipeline import choose_target, failures
from chisel.remote.link.session import Remote
from chisel.report import run_files
from chisel.store import runs

_PROGRAMS = Path(__file__).parents[2] / "data" / "ceilings"
_LIMIT_S = 120.0
# The settings that say where the tools are. The rest of chisel.yaml is about the user's own program.
_KEPT_SETTINGS = ("host", "gpu_type", "output_dir", "files", "setup", "init", "env")
_CEILING = re.compile(r"^ceiling (\w+) ([1-9]\.\d+e\+\d+)$", re.M)


@dataclass(frozen=True)
class Measurement:
    run: Run
    peaks: Peaks | None  # None if the run failed


def measure(request: Request, progress: Progress, precision: str | None = None) -> Measurement:
    """`request` names the target, and `precision` one that is needed. The result is kept under the GPU's name."""
    found = project.find(Path(request.cwd))
    settings = found.settings and {key: value for key, value in found.settings.items() if key in _KEPT_SETTINGS}
    home = project.Project(found.root, settings or None)
    request = replace(request, timeout_s=_LIMIT_S)
    vendor, tenants = _look(home.complete(request), progress)
    program = _PROGRAMS / f"chisel_ceilings.{'hip' if vendor == 'amd' else 'cu'}"
    run = pipeline.execute(replace(request, files=(str(program),)), progress, home)
    run.command, run.inputs, run.request = "chisel roofline --measure", [], None
    run_files.save(run)
    if run.status != "ok":
        return Measurement(run, None)
    measured = read(runs.log_tail(run, "stdout"), run.gpu.name, f"measured on {run.host}, {run.started_at[:10]}")
    if measured is None:
        hint = f"`chisel show {run.reference}` has its output."
        failures.blame(run, TargetError(f"The program on {run.host} printed no ceilings.", hint))
    elif tenants:
        run.warnings.append("Others use this GPU, so the ceilings may be too low. They are not remembered.")
    else:
        peaks.remember(measured)
    if measured and precision and (error := lacking(measured, precision)):
        failures.blame(run, error)
    run_files.save(run)
    return Measurement(run, None if run.error else measured)


def lacking(known: Peaks, precision: str) -> UsageError | None:
    if precision in known.flops_per_s:
        return None
    names = ", ".join("vector_fp16" if name == "fp16" else name for name in known.flops_per_s)
    return UsageError(f"No {precision} peak is known for {known.name}.", f"For --dtype it has: {names}.")


def read(output: str, gpu_name: str | None, source: str) -> Peaks | None:
    rates = {name: float(rate) for name, rate in _CEILING.findall(output)}
    device = re.search(r"^device (.+)$", output, re.M)
    # nvidia-smi names the whole card, even where the program saw only a slice.
    name = device[1] if device and (" MIG " in device[1] or not gpu_name) else gpu_name
    if not name or "memory" not in rates or "fp32" not in rates:
        return None
    return Peaks(name, rates["memory"], {key: rates[key] for key in PRECISIONS if key in rates}, source, measured=True)


def _look(request: Request, progress: Progress) -> tuple[str | None, bool]:
    """The GPU's vendor, and whether other programs are using it."""
    target = choose_target.choose(request.host, request.gpu_type)
    if isinstance(target, choose_target.Cloud):
        return gpu_types.vendor_of(target.gpu_type or (target.name or "").rpartition("-")[0]), False
    with Remote(target, progress, target.python) as remote:
        machine = Machine(target, pipeline.look(remote))
    if not machine.facts["gpus"]:
        hint = "Choose another --host, or run `chisel doctor`."
        raise TargetError(f"{target.name} shows no GPU: {machine.facts['gpu_problem']}.", hint)
    return machine.gpu.vendor, bool(machine.facts["now"]["tenants"])
