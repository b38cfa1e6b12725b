"""The registry of profilers, and the choice of those that a run uses."""

from collections.abc import Iterable

from chisel import plugins
from chisel.errors import TargetError, UsageError
from chisel.model.host import Machine
from chisel.profilers.base import CounterStage, Profiler
from chisel.profilers.launch import Launch
from chisel.profilers.memory import steps as memory
from chisel.profilers.ncu import steps as ncu
from chisel.profilers.nsys import steps as nsys
from chisel.profilers.rocprofv3 import steps as rocprofv3
from chisel.profilers.torch import steps as torch
from chisel_agent.protocol import Step

VENDOR_NAMES = {"nvidia": "NVIDIA", "amd": "AMD"}
# They run in this order. Traces go first, because counter passes are slower and more likely to be refused.
BUILT_IN = {
    "nsys": nsys.PROFILER,
    "torch": torch.PROFILER,
    "ncu": ncu.PROFILER,
    "rocprofv3": rocprofv3.PROFILER,
    "memory": memory.PROFILER,
}
VENDORS = {name: profiler.vendor for name, profiler in BUILT_IN.items() if profiler.vendor}


def find(name: str) -> Profiler:
    return plugins.find(name, BUILT_IN, Profiler, "chisel.profilers", "profiler")


def in_order(chosen: dict[str, str]) -> list[str]:
    return [name for name in {**BUILT_IN, **chosen} if name in chosen]


def choose(named: dict[str, str], source_vendor: str | None, machine: Machine) -> dict[str, str]:
    """Returns the profilers to run, with their flags. With none named, that is the one that traces this GPU."""
    vendor = machine.gpu.vendor or source_vendor
    if named:
        if vendor:
            _check_vendor(named, vendor, machine)
        return named
    tracers = [name for name, profiler in BUILT_IN.items() if profiler.counter_stage]
    if vendor:
        return {next(name for name in tracers if VENDORS[name] == vendor): ""}
    installed = [name for name, profiler in BUILT_IN.items() if profiler.tool and machine.path_of(profiler.tool.name)]
    if not installed and not machine.may_change:
        message = f"{machine.target.name} has no GPU and no profiler: {machine.facts['gpu_problem']}."
        raise TargetError(message, "Choose another --host, or run `chisel doctor` for the fix.")
    return {next((name for name in tracers if name in installed), tracers[0]): ""}


def _check_vendor(names: Iterable[str], vendor: str, machine: Machine) -> None:
    for name in names:
        needed = find(name).vendor
        if needed and needed != vendor:
            found = "the source is for another vendor's"
            if machine.gpu.vendor:
                found = f"{machine.target.name} has {machine.gpu.name}"
            suitable = " or ".join(f"--{other}" for other in VENDORS if VENDORS[other] == vendor)
            message = f"{name} profiles {VENDOR_NAMES.get(needed, needed)} GPUs, and {found}."
            raise UsageError(message, f"Use {suitable}, or choose another --host or --gpu-type.")


def counter_steps(chosen: Iterable[str], launch: Launch) -> list[Step]:
    """Returns the second stage of an automatic profile."""
    return [step for stage in _counter_stages(chosen) for step in stage.steps(launch)]


def tools_needed(named: dict[str, str], machine: Machine) -> list[str]:
    """Returns the programs that the built-in profilers of a run need on the target."""
    chosen = [name for name in choose(named, None, machine) if name in BUILT_IN]
    tools = [BUILT_IN[name].tool for name in chosen]
    if not named:
        tools += [stage.tool for stage in _counter_stages(chosen)]
    return [tool.name for tool in tools if tool]


def _counter_stages(names: Iterable[str]) -> list[CounterStage]:
    return [stage for name in names if (stage := BUILT_IN[name].counter_stage)]
