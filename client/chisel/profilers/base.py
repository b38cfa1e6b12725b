"""The interface that chisel's own profilers and those of plug-ins implement."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from chisel.model.host import Machine
from chisel.model.run import Profile
from chisel.model.status import Failure
from chisel.profilers.flags import Flags
from chisel.profilers.launch import Launch
from chisel_agent.protocol import Step
from chisel_agent.tools import Tool

if TYPE_CHECKING:
    from chisel.model.sections import Analysis


class CounterStage(NamedTuple):
    """The steps that follow the trace in an automatic profile, to collect counters for the kernels that matter."""

    tool: Tool
    steps: Callable[[Launch], list[Step]]


@dataclass(frozen=True)
class Profiler:
    # Returns the steps that run the program under this profiler and export what it records.
    steps: Callable[[Flags, Launch], list[Step]]
    # nvidia or amd, if it works with only that vendor's GPUs.
    vendor: str | None = None
    # Picks the artifacts that chisel's readers should read.
    reports: Callable[[list[Path]], list[Path]] = lambda artifacts: []
    # Turns the artifacts into tables and charts of its own.
    analyse: Callable[[list[Path]], "Analysis"] | None = None
    # Raises UsageError for flags that no target could run.
    check: Callable[[Flags], object] = lambda flags: None
    # Says whether the profiler ended the program on purpose. The exit code is None if the shell died too.
    ended_program: Callable[[Flags, int | None, str], bool] = lambda flags, code, output: False
    # Returns the known failure that the profiler's output shows, if any.
    explain: Callable[[str, list[Path], Machine], Failure | None] = lambda output, artifacts, machine: None
    # Returns warnings about what was not measured.
    remarks: Callable[[Flags, Profile], list[str]] = lambda flags, profile: []
    no_kernels_hint: str = "Check that the program uses the GPU."

    # The remaining fields take effect only for built-in profilers.
    # The program that it needs on the target.
    tool: Tool | None = None
    # The modules that read its files, each with a FORMATS tuple. They are named so that they load only when needed.
    formats: tuple[str, ...] = ()
    # With no profiler named, chisel runs the first one for the GPU's vendor that has a counter stage.
    counter_stage: CounterStage | None = None
