"""What a profiler is, whether chisel's own or a plug-in's."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from chisel.model.host import Machine
from chisel.model.run import Profile
from chisel.model.status import Failure
from chisel.profilers.flags import Flags
from chisel.profilers.launch import Launch
from chisel_agent.protocol import Step

if TYPE_CHECKING:
    from chisel.model.sections import Analysis


@dataclass(frozen=True)
class Profiler:
    # Run the program under this profiler, and export what it records.
    steps: Callable[[Flags, Launch], list[Step]]
    # nvidia or amd, if it works with only one's GPUs.
    vendor: str | None = None
    # Which of a run's artifacts chisel's readers should get.
    reports: Callable[[list[Path]], list[Path]] = lambda artifacts: []
    # Its own reading of them.
    analyse: Callable[[list[Path]], "Analysis"] | None = None
    # Raises UsageError for flags that no target could run.
    check: Callable[[Flags], object] = lambda flags: None
    # Whether it killed the program on purpose, by its flags, the exit code (None if the shell died too) and its output.
    ended_program: Callable[[Flags, int | None, str], bool] = lambda flags, code, output: False
    # A known fault of its own, if its output shows one.
    explain: Callable[[str, list[Path], Machine], Failure | None] = lambda output, artifacts, machine: None
    # What the user should know about what was, and was not, measured.
    remarks: Callable[[Flags, Profile], list[str]] = lambda flags, profile: []
    no_kernels_hint: str = "Check that the program uses the GPU."
