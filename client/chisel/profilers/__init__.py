"""The registry of profilers. chisel's own and those of plug-ins are all a Profiler."""

from chisel import plugins
from chisel.errors import TargetError, UsageError
from chisel.model.host import Machine
from chisel.profilers.base import Profiler
from chisel.profilers.memory import steps as memory
from chisel.profilers.ncu import steps as ncu
from chisel.profilers.nsys import steps as nsys
from chisel.profilers.rocprofv3 import steps as rocprofv3
from chisel.profilers.torch import steps as torch

VENDOR_NAMES = {"nvidia": "NVIDIA", "amd": "AMD"}
# In the order in which they run. Traces go first: counter passes are slower, and likelier to be refused.
BUILT_IN = {
    "nsys": nsys.PROFILER,
    "torch": torch.PROFILER,
    "ncu": ncu.PROFILER,
    "rocprofv3": rocprofv3.PROFILER,
    "memory": memory.PROFILER,
}
# Of those that are programs on the target.
VENDORS = {name: profiler.vendor for name, profiler in BUILT_IN.items() if profiler.vendor}


def find(name: str) -> Profiler:
    return plugins.find(name, BUILT_IN, Profiler, "chisel.profilers", "profiler")


def in_order(chosen: dict[str, str]) -> list[str]:
    return [name for name in {**BUILT_IN, **chosen} if name in chosen]


def choose(named: dict[str, str], source_vendor: str | None, machine: Machine) -> dict[str, str]:
    """The profilers to run, with their flags. With none named, the one that traces this GPU."""
    vendor = machine.gpu.vendor or source_vendor
    for name in named:
        if vendor and vendor != (own := find(name).vendor or vendor):
            right = " or ".join(f"--{other}" for other in VENDORS if vendor == VENDORS[other])
            subject = (
                f"{machine.target.name} has {machine.gpu.name}" if machine.gpu.vendor else "the source is not for one"
            )
            message = f"{name} profiles {VENDOR_NAMES.get(own, own)} GPUs, and {subject}."
            raise UsageError(message, f"Use {right}, or choose another --host.")
    if named:
        return named
    if vendor is None and not machine.may_change and not any(map(machine.path_of, VENDORS)):
        message = f"{machine.target.name} has no GPU and no profiler: {machine.facts['gpu_problem']}."
        raise TargetError(message, "Choose another --host, or run `chisel doctor` for the fix.")
    only_amd = machine.path_of("rocprofv3") and not machine.path_of("nsys")
    return {"rocprofv3" if vendor == "amd" or (vendor is None and only_amd) else "nsys": ""}
