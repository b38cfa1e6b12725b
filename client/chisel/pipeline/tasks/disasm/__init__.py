"""A kernel's assembly beside its source: the vendors' tools run on the target, and their output is read here."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from chisel import pipeline
from chisel.errors import InputError, TargetError, UsageError
from chisel.model.kernel_names import short_name
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.pipeline import failures
from chisel.pipeline.tasks.disasm import gather, plan
from chisel.pipeline.tasks.disasm.listing import Listing
from chisel.report import run_files

_MOST_NAMED = 8
_WHERE_TO_GET = {
    "hipcc": "Install ROCm",
    "llvm-objdump": "Install ROCm's LLVM",
    "llvm-readelf": "Install ROCm's LLVM",
    "nvcc": "Install the CUDA toolkit",
    "cuobjdump": "Install the CUDA toolkit's cuobjdump (cuda-cuobjdump)",
    "nvdisasm": "Install the CUDA toolkit's nvdisasm (cuda-nvdisasm)",
}


@dataclass(frozen=True)
class Disassembly:
    run: Run
    kernels: list[Listing]  # a script that failed has those that it compiled until then


def disassemble(request: Request, progress: Progress, *, kernel: str | None = None, ptx: bool = False) -> Disassembly:
    """The first of request.files is the subject, the others go along, and request.command has a script's arguments."""
    try:
        pattern = re.compile(kernel or "")
    except re.error as error:
        hint = r"Put \ before brackets that stand for themselves."
        raise UsageError(f"--kernel {kernel!r} is not a regular expression: {error}.", hint) from error
    with tempfile.TemporaryDirectory() as scratch:
        job = plan.make(request, kernel, ptx, Path(scratch))
        run = pipeline.execute(job.request, progress, job.home)
    run.warnings = [warning for warning in run.warnings if not warning.startswith(f"--pull {plan.OUTPUT}")]
    # The request that ran was generated here, and `rerun` could not repeat it without its temporary project.
    run.command, run.inputs, run.request = f"chisel disasm {request.files[0]}", list(request.files), None
    run_files.save(run)
    try:
        kernels = _read(run, job, pattern, ptx)
    except (InputError, TargetError) as error:
        failures.blame(run, error)
        kernels = []
    run_files.save(run)
    return Disassembly(run, kernels)


def _read(run: Run, job: plan.Job, pattern: re.Pattern[str], ptx: bool) -> list[Listing]:
    folder = run.directory / "artifacts" / plan.OUTPUT
    files = {path.name: path.read_text(encoding="utf-8", errors="replace") for path in sorted(folder.glob("*"))}
    if tool := files.get("missing", "").strip():
        install = _WHERE_TO_GET.get(tool, "Install it")
        hint = f"{install} there, or add its folder to `path` under [hosts.{run.host}] in chisel's config."
        other = " For a source, --ptx needs only nvcc." if tool == "nvdisasm" and job.kind == "source" else ""
        raise TargetError(f"{tool} was not found on {run.host}.", hint + other)
    found = gather.listings(files, job.sources.find)
    if ptx and any(listing.language == "amdgcn" for listing in found):
        run.warnings.append("--ptx has no effect: AMD's GPUs have no PTX.")
    matching = [listing for listing in found if any(map(pattern.search, [*listing.names, short_name(listing.name)]))]
    if not files.keys() - {"source.ptxas", "mangled", "demangled"} and job.kind == "source" and run.status == "ok":
        raise InputError("Those flags make no machine code.", "Add --ptx, or name an architecture such as sm_90.")
    if not matching and run.status == "ok":
        raise _nothing_found(run.inputs[0], job.kind, pattern.pattern, ptx, found)
    if matching and not any(block.file for listing in matching for block in listing.blocks):
        run.warnings.append(
            "The code holds no line numbers. Build with -lineinfo (nvcc) or -gline-tables-only (hipcc)."
        )
    return matching


def _nothing_found(subject: str, kind: plan.Kind, kernel: str | None, ptx: bool, found: list[Listing]) -> InputError:
    if found:
        names = list(dict.fromkeys(short_name(listing.name) for listing in found))
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return InputError(f"No kernel's name matches {kernel!r}.", f"It has {', '.join(names[:_MOST_NAMED])}{more}.")
    if kind == "script":
        return InputError(
            f"{subject} compiled no Triton or CuTe DSL kernel.", "A kernel is compiled when the script first calls it."
        )
    if kind == "source":
        hint = "A template needs a launch, or a line such as `template __global__ void kernel<float>(float*);`."
        return InputError(f"{subject} holds no kernel.", hint)
    if kernel:
        return InputError(
            f"{subject} holds no {'PTX' if ptx else 'code'} that matches {kernel!r}.", "Try without --kernel."
        )
    if ptx:
        return InputError(f"{subject} holds no PTX.", "Leave out --ptx, or name its source.")
    return InputError(f"{subject} holds no GPU machine code.", "Try --ptx, or name the library that has the kernels.")
