"""Records of a job, which is the part of a run that executes on the target."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self, TypedDict

from chisel.model import validate
from chisel.model.codec import Json
from chisel.model.path_map import LocalPaths
from chisel.model.run import Gpu


@dataclass(frozen=True)
class JobLimits:
    """The limits that a rented machine adds to a job."""

    step_limit_s: float | None = None  # for each step that has no limit of its own
    stop_at: float | None = None  # epoch seconds


class _Tool(TypedDict):
    path: str
    version: str | None


class _Facts(TypedDict):
    """The facts about a target that are needed to conclude a job."""

    root: str
    is_root: bool
    in_container: bool
    gpus: list[Gpu]
    gpu_problem: str | None
    tools: dict[str, _Tool]


@dataclass(frozen=True)
class JobHandle:
    """What a later chisel process needs to find a job on its target and interpret its result: run.json's `job`."""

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
    def from_json(cls, data: Json) -> Self:
        handle = validate.record(data, cls, "job")
        validate.decode(handle.facts, _Facts, "job.facts")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,99}", handle.id):  # it becomes a folder's name
            raise ValueError("job.id: expected letters, digits and -")
        return handle

    def to_json(self) -> Json:
        return asdict(self)

    def local_paths(self, *, of_build: bool = True) -> LocalPaths:
        return LocalPaths(self.roots, self.remote_cwd, Path(self.local_cwd), of_build=of_build)
