"""Nsight Compute: hardware counters of NVIDIA kernels."""

import shlex
from pathlib import Path

from chisel.model.host import Machine
from chisel.model.run import Profile
from chisel.model.status import Failure
from chisel.profilers.base import Profiler
from chisel.profilers.flags import Flags
from chisel.profilers.launch import COUNTER_LIMIT_S, Launch
from chisel_agent.protocol import Step
from chisel_agent.tools import NCU

_NO_KERNELS_HINT = (
    "Check that the program uses the GPU, and that your kernel filter and --launch-skip leave some launch."
)

_SASS, _SOURCE = ".sass.csv", ".source.csv"
_MOST_LAUNCHES = 10
_FIRST_LAUNCHES = "|".join(str(number + 1) for number in range(_MOST_LAUNCHES))
_NOT_COLLECTIVES = "regex:^(?!.*nccl).*$"  # replaying one waits for ever for the other ranks
# JAX and TensorFlow take most of the GPU's memory at start, and ncu would save all of it for every kernel.
_ALLOCATE_ON_DEMAND = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_REPORTS = (".ncu-rep", ".ncu-repz")  # the second is the default of ncu 2026.3
_NAME_FILTERS = ("-k", "--kernel-name", "--kernel-id")
_LAUNCH_FILTERS = (
    *("-c", "--launch-count", "-s", "--launch-skip", "--launch-skip-before-match", "--filter-mode"),
    *("--nvtx-include", "--range-filter", "--profile-from-start", "--graph-profiling"),
)


def steps(flags: Flags, launch: Launch) -> list[Step]:
    machine = launch.machine
    tool, stem = machine.require("ncu"), launch.report_stem(flags.take("-o", "--export"), "ncu")
    if _is_bounded_by_us(flags):
        # By mangled name, so that each instance of a template is counted.
        flags.default(["--kernel-name-base", "mangled"])
        flags.words += ["--kernel-id", f"::{_NOT_COLLECTIVES}:^({_FIRST_LAUNCHES})$"]
    elif not _replays_ranges(flags) and not flags.has("--communicator"):
        flags.default(["--kernel-name", _NOT_COLLECTIVES], *_NAME_FILTERS)
    flags.default(["--clock-control", "none"])
    if flags.take("--target-processes") not in (None, "all"):
        launch.warnings.append("ncu follows all processes, because chisel starts the program through a shell.")
    if machine.facts.get("counters_restricted") and not machine.facts["is_root"] and not launch.sudo:
        launch.warnings.append("This driver lets only root read counters, so ncu will probably be refused.")
    step = launch.step_under("ncu", [tool, *flags.words, "--target-processes", "all", "--export", stem])
    step.update({"timeout_s": launch.timeout_s or COUNTER_LIMIT_S, "grace_s": 10.0, "sudo": launch.sudo})
    step["env"].update(environment(launch))
    return [step, export_step(launch)]


def environment(launch: Launch) -> dict[str, str]:
    return launch.unless_given(_ALLOCATE_ON_DEMAND)


def export_step(launch: Launch, *, with_raw_page: bool = True) -> Step:
    """Exports the metrics, and each instruction's counts and source line.

    NVIDIA's Python module reads the report once. Where that is missing or fails, ncu exports three pages side by side.
    """
    full_names = " --rename-kernels 0" if launch.machine.supports("ncu", "--rename-kernels") else ""
    start = f'"$tool" --import "$report" --csv --print-units base{full_names} --page'
    pages = [("raw", ".csv"), ("source --print-source sass", _SASS), ("source --print-source cuda,sass", _SOURCE)]
    raw, sass, source = (f'{start} {page} >"${{report%.*}}{ending}"' for page, ending in pages)
    once = shlex.join(launch.machine.script_argv("chisel_agent/steps/export_ncu.py"))
    once += ' "$report" "${report%.*}.json" "$tool"'
    script = f"{once} 2>/dev/null || {{ {sass} & {source} & {raw}; }}"
    if with_raw_page:
        script = f"{{ {once} --code-only 2>/dev/null || {{ {sass} & {source}; wait; }}; }} & {raw}"
    return launch.export_step("ncu", "*.ncu-rep*", f"{{ {script}; code=$?; wait; [ $code = 0 ]; }}")


def _replays_ranges(flags: Flags) -> bool:
    return "range" in (flags.value("--replay-mode") or "")


def _is_bounded_by_us(flags: Flags) -> bool:
    return not flags.has(*_NAME_FILTERS, *_LAUNCH_FILTERS, "--communicator") and not _replays_ranges(flags)


def reports(artifacts: list[Path]) -> list[Path]:
    pages = [path for path in artifacts if path.name.endswith((_SASS, _SOURCE)) and _has_instructions(path)]
    for report in (path for path in artifacts if path.suffix in _REPORTS):
        exports = [report.with_suffix(suffix) for suffix in (".csv", ".json")]
        pages[:0] = [path for path in exports if path in artifacts] or exports[:1]
    return pages


def _has_instructions(path: Path) -> bool:
    """Without line information, the source page holds only warnings."""
    with path.open("rb") as file:
        return any(b'"Address"' in line for line in file)


def ended_program(flags: Flags, code: int | None, output: str) -> bool:
    return (
        flags.has("--kill") and "Trying to shutdown target application" in output and "Failed to profile" not in output
    )


def explain(output: str, artifacts: list[Path], machine: Machine) -> Failure | None:
    if "ERR_NVGPUCTRPERM" in output:
        return Failure("Counters are missing: the driver refused ncu (ERR_NVGPUCTRPERM).", permission_fix(machine))
    if "sudo:" in output:
        hint = (
            "Allow sudo without a password there, or drop --sudo and ask the owner to open the counters to all users."
        )
        return Failure("Counters are missing: sudo refused to start ncu, and chisel never waits for a password.", hint)
    if "driver resource was unavailable" in output:
        hint = "Another profiler or DCGM holds them. Wait for it, or ask the owner to run `dcgmi profile --pause`."
        return Failure("Counters are missing: they are in use.", hint)
    if "LibraryNotLoaded" in output or "not compatible with" in output:
        hint = (
            "Use an ncu that matches the driver ([hosts.NAME.tools] in the config). Some sandboxes offer no counters."
        )
        return Failure("Counters are missing: ncu could not load the driver's profiling library.", hint)
    return None


def permission_fix(machine: Machine) -> str:
    open_to_all = "put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in /etc/modprobe.d and reboot"
    if machine.facts["is_root"]:
        fix = f"Root in a container is not enough: start it with --cap-add=SYS_ADMIN, or on its host {open_to_all}."
    elif machine.path_of("sudo"):
        fix = f"If sudo needs no password there, add --sudo. Otherwise ask the owner to {open_to_all}."
    else:
        fix = f"Ask the machine's owner to {open_to_all}."
    return f"{fix} --nsys needs no permission."


def remarks(flags: Flags, profile: Profile) -> list[str]:
    found = []
    if _is_bounded_by_us(flags) and any((k.counted_launches or 0) >= _MOST_LAUNCHES for k in profile.kernels):
        found.append(
            f"ncu counted at most {_MOST_LAUNCHES} launches of each kernel; --ncu='-c N' or '-k NAME' chooses others."
        )
    if any("nccl" in kernel.name and not kernel.counted_launches for kernel in profile.kernels):
        found.append("NCCL collectives have no counters: ncu hangs when it replays one, so they are left out.")
    return found


PROFILER = Profiler(
    steps,
    vendor="nvidia",
    reports=reports,
    ended_program=ended_program,
    explain=explain,
    remarks=remarks,
    no_kernels_hint=_NO_KERNELS_HINT,
    tool=NCU,
    formats=(
        "chisel.profilers.ncu.read_rep",
        "chisel.profilers.ncu.read_json",
        "chisel.profilers.ncu.read_source",
        "chisel.profilers.ncu.read_csv",
        "chisel.profilers.ncu.read_text",
    ),
)
