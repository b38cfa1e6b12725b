"""PyTorch's own profiler, on either vendor's GPU: operators, their shapes and the kernels that they launch."""

from pathlib import Path

from chisel.model.run import Profile
from chisel.profilers.base import Profiler
from chisel.profilers.flags import Flags
from chisel.profilers.launch import Launch
from chisel.profilers.lines.steps import follow_lines
from chisel_agent.protocol import Step

_NO_KERNELS_HINT = (
    "Check that the program uses the GPU through PyTorch, and outlasts any --delay. chisel's hook is on "
    "PYTHONPATH, so give your own with -e, and start Python without -I, -E or -S."
)


def steps(flags: Flags, launch: Launch) -> list[Step]:
    focus, agent = launch.focus, launch.machine.facts["agent"]
    script = [launch.machine.facts["agent_python"], "-I", "-S", "-B", f"{agent}/chisel_agent/steps/trace_torch.py"]
    window = [str(seconds or 0) for seconds in (focus.delay_s, focus.duration_s)]
    step = launch.step_under("torch", [*script, *window], f"{agent}/chisel_probes/torch_site")
    step["label"] = "Running under PyTorch's profiler"
    step["env"] |= {"CHISEL_TORCH_CONTROL": f"{launch.job}/torch", "CHISEL_TORCH_TRACES": f"{launch.artifacts}/torch"}
    step["stop_argv"] = script
    if focus.duration_s:
        step["ended_codes"] = [128 + 15]
    return [follow_lines(step, launch)]


def reports(artifacts: list[Path]) -> list[Path]:
    return [path for path in artifacts if path.name.endswith(".pt.trace.json.gz")]


def ended_program(flags: Flags, code: int | None, output: str) -> bool:
    return "chisel stopped the program" in output


def remarks(flags: Flags, profile: Profile) -> list[str]:
    if profile.operators:
        return []
    return ["No kernel was launched by a PyTorch operator on the main thread, so no operators are listed."]


PROFILER = Profiler(
    steps,
    reports=reports,
    ended_program=ended_program,
    remarks=remarks,
    no_kernels_hint=_NO_KERNELS_HINT,
    formats=("chisel.profilers.torch.read",),
)
