"""Turns on the probe that logs Python lines, in a step that traces the program."""

from pathlib import Path

from chisel.profilers.launch import Launch
from chisel_agent.protocol import Step

SUFFIX, UNTRACED_SUFFIX = ".pylines", ".pysteps"


def follow_lines(step: Step, launch: Launch) -> Step:
    """The step must put one of chisel's sitecustomize modules on PYTHONPATH."""
    if not launch.focus.no_lines:
        variables = step.setdefault("env", {})
        variables["CHISEL_LINES"] = f"{launch.artifacts}/{step['name']}"
        if launch.focus.delay_s:
            variables["CHISEL_LINES_DELAY"] = str(launch.focus.delay_s)
    return step


def logs(artifacts: list[Path], profiler: str) -> list[Path]:
    own = [path for path in artifacts if path.suffix == SUFFIX and path.name.startswith(f"{profiler}.")]
    return own + [path for path in artifacts if own and path.suffix == UNTRACED_SUFFIX]
