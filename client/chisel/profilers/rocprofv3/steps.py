"""rocprofv3: the timeline and counters of an AMD GPU, from ROCm 6.2 on."""

import json
import math
import posixpath
import re
from pathlib import Path

from chisel.model.host import Machine
from chisel.model.message import Message
from chisel.model.run import Profile
from chisel.model.status import Failure
from chisel.profilers.automatic import counter_request, python_site
from chisel.profilers.base import CounterStage, Profiler
from chisel.profilers.flags import Flags
from chisel.profilers.launch import COUNTER_LIMIT_S, Launch
from chisel.profilers.lines.steps import follow_lines
from chisel_agent.protocol import Step
from chisel_agent.tools import ROCPROFV3

_NO_KERNELS_HINT = (
    "Check that the program uses the GPU, and that its worker processes end normally: results are written at exit."
)

_TRACE = ["--kernel-trace", "--memory-copy-trace", "--hip-runtime-trace", "--marker-trace", "--stats"]
_TRACES_KERNELS = ("--kernel-trace", "-s", "--sys-trace", "-r", "--runtime-trace")
_FOR_EVER_S = 10**6
# A pass holds eight SQ counters, four TCC and two GRBM.
_PASSES = (
    (
        *("TCC_EA0_RDREQ_sum", "TCC_EA0_RDREQ_32B_sum", "TCC_BUBBLE_sum", "GRBM_GUI_ACTIVE"),
        *(f"SQ_INSTS_VALU_MFMA_MOPS_{kind}" for kind in ("F16", "BF16", "F32", "F64", "F8", "I8")),
        *("SQ_VALU_MFMA_BUSY_CYCLES", "SQ_WAVE_CYCLES"),
    ),
    (
        *("TCC_EA0_WRREQ_sum", "TCC_EA0_WRREQ_64B_sum", "TCC_HIT_sum", "TCC_MISS_sum"),
        *(f"SQ_INSTS_VALU_{name}_{kind}" for kind in ("F16", "F32") for name in ("ADD", "MUL", "TRANS", "FMA")),
    ),
    (
        *(f"SQ_INSTS_VALU_{name}_F64" for name in ("ADD", "MUL", "TRANS", "FMA")),
        *("SQ_LDS_BANK_CONFLICT", "SQ_LDS_IDX_ACTIVE", "SQ_ACTIVE_INST_VALU", "SQ_THREAD_CYCLES_VALU"),
    ),
)
# Those are gfx942's. Other architectures have these in their place, or lack them.
_OTHER_COUNTERS: dict[str, dict[str, str | None]] = {
    "gfx950": {"TCC_EA0_RDREQ_sum": "TCC_EA0_RDREQ_64B_sum", "TCC_BUBBLE_sum": "TCC_EA0_RDREQ_128B_sum"},
    "gfx90a": {
        **{f"TCC_EA0_{name}_sum": f"TCC_EA_{name}_sum" for name in ("RDREQ", "RDREQ_32B", "WRREQ", "WRREQ_64B")},
        **dict.fromkeys(("TCC_BUBBLE_sum", "SQ_INSTS_VALU_MFMA_MOPS_F8")),
    },
}
# What is printed when two copies of ROCm meet in one process. It may hang after that.
CLASH = r"CONFIGURATION_LOCKED|CommandLine Error: Option '[^']*' registered more than once"
CLASH_FAILURE = Failure(
    "rocprofv3 clashes with the ROCm that the program's PyTorch wheel bundles.",
    "Use --torch, or name the rocprofv3 of the wheel's own ROCm under [hosts.NAME.tools] in the config.",
)
_PLAIN_WORDS = re.compile(r"(?!(cd|exit|exec|export|source|time|ulimit|\.)( |$))[\w./+-]+( +[\w./=:,+@%-]+)*")


def steps(flags: Flags, launch: Launch) -> list[Step]:
    passes = _take_passes(flags)
    counts = bool(passes) or flags.has("-i", "--input")
    if not counts and not flags.has(*_TRACES_KERNELS):
        has_trace = any(word.endswith("-trace") for word in flags.words)
        flags.words += [flag for flag in _TRACE[: 1 if has_trace else None] if flag not in flags.words]
    _steer_output(flags, launch)
    _delay(flags, launch)
    directory = f"{launch.artifacts}/rocprofv3"
    if not passes:
        return [_step(flags.words, directory, launch, counts)]
    # One run for each --pmc: before ROCm 7.13 a repeated flag keeps only its last list.
    planned: list[Step] = []
    for number, counters in enumerate(passes, 1):
        chosen = ["--pmc", *counters]
        if not launch.machine.supports("rocprofv3", "--pmc", if_unknown=True):
            chosen = ["-i", f"{launch.job}/pmc_{number}.txt"]
            line = ["echo", "pmc:", *counters]
            planned.append({"name": "rocprofv3", "kind": "export", "argv": line, "stdout_file": chosen[1]})
        planned.append(_step([*chosen, *flags.words], f"{directory}/pass_{number}", launch, counts))
    return planned


def counter_steps(launch: Launch) -> list[Step]:
    """The automatic profile's second stage, after the steps of a trace."""
    machine = launch.machine
    if not (machine.gpu.architecture or "gfx9").startswith("gfx9"):
        launch.warnings.append(
            f"Counters are missing: chisel knows those of Instinct GPUs, and this is a {machine.gpu.architecture}. "
            "Name its own with --rocprofv3='--pmc NAME...'."
        )
        return []
    others = _OTHER_COUNTERS.get(machine.gpu.architecture or "", {})
    request = {
        "program": _program(launch),
        "passes": [[own for name in names if (own := others.get(name, name))] for names in _PASSES],
        "format": _format(machine),
        "has_pmc": machine.supports("rocprofv3", "--pmc", if_unknown=True),
        "has_filters": machine.supports("rocprofv3", "--kernel-iteration-range", if_unknown=True),
        "folder": f"{launch.artifacts}/rocprofv3",
        "began": f"{launch.job}/began",
        **counter_request(launch),
    }
    argv = [*machine.script_argv("chisel_agent/steps/count_amd.py"), machine.require("rocprofv3"), json.dumps(request)]
    step: Step = {"name": "rocprofv3", "kind": "counters", "argv": argv, "stream": "progress", "grace_s": 20.0}
    return [_prefer_own(step, machine)]


def _delay(flags: Flags, launch: Launch) -> None:
    focus = launch.focus
    if focus.delay_s and launch.machine.supports("rocprofv3", "--collection-period", if_unknown=True):
        # The program is stopped at the end, so the collection period needs no end of its own.
        flags.default(["--collection-period", f"{math.ceil(focus.delay_s)}:{_FOR_EVER_S}:1"], "-p", "-P")
    elif focus.delay_s:
        launch.warnings.append("This rocprofv3 cannot start late (ROCm 6.4 can), so the trace includes the --delay.")


def _program(launch: Launch) -> list[str]:
    argv = launch.argv
    if argv[:2] == [launch.machine.shell, "-c"] and len(argv) == 3 and _PLAIN_WORDS.fullmatch(argv[2]):
        return argv[2].split()  # the profiler loads itself into every process, so spare it a shell
    return argv


def _take_passes(flags: Flags) -> list[list[str]]:
    passes = []
    while counters := flags.take_list("--pmc"):
        passes.append(counters)
    return passes


def _prefer_own(step: Step, machine: Machine) -> Step:
    """AMD's PyTorch wheels bring their own ROCm, which only its own rocprofv3 can trace."""
    return step if "rocprofv3" in machine.target.tools else {**step, "replaceable": machine.require("rocprofv3")}


def _format(machine: Machine) -> str:
    """AMD has deprecated the CSV output, which is the quicker to read while it lasts."""
    return "rocpd" if machine.supports("rocprofv3", "rocpd") and not machine.supports("rocprofv3", "csv") else "csv"


def _steer_output(flags: Flags, launch: Launch) -> None:
    formats = flags.take_list("--output-format", "-f") or []
    flags.words += ["--output-format", *dict.fromkeys([*formats, _format(launch.machine)])]
    if flags.take("-d", "--output-directory"):
        launch.warnings.append("rocprofv3's -d is ignored: its files come home in the run's artifacts.")
    if prefix := posixpath.basename(flags.take("-o", "--output-file") or ""):
        # Child processes would overwrite each other's files.
        flags.words += ["-o", prefix if "%pid%" in prefix else f"{prefix}_%pid%"]


def _step(words: list[str], directory: str, launch: Launch, counts: bool) -> Step:
    argv = launch.line_buffered([launch.machine.require("rocprofv3"), *words, "-d", directory, "--", *_program(launch)])
    if duration_s := launch.focus.duration_s:
        limit_s = math.ceil(launch.focus.delay_s or 0) + duration_s
        argv = [*launch.machine.script_argv("chisel_agent/steps/time_limit.py"), str(limit_s), *argv]
    step: Step = {
        "name": "rocprofv3",
        "kind": "program",
        "label": "Running under rocprofv3",
        "argv": argv,
        "timeout_s": launch.timeout_s or (COUNTER_LIMIT_S if counts else None),
        "grace_s": 20.0,  # it writes its results after SIGINT
        "stop_on": CLASH,
    }
    if not (counts or launch.focus.no_lines):
        follow_lines(step, launch)["python_site"] = python_site(launch.machine)
    return _prefer_own(step, launch.machine)


def reports(artifacts: list[Path]) -> list[Path]:
    traces = (f"{kind}_trace.csv" for kind in ("kernel", "memory_copy", "hip_api", "marker_api"))
    endings = (*traces, "counter_collection.csv", "agent_info.csv", "results.db")
    return [path for path in artifacts if path.name.endswith(endings)]


def explain(output: str, artifacts: list[Path], machine: Machine) -> Failure | None:
    if re.search(CLASH, output):
        return CLASH_FAILURE
    if "exceeds the capabilities of the hardware" in output:
        return Failure("Those counters do not fit in one pass.", "Split them over several --pmc flags.")
    # Its output shares a stream with the program's, which may use the same words.
    refusal = re.search(r"(?m)^(?:\S*rocprofv3\S*: error|(?:\[rocprofv3\] )?Fatal error): *(.*)", output)
    if refusal and not artifacts:
        message = Message("rocprofv3 refused to start.", quote=f"{refusal[1].rstrip('.')}.", joiner=": ")
        return Failure(message, "Check the flags given with --rocprofv3.")
    return None


def remarks(flags: Flags, profile: Profile) -> list[str]:
    """An unknown counter is only a line in rocprofv3's log."""
    returned = {name for kernel in profile.kernels for name in kernel.metrics}
    missing = [name for counters in _take_passes(flags) for name in counters if name not in returned]
    return (
        [f"These counters did not come back: {', '.join(missing)}. `rocprofv3 -L` lists the names."] if missing else []
    )


PROFILER = Profiler(
    steps,
    vendor="amd",
    reports=reports,
    explain=explain,
    remarks=remarks,
    no_kernels_hint=_NO_KERNELS_HINT,
    tool=ROCPROFV3,
    counter_stage=CounterStage(ROCPROFV3, counter_steps),
    formats=(
        "chisel.profilers.rocprofv3.read_v1",
        "chisel.profilers.rocprofv3.read_csv",
        "chisel.profilers.rocprofv3.read_db",
        "chisel.profilers.rocprofv3.read_json",
    ),
)
