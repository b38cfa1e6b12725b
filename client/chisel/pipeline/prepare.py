"""Prepares everything about a run that can be decided on the laptop, before any machine is involved."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from chisel import profilers
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.safe_text import one_line
from chisel.pipeline import workload
from chisel.pipeline.build.program import Program
from chisel.profilers.flags import Flags
from chisel.project import Project
from chisel.remote.sync import manifest
from chisel.remote.sync.selection import Selection, select

if TYPE_CHECKING:
    from chisel.pipeline.build.requirements import Requirements


@dataclass(frozen=True)
class PreparedRun:
    request: Request
    project: Project
    selection: Selection
    snapshot: manifest.Snapshot
    program: Program
    needs: "Requirements | None"

    def warnings(self) -> list[str]:
        found = self.selection.warnings[:3] + (self.needs.warnings if self.needs else [])
        if scripts := self.snapshot.crlf_scripts:
            names = ", ".join(scripts[:3]) + (f" and {len(scripts) - 3} more" if len(scripts) > 3 else "")
            found.append(f"Windows line endings (CRLF) break scripts on Linux. Save with LF: {names}.")
        if self.request.cflags and not (self.program.compiled or self.request.build):
            found.append("--cflags has no effect: this run compiles nothing.")
        return list(map(one_line, found))


def prepare(request: Request, project: Project, progress: Progress | None = None) -> PreparedRun:
    cwd = Path(request.cwd)
    for name, text in request.profilers.items():
        profilers.find(name).check(Flags(name, text))
    selection = select(request.files, project.files(request), cwd, project)
    needs = None
    program = workload.of_kind(request.kind).program(request, selection)
    if program.uses_python:
        from chisel.pipeline.build.requirements import read

        needs = read(request, program.script, selection, project.root)
    selection.check()
    return PreparedRun(
        request, project, selection, manifest.take(selection, project.workspace, progress), program, needs
    )
