"""`chisel roofline`."""

import math
import re
import shlex
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from chisel import project
from chisel.analysis import peaks as known
from chisel.analysis.peaks import Peaks
from chisel.analysis.roofline import estimate, place, ridge
from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.cloud import gpu_types
from chisel.errors import InputError, UsageError
from chisel.model.codec import Json
from chisel.model.counter_names import PRECISIONS
from chisel.model.profile import Roofline
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.model.status import Interrupted
from chisel.pipeline.tasks import measure_peaks
from chisel.report import roofline as report
from chisel.store import runs

# Narrow types mean the tensor cores, since that is where their arithmetic is done.
_DTYPES = {
    **{name: name for name in PRECISIONS},
    **dict.fromkeys(("float64", "f64", "double"), "fp64"),
    **dict.fromkeys(("float32", "f32", "float"), "fp32"),
    **dict.fromkeys(("fp16", "float16", "f16", "half", "bf16", "bfloat16", "tensor_bf16"), "tensor_fp16"),
    "tf32": "tensor_tf32",
    "fp8": "tensor_fp8",
    "int8": "tensor_int8",
    "vector_fp16": "fp16",
}
# The usual form of a model that has several. The output always names the one that it used.
_SHORT_NAMES = {"h100": "H100 SXM", "a100": "A100 SXM 80GB", "mi300": "MI300X", "mi325": "MI325X"}
_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)"
_FACTOR = re.compile(rf"{_NUMBER}(?:\^{_NUMBER})?(?:([kmgtp])(i?))?(b|flops?)?")
_BRACKETED = re.compile(r"(?<![^*+^(])\(([^()]*)\)(?![^*+^)])")  # between operators only
_LARGEST = 1e30


class _Amount(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Parses a sum of products. It avoids eval, since a coding agent may pass on any text."""

    name = "amount"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        typed = re.sub(r"(?<=\d)[,_](?=\d{3})|(?<!\d)\s+|\s+(?![\d\s])", "", str(value).lower()).replace("**", "^")
        try:
            total = _total(typed)
        except (ValueError, OverflowError, RecursionError):
            total = math.nan
        if not total <= _LARGEST:
            self.fail(f"{value!r} is not an amount such as 2e12, 4GB or 2*4096**3.", param, ctx)
        if 0 < total < 1:
            self.fail(f"{value!r} is not an amount: it is less than one operation or byte.", param, ctx)
        return total


def _total(typed: str) -> float:
    while inner := _BRACKETED.search(typed):
        typed = f"{typed[: inner.start()]}{_total(inner[1])!r}{typed[inner.end() :]}"
    return sum(math.prod(map(_factor, term.split("*"))) for term in re.split(r"(?<!e)\+", typed))


def _factor(typed: str) -> float:
    found = _FACTOR.fullmatch(typed)
    if found is None:
        raise ValueError(typed)
    scale = math.pow(1024 if found[4] else 1000, "kmgtp".index(found[3]) + 1) if found[3] else 1
    return math.pow(float(found[1]), float(found[2] or 1)) * scale


@click.command()
@options.run_reference
@click.option("--gpu", metavar="NAME", help="A GPU in the table, or one that was measured.")
@click.option("--dtype", metavar="TYPE", help="fp64, fp32, tf32, fp16, bf16, fp8 or int8.  [default: fp32]")
@click.option("--flops", type=_Amount(), help="Operations, with a multiply-add as two.")
@click.option("--bytes", "dram_bytes", type=_Amount(), help="Bytes that are read from or written to memory.")
@click.option("--measure", is_flag=True, help="Measure the ceilings on the target.")
@options.host
@options.gpu_type
@options.output_dir
@options.json_flag
@options.declared(Request, "down", "max_cost_usd")
@options.yes
def roofline(reference: str | None, gpu: str | None, measure: bool, as_json: bool, **given: Any) -> None:
    """Show GPUs' peaks, the least time that some work can take, or where a RUN's kernels stand.

    Only --measure contacts or rents a machine.

    \b
      chisel roofline
      chisel roofline --gpu h100 --dtype bf16 --flops '2*4096**3' --bytes '3*2*4096**2'
      chisel roofline latest
      chisel roofline --measure --host lab
    """
    gpu_type = options.one_gpu_type(given["gpu_types"])
    has_work = any(given[name] is not None for name in ("dtype", "flops", "dram_bytes"))
    precision = _precision(given["dtype"])
    if sum(map(bool, (reference, gpu, measure or gpu_type))) > 1:
        raise UsageError("RUN, --gpu, --gpu-type and --measure each choose the GPU.", "Keep one of them.")
    if (given["hosts"] or given["down"] or given["max_cost_usd"] is not None) and not measure:
        raise UsageError("--host, --down and --max-cost are for measuring.", "Add --measure, or name a GPU with --gpu.")
    if reference:
        if has_work:
            raise UsageError("A RUN has its own operations and bytes.", "Leave out RUN, and name a GPU with --gpu.")
        _show_run(reference, given["output_dir"], as_json)
    elif measure:
        peaks, about = _measure(given, precision if has_work else None, as_json)
        _show_peaks(peaks, precision if has_work else None, given, as_json, about)
    elif gpu is not None or gpu_type:
        _show_peaks(_named(gpu or gpu_type or ""), precision if has_work else None, given, as_json, {})
    elif has_work:
        raise UsageError("A time floor needs a GPU.", "Add --gpu NAME (`chisel roofline` lists them), or --measure.")
    elif as_json:
        print_json({"status": "ok", "gpus": list(map(_peaks_json, known.TABLE))})
    else:
        report.print_vendor_table(known.TABLE)


def _precision(dtype: str | None) -> str:
    name = "fp32" if dtype is None else dtype.lower().replace("-", "_").removeprefix("torch.")
    if name not in _DTYPES:
        hint = "Give fp64, fp32, tf32, fp16, bf16, fp8, int8, vector_fp16, tensor_fp64 or tensor_fp32."
        raise UsageError(f"There is no --dtype {dtype!r}.", hint)
    return _DTYPES[name]


def _named(name: str) -> Peaks:
    # A --gpu-type may be a size such as gpu-h100x8-640gb. Peaks are those of one GPU.
    model = re.sub(r"^gpu-|(?<=[\ds])x\d+(-.*)?$", "", name.strip().lower())
    peaks = known.find(name) or known.find(_SHORT_NAMES.get(re.sub(r"^(nvidia|amd)\W", "", model), model))
    similar = known.resembling(name)
    if peaks or len(similar) == 1:
        return peaks or similar[0]
    names = ", ".join(peaks.name for peaks in similar or known.TABLE)
    if similar:
        raise UsageError(f"{name!r} could be several GPUs.", f"Name one of: {names}.")
    hint = f"`chisel roofline --measure --host NAME` measures it. The table has: {names}."
    raise UsageError(f"No peaks are known for {name!r}.", hint)


def _peaks_json(peaks: Peaks) -> Json:
    return {**asdict(peaks), "ridge_flops_per_byte": {name: ridge(peaks, name) for name in peaks.flops_per_s}}


def _show_peaks(peaks: Peaks, precision: str | None, given: Json, as_json: bool, about: Json) -> None:
    if precision and (error := measure_peaks.lacking(peaks, precision)):
        raise error
    work = estimate(peaks, precision, given["flops"], given["dram_bytes"]) if precision else {}
    if as_json:
        print_json({"status": "ok", **about, "gpu": _peaks_json(peaks), **work})
    elif work:
        report.print_work(peaks, work)
    else:
        listed = known.find(peaks.name)
        report.print_peaks(peaks, listed if peaks.measured and listed and not listed.measured else None)


class _Quiet(Printer):
    def output(self, stream: str, data: bytes) -> None:
        if stream != "stdout":  # the report has those figures
            super().output(stream, data)


def _measure(given: Json, precision: str | None, as_json: bool) -> tuple[Peaks, Json]:
    request = Request(
        cwd=str(Path.cwd()),
        host=options.one_host(given["hosts"]),
        gpu_type=options.one_gpu_type(given["gpu_types"]),
        **options.values(Request, given),
    )
    printer = _Quiet(as_json, yes=given["yes"])
    try:
        result = options.asking_for_host(
            request.host, as_json, lambda host: measure_peaks.measure(replace(request, host=host), printer, precision)
        )
    except Interrupted as interrupted:
        result = measure_peaks.Measurement(interrupted.run, None)
    if result.peaks is None:
        printer.finish(lambda: result.run)
    printer.as_json = False  # the document is ours; the run's warnings and cost go to stderr either way
    printer.show(result.run)
    run = result.run.to_json()
    return result.peaks, {key: run[key] for key in ("run_id", "directory", "host", "droplet", "warnings")}


def _find_run(reference: str, root: Path) -> Run:
    if reference == "latest":
        profiles = (run for run in runs.history(root) if isinstance(run, Run) and run.kernels)
        return next(profiles, None) or runs.find(root, reference)
    try:
        return runs.find(root, reference)
    except UsageError as error:
        if not (gpu_types.vendor_of(reference) or known.find(reference) or known.resembling(reference)):
            raise
        hint = f"For a GPU's peaks, use `chisel roofline --gpu {shlex.quote(reference)}`."
        raise UsageError(error.message, hint) from error


def _show_run(reference: str, output_dir: str | None, as_json: bool) -> None:
    run = _find_run(reference, project.results_root(output_dir))
    peaks = known.find(run.gpu.name)
    places = _places(run, peaks)
    if not places:
        hint = "`chisel profile` with no profiler named counts them, where counters are allowed."
        raise InputError(f"Run {run.run_id} has no counts of operations and DRAM bytes.", hint)
    advice = f"No peaks are known for {run.gpu.name or 'its GPU'}. `chisel roofline --measure` on it finds them."
    warnings = [] if peaks else [advice]
    if as_json:
        kernels = [{"name": name, **asdict(spot)} for name, spot in places]
        gpu = _peaks_json(peaks) if peaks else {"name": run.gpu.name}
        print_json({"status": "ok", "run_id": run.run_id, "gpu": gpu, "warnings": warnings, "kernels": kernels})
    else:
        report.print_places(run.gpu.name, peaks, places)
    for warning in warnings:
        Printer(as_json).warn(warning)


def _places(run: Run, peaks: Peaks | None) -> list[tuple[str, Roofline]]:
    """Places the kernels again, since the GPU's peaks may have been measured after the run."""
    return [
        (kernel.name, place(kernel.counters, kernel.roofline.duration_ns, peaks) or kernel.roofline)
        for kernel in run.kernels
        if kernel.roofline
    ]
