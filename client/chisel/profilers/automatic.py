"""The automatic profile's second stage: a lean set of counters, for the kernels that its trace shows to matter.

They are chosen on the target, within the same job. So a detached run needs nobody, and no file can change in between.
"""

import glob
import json
import re
from pathlib import Path

from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.host import INSTALL_HINTS, Machine
from chisel.model.message import Message
from chisel.model.request import Focus
from chisel.model.run import Profile
from chisel.model.status import as_warning
from chisel.model.units import amount
from chisel.profilers.launch import Launch
from chisel.profilers.ncu import steps as ncu
from chisel.profilers.nsys import steps as nsys
from chisel_agent.pick_kernels import DEFAULT_BUDGET_S
from chisel_agent.protocol import Step

SUMMARY = "counters.json"
_ELAPSED = "avg.pct_of_peak_sustained_elapsed"
_UNITS = (
    "sm__throughput",
    "gpu__compute_memory_throughput",
    "gpu__dram_throughput",
    "l1tex__throughput",
    "lts__throughput",
    "sm__issue_active",
    "sm__pipe_tensor_cycles_active",
    "sm__pipe_fp64_cycles_active",
    "sm__pipe_fma_cycles_active",
    "sm__inst_executed_pipe_xu",
    "lts__d_atomic_input_cycles_active",
)
# With SourceCounters, whose counts for each instruction also give the FLOPs. One that a GPU lacks comes back as n/a.
_METRICS = (
    *(f"{unit}.{_ELAPSED}" for unit in _UNITS),
    "lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed",
    "gpu__time_duration.sum",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "sm__cycles_active.avg",
    "sm__cycles_elapsed.avg",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    "sm__maximum_warps_per_active_cycle_pct",
    "launch__waves_per_multiprocessor",
)
_QUIETLY = (
    '[ -z "$1" ] || export HOME="$1"; export PYTHONPATH="$2${PYTHONPATH:+:$PYTHONPATH}"; '
    'shift 2; exec "$@" >/dev/null 2>&1'
)


def check(focus: Focus) -> None:
    try:
        re.compile(focus.kernel or "")
    except re.error as error:
        raise UsageError(f"--kernel is not a regular expression: {error}.", "Put \\ before ( ) [ ] + * ?.") from error
    for flag, value in (("--top", focus.top), ("--duration", focus.duration_s), ("--budget", focus.budget_s)):
        if value is not None and not 0 < value < 1e7:
            raise UsageError(f"{flag} {value:g} cannot be met.", "Give a positive number.")
    if focus.delay_s is not None and not 0 <= focus.delay_s < 1e7:
        raise UsageError(f"--delay {focus.delay_s:g} cannot be met.", "Give seconds, from 0 up.")


def nvidia_steps(launch: Launch) -> list[Step]:
    machine, focus = launch.machine, launch.focus
    if problem := _why_not(machine):
        launch.warnings.append(f"Counters are missing: {problem} The timeline is diagnosed without them.")
        return []
    flags = ["--clock-control", "none", "--target-processes", "all", "--kernel-name-base", "mangled"]
    flags += [
        "--section",
        "SourceCounters",
        "--metrics",
        ",".join(_METRICS),
        "--import-source",
        "yes",
        "--apply-rules",
        "no",
    ]
    home = "" if "HOME" in launch.given else machine.facts["home"]
    request = {
        "trace": f"{glob.escape(launch.artifacts)}/*.sqlite",
        "summary": f"{launch.artifacts}/{SUMMARY}",
        "tuning": f"{launch.artifacts}/{nsys.TUNING}",
        "ncu": [machine.require("ncu"), *flags, "--export", launch.report_stem(None, "ncu")],
        "program": ["/bin/sh", "-c", _QUIETLY, "chisel", home, nsys.python_site(machine), *launch.argv],
        "timeout_s": launch.timeout_s,
        "budget_s": focus.budget_s or DEFAULT_BUDGET_S,
        **{name: getattr(focus, name) for name in ("kernel", "top", "range", "delay_s")},
    }
    script = f"{machine.facts['agent']}/chisel_agent/steps/count_nvidia.py"
    step: Step = {
        "name": "ncu",
        "kind": "counters",
        "argv": [machine.facts["agent_python"], "-I", "-S", "-B", script, json.dumps(request)],
        "env": {**ncu.environment(launch), **launch.own_home(), "CHISEL_REPLAY_TUNING": str(request["tuning"])},
        "stream": "progress",
        "grace_s": 10.0,
        "sudo": launch.sudo,
    }
    return [step, ncu.export_step(launch)]


def _why_not(machine: Machine) -> str | None:
    if not (machine.path_of("ncu") or machine.may_change):
        return f"{machine.target.name} has no ncu. {INSTALL_HINTS['ncu']} there."
    if not machine.supports("ncu", "--filter-mode", if_unknown=True):
        return f"ncu {machine.version_of('ncu')} cannot filter by launch shape. Install a newer one, or pass --ncu."
    return None


def remarks(step: Json, artifacts: list[Path], focus: Json, machine: Machine, profile: Profile) -> list[str]:
    """Why counters are missing or cut short, if they are. None of it fails the run."""
    found = _failures(
        step, artifacts, focus, machine, {kernel.name for kernel in profile.kernels if kernel.counted_launches}
    )
    if any(re.search("(?i)[nr]ccl", kernel.name) for kernel in profile.kernels):
        found.append("Collectives have no counters: a profiler hangs when it replays one, so they are left out.")
    return found


def counters_missing(quote: str) -> Message:
    return Message("Counters are missing.", "counters_missing", quote=quote, joiner=": ")


def _failures(step: Json, artifacts: list[Path], focus: Json, machine: Machine, counted: set[str]) -> list[str]:
    path = next((path for path in artifacts if path.name == SUMMARY), None)
    try:
        summary = json.loads(path.read_bytes()) if path else {}
    except ValueError:
        summary = {}
    output = str(summary.get("output", step.get("tail", "")))
    if known := ncu.explain(output, artifacts, machine):
        return [as_warning(known)]
    if step.get("stopped") == "cancelled":
        return []
    if not summary or "problem" in summary:
        return [counters_missing(f"{summary.get('problem') or step.get('stopped') or output.strip()[-300:]}.")]
    if not summary["chosen"]:
        steering = [f"--{name} {focus[name]!r}" for name in ("kernel", "range") if focus.get(name) is not None]
        return [f"Counters are missing: no traced kernel fits {' and '.join(steering)}."] if steering else []
    if summary["stopped"] == "budget":
        return [
            (
                f"The counters' time ran out after {amount(summary['results'], 'launch')}. "
                "--budget raises it; --top lowers the need."
            )
        ]
    if missing := set(summary["chosen"]) - counted:
        said = next(iter(re.findall(r"==ERROR== *(.*)", output)), "It did not launch them.")
        text = f"Counters are missing for {len(missing)} of the chosen kernels, from the program's second run."
        return [Message(text, "counters_missing", quote=said, joiner=": ")]
    return []
