"""The counter stage of an automatic profile on NVIDIA: ncu collects a few metrics for the kernels that matter."""

import glob
import json

from chisel.model.host import Machine
from chisel.profilers import automatic
from chisel.profilers.base import CounterStage
from chisel.profilers.launch import WAIT_FOR_TURN, Launch
from chisel.profilers.ncu import steps as ncu
from chisel_agent.protocol import Step
from chisel_agent.tools import NCU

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
# The FLOPs come from the SourceCounters section. A metric that a GPU lacks comes back as n/a.
_METRICS = (
    *(f"{unit}.{_ELAPSED}" for unit in _UNITS),
    "lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed",
    "gpu__time_duration.sum",
    "dram__bytes.sum",  # gb202 lacks the next two
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "sm__cycles_active.avg",
    "sm__cycles_elapsed.avg",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    "sm__maximum_warps_per_active_cycle_pct",
    "launch__waves_per_multiprocessor",
)
_RUN_SILENTLY = WAIT_FOR_TURN + (
    '[ -z "$1" ] || export HOME="$1"; export PYTHONPATH="$2${PYTHONPATH:+:$PYTHONPATH}"; '
    'shift 2; exec "$@" >/dev/null 2>&1'
)


def steps(launch: Launch) -> list[Step]:
    machine = launch.machine
    if problem := _why_unavailable(machine):
        launch.warnings.append(f"Counters are missing: {problem} The timeline is diagnosed without them.")
        return []
    flags = ["--clock-control", "none", "--target-processes", "all", "--kernel-name-base", "mangled"]
    flags += ["--section", "SourceCounters", "--metrics", ",".join(_METRICS)]
    flags += ["--import-source", "yes", "--apply-rules", "no"]
    home = "" if "HOME" in launch.given else machine.facts["home"]
    request = {
        **automatic.counter_request(launch),
        "trace": f"{glob.escape(launch.artifacts)}/*.sqlite",
        "tuning": f"{launch.artifacts}/{automatic.TUNING}",
        "ncu": [machine.require("ncu"), *flags, "--export", launch.report_stem(None, "ncu")],
        "report": f"{launch.artifacts}/ncu",
        "program": ["/bin/sh", "-c", _RUN_SILENTLY, "chisel", home, automatic.python_site(machine), *launch.argv],
        "timeout_s": launch.timeout_s,
        "traced_status": f"{launch.job}/nsys.status",
        "preview": f"{launch.job}/preview",
    }
    step: Step = {
        "name": "ncu",
        "kind": "counters",
        "argv": [*machine.script_argv("chisel_agent/steps/count_nvidia.py"), json.dumps(request)],
        "env": {**ncu.environment(launch), **launch.own_home(), "CHISEL_REPLAY_TUNING": request["tuning"]},
        "stream": "progress",
        "grace_s": 10.0,
        "sudo": launch.sudo,
    }
    return [step, ncu.export_step(launch, with_raw_page=False)]


def _why_unavailable(machine: Machine) -> str | None:
    if not (machine.path_of("ncu") or machine.may_change):
        return f"{machine.target.name} has no ncu. {NCU.install_hint} there."
    if not machine.supports("ncu", "--filter-mode", if_unknown=True):
        return f"ncu {machine.version_of('ncu')} cannot filter by launch shape. Install a newer one, or pass --ncu."
    return None


COUNTER_STAGE = CounterStage(NCU, steps)
