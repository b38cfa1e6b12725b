"""chisel's own memory tracer: which data the kernels touch on NVIDIA, and who holds memory on either vendor's GPU."""

import glob
import json
import re
from dataclasses import dataclass
from pathlib import Path

from chisel.errors import UsageError
from chisel.model.host import Machine
from chisel.model.status import Failure
from chisel.profilers.base import Profiler
from chisel.profilers.flags import Flags
from chisel.profilers.launch import Launch
from chisel_agent.protocol import Step

RECORDING = "memory.jsonl.gz"
_DEFAULT_ACCESSES, _MOST_ACCESSES = 10_000, 1_000_000


@dataclass(frozen=True)
class Wanted:
    tools: list[str]
    probes: list[str]
    settings: dict[str, str]  # for the tracer


def wanted(flags: Flags) -> Wanted:
    from chisel.analysis import memory

    names = memory.names_in(flags.take("--tools") or "")
    probes = {probe for name in names for probe in memory.find(name).probes}
    settings = {"ACCESSES": str(_DEFAULT_ACCESSES)}
    for name, most in (("launches", 10**9), ("sample", 10**9), ("accesses", _MOST_ACCESSES)):
        if (text := flags.take(f"--{name}")) is not None:
            if not (re.fullmatch("[0-9]{1,10}", text) and 1 <= int(text) <= most):
                raise UsageError(f"--{name} {text} is out of range.", f"Give a whole number from 1 to {most:,}.")
            settings[name.upper()] = text
    if (block := flags.take("--block")) is not None:
        if not re.fullmatch("[0-9]{1,9}(,[0-9]{1,9}){0,2}", block):
            raise UsageError(f"--block {block} is no block's index.", "Give X, or X,Y, or X,Y,Z.")
        settings["BLOCK"] = block
    if flags.words:
        hint = "It takes --tools, --launches, --sample, --block and --accesses."
        raise UsageError(f"The memory tracer has no flag {flags.words[0]}.", hint)
    return Wanted(names, sorted({"accesses", *probes}) if probes else [], settings)


def steps(flags: Flags, launch: Launch) -> list[Step]:
    from chisel.profilers.memory.read import heading

    asked, machine, focus = wanted(flags), launch.machine, launch.focus
    if machine.gpu.vendor == "amd" and asked.probes:
        message = (
            f"On AMD GPUs the memory tracer follows only allocations, and {machine.target.name} has {machine.gpu.name}."
        )
        raise UsageError(message, "Use --memory=timeline, or an NVIDIA GPU for the other tools.")
    folder, own = f"{launch.job}/memory", machine.folder("workspaces")
    settings = {**asked.settings, "PROBES": ",".join(asked.probes), "FOLDER": folder, "OWN": own}
    # A search needs no leading .*, and with one C++ takes seconds over a long name.
    pattern = re.sub(r"(^|(?<!\\)\|)\.\*(?![?+*{])", r"\1", focus.kernel or "")
    request = {
        "vendor": machine.gpu.vendor or "nvidia",
        "nvcc": machine.path_of("nvcc") or "nvcc",
        "architectures": sorted({gpu["architecture"] for gpu in machine.facts["gpus"] if gpu.get("architecture")}),
        "cache": machine.folder("builds"),
        "delay_s": focus.delay_s or 0,
        "duration_s": focus.duration_s or 0,
        "settings": settings | {name: text for name, text in (("KERNEL", pattern), ("RANGE", focus.range)) if text},
    }
    probes = f"{machine.facts['agent']}/chisel_probes"
    python = [machine.facts["agent_python"], "-I", "-S", "-B"]
    step = launch.step_under(
        "memory", [*python, f"{probes}/memory/start.py", json.dumps(request)], f"{probes}/torch_site"
    )
    step["label"] = "Running under the memory tracer, which is compiled at its first use"
    if focus.duration_s:
        step["ended_codes"] = [128 + 2]
    finish = [
        *python,
        f"{probes}/memory/finish.py",
        folder,
        f"{launch.artifacts}/{RECORDING}",
        heading(asked.tools, asked.probes),
        own,
    ]
    export: Step = {"name": "memory", "kind": "export", "argv": finish, "stream": "profiler"}
    return [step, {**export, "needs_file": f"{glob.escape(folder)}/*.jsonl", "timeout_s": 600.0}]


def explain(output: str, artifacts: list[Path], machine: Machine) -> Failure | None:
    found = re.search(r"(?m)^chisel-memory: (\[.*\])$", output)
    if found:
        message, hint = json.loads(found[1])
        return Failure(f"{machine.target.name}: {message}", hint)
    return None


PROFILER = Profiler(
    steps,
    reports=lambda artifacts: [path for path in artifacts if path.name == RECORDING],
    check=wanted,
    explain=explain,
    no_kernels_hint=(
        "Check that the program uses the GPU, and that `compute-sanitizer` works on the target: "
        "some sandboxes and virtual GPUs refuse it."
    ),
    formats=("chisel.profilers.memory.read",),
)
