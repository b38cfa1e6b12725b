"""Nsight Systems: the timeline of an NVIDIA GPU."""

import math
from pathlib import Path

from chisel.model.host import Machine
from chisel.model.status import Failure
from chisel.profilers.automatic import TUNING, python_site
from chisel.profilers.base import Profiler
from chisel.profilers.flags import Flags
from chisel.profilers.launch import Launch
from chisel.profilers.lines.steps import follow_lines
from chisel.profilers.ncu.counter_stage import COUNTER_STAGE
from chisel_agent.protocol import Step
from chisel_agent.tools import NSYS

_NO_KERNELS_HINT = (
    "Check that the program uses the GPU, that it ends normally (a killed process loses its kernels), "
    "and that your --trace list has cuda."
)
# With any other flag, nsys would record a wait before the program too, or count time from its own start.
_WAITING_TRACES = {"cuda", "nvtx", "cublas", "cudnn"}
_WAITING_FLAGS = ("--cuda-graph-trace", "--cuda-memory-usage", "--stats", "-o", "--output")


def steps(flags: Flags, launch: Launch) -> list[Step]:
    machine = launch.machine
    tool, session = (
        machine.require("nsys"),
        flags.take("--session-new") or f"chisel-{launch.job_id}-{launch.node}".removesuffix("-0"),
    )
    stem = launch.report_stem(flags.take("-o", "--output"), "nsys")
    _add_defaults(flags, machine)
    # nsys counts whole seconds.
    for short, long, seconds in (
        ("-y", "--delay", launch.focus.delay_s),
        ("-d", "--duration", launch.focus.duration_s),
    ):
        if seconds:
            flags.default([f"{long}={math.ceil(seconds)}"], short)
    # The hook flushes by cuProfilerStop, which would also end a user's capture range.
    site = "" if flags.has("-c", "--capture-range") else python_site(machine)
    step = launch.step_under("nsys", [tool, "profile", *flags.words, f"--session-new={session}", "-o", stem], site)
    # A signal loses every kernel that is still in the program's buffers. This saves them.
    step["stop_argv"] = [tool, "stop", f"--session={session}"]
    step["grace_s"] = 5.0
    step["env"]["CHISEL_RECORD_TUNING"] = f"{launch.artifacts}/{TUNING}"
    if flags.has("-d", "--duration"):
        step["ended_codes"] = [128 + 15]
    export = '"$tool" export --type sqlite --quiet true --force-overwrite true -o "${report%.*}.sqlite" "$report"'
    if "nvtx" in (flags.value("-t", "--trace") or ""):  # its marks pair the two clocks
        follow_lines(step, launch)["env"]["CHISEL_OPERATORS"] = "1"
    return [step, launch.export_step("nsys", "*.[nq][sd]*rep", export)]


def _add_defaults(flags: Flags, machine: Machine) -> None:
    if flags.has("--command-file"):
        return
    flags.default(["--trace=cuda,nvtx"], "-t")
    if not flags.has(
        "-s", "--sample", "-b", "--backtrace", "--cudabacktrace", "--python-sampling", "--python-backtrace"
    ):
        flags.default(["--sample=none"])
        flags.default(["--cpuctxsw=none"])
    for flag in ("--cuda-graph-trace=node", "--trace-fork-before-exec=true"):
        if machine.supports("nsys", flag.partition("=")[0], if_unknown=True):
            flags.default([flag])
    if machine.supports("nsys", "--discard-environment"):
        flags.default(["--discard-environment=true"])
    # With JAX's and TensorFlow's TSL ranges in it, nsys 2025.3 makes a report that has no kernels.
    has_domains = machine.supports("nsys", "--nvtx-domain-", if_unknown=True) or machine.supports(
        "nsys", "--nvtx-domain-exclude"
    )
    if has_domains and "nvtx" in (flags.value("-t", "--trace") or ""):
        flags.default(["--nvtx-domain-exclude=TSL"], "--nvtx-domain-include")


def can_wait(flags: Flags, launch: Launch) -> bool:
    """Whether nsys may start before the program is ready."""
    traces = (flags.take("-t", "--trace") or "cuda").split(",")
    flags.take(*_WAITING_FLAGS)
    return _WAITING_TRACES.issuperset(traces) and not (flags.words or launch.focus.delay_s or launch.focus.duration_s)


def reports(artifacts: list[Path]) -> list[Path]:
    return [path.with_suffix(".sqlite") for path in artifacts if path.suffix in (".nsys-rep", ".qdrep")]


def ended_program(flags: Flags, code: int | None, output: str) -> bool:
    # nsys signals the whole group. A program that died alone, as from lack of memory, leaves its exit code.
    ends = flags.has("-d", "--duration") or flags.value("-c", "--capture-range") not in (None, "none")
    return ends and code in (None, 128 + 15)


def explain(output: str, artifacts: list[Path], machine: Machine) -> Failure | None:
    if any(path.suffix == ".qdstrm" for path in artifacts) and not reports(artifacts):
        hint = "Install libdw1 (Debian, Ubuntu) or elfutils-libs on the target, or a full Nsight Systems."
        return Failure("nsys recorded the run, but its importer could not make a report of it.", hint)
    if "Errors occurred while processing the raw events" in output:
        hint = "Try --nsys='--trace=cuda', or a newer Nsight Systems. profiler.log has its words."
        return Failure("nsys could not process its own recording, so events are missing.", hint)
    return None


PROFILER = Profiler(
    steps,
    vendor="nvidia",
    reports=reports,
    ended_program=ended_program,
    explain=explain,
    no_kernels_hint=_NO_KERNELS_HINT,
    tool=NSYS,
    counter_stage=COUNTER_STAGE,
    formats=("chisel.profilers.nsys.read", "chisel.profilers.nsys.read_stats"),
)
