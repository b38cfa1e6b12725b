"""What a run is asked to do, and where. Apart from its results, whose records load while the connection opens."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Self

from chisel.model.codec import Json, build

if TYPE_CHECKING:
    from chisel.model.bench import BenchRequest

GPU_SUFFIXES = (".cu", ".hip")
RUNNABLE_SUFFIXES = (*GPU_SUFFIXES, ".py")


@dataclass(frozen=True)
class Focus:
    """What steers the automatic profile."""

    kernel: str | None = None  # a regular expression, searched for in the full name
    top: int | None = None
    range: str | None = None
    delay_s: float | None = None
    duration_s: float | None = None
    budget_s: float | None = None  # for the counters


@dataclass(frozen=True)
class Request:
    """What the user asked for. Paths are as typed, relative to `cwd`."""

    cwd: str
    files: tuple[str, ...] = ()
    command: str | tuple[str, ...] | None = None  # a line for a shell, or words that arrive unchanged
    profile: bool = False
    profilers: dict[str, str] = field(default_factory=dict)  # name to raw flags
    host: str | None = None
    gpu_type: str | None = None
    output_dir: str | None = None
    timeout_s: float | None = None
    python: str | None = None
    packages: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cflags: str | None = None
    build: str | None = None
    pull: tuple[str, ...] = ()
    sudo: bool = False
    gpus: int | None = None  # 0 for all; by default as the command suggests
    cold: bool = False
    detach: bool = False
    down: bool = False
    max_cost_usd: float | None = None
    focus: Focus = Focus()
    bench_request: "BenchRequest | None" = None  # for `verify` and `bench`

    def to_json(self) -> Json:
        """Variables are kept by name only: their values may be secrets."""
        data = {**asdict(self), "env": sorted(self.env)}
        data["contest"] = data.pop("bench_request")  # the key's name in format 1
        return data

    @classmethod
    def from_json(cls, data: Json) -> Self:
        from chisel.model.bench import BenchRequest

        bench_request = data.get("contest") and BenchRequest.from_json(data["contest"])
        return build(
            cls,
            {**data, "env": {}, "focus": build(Focus, data.get("focus", {})), "bench_request": bench_request},
            tuples=("files", "command", "packages", "pull"),
        )


@dataclass(frozen=True)
class Target:
    """A machine that a run may use, and the way to reach it."""

    name: str
    ssh: str | None = None  # None is this machine
    port: int | None = None
    identity_file: str | None = None
    remote_dir: str = "~/.cache/chisel"
    path: tuple[str, ...] = ()
    tools: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    sudo: bool = False
    known_hosts: str | None = None  # a rented machine's: the only key to trust, listed under `name`
    share_connection: bool = True
    launcher: tuple[str, ...] = ()  # words that start a program in a container, say
    slurm: Json | None = None  # the host's table of that name
    spread: int = 1  # how many GPUs a sweep or a search may use at once

    @property
    def is_launched(self) -> bool:
        return bool(self.launcher) or self.slurm is not None

    def search(self, python: str | None) -> Json:
        """What decides which tools and Pythons the agent finds."""
        behind = {"launcher": [{**(self.slurm or {}), "time": None}, list(self.launcher)]} if self.is_launched else {}
        return {"path": list(self.path), "tools": self.tools, "python": python, **behind}


@dataclass(frozen=True)
class JobLimits:
    """What a rented machine adds to a job."""

    step_limit_s: float | None = None  # for each step that has no limit of its own
    stop_at: float | None = None  # epoch seconds
