"""What a later chisel needs to find a job on its target and to judge its result."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from chisel.errors import InputError
from chisel.model.codec import Json, build
from chisel.model.host import Machine
from chisel.model.path_map import LocalPaths
from chisel.model.request import Target
from chisel.pipeline.plan import Plan
from chisel.pipeline.prepare import PreparedRun
from chisel.remote import targets

_MOST_LEFT_OUT = 200


@dataclass(frozen=True)
class JobHandle:
    id: str
    host: str
    remote_dir: str
    facts: Json
    profilers: dict[str, str]
    roots: dict[str, str]
    remote_cwd: str
    local_cwd: str
    variables: list[str]
    left_out: list[str]
    left_out_count: int

    @classmethod
    def issue(cls, work: PreparedRun, plan: Plan) -> Self:
        machine, selection = plan.machine, work.selection
        tools = {
            name: {"path": tool["path"], "version": tool["version"]} for name, tool in machine.facts["tools"].items()
        }
        return cls(
            id=plan.spec["id"],
            host=machine.target.name,
            remote_dir=machine.target.remote_dir,
            facts={**machine.facts, "tools": tools, "pythons": []},
            profilers=plan.profilers,
            roots=selection.roots,
            remote_cwd=selection.cwd,
            local_cwd=work.request.cwd,
            variables=sorted(work.request.env),
            left_out=sorted(selection.left_out, key=lambda path: (path.count("/"), path))[:_MOST_LEFT_OUT],
            left_out_count=len(selection.left_out),
        )

    @classmethod
    def from_json(cls, data: Json) -> Self:
        from chisel.store import shapes

        try:
            shapes.check_job(data)
        except ValueError as error:
            hint = "Correct the file, or type the run's command again."
            raise InputError(f"The run's run.json is damaged: {error}.", hint) from error
        return build(cls, data)

    def to_json(self) -> Json:
        return asdict(self)

    def target(self) -> Target:
        """Today's way to the host, and the folder that the job was started in."""
        return replace(targets.host(self.host), remote_dir=self.remote_dir)

    def machine(self, target: Target) -> Machine:
        return Machine(target, self.facts)

    def local_paths(self, *, of_build: bool = True) -> LocalPaths:
        return LocalPaths(self.roots, self.remote_cwd, Path(self.local_cwd), of_build=of_build)
