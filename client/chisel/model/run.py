"""A run and its profile, as run.json holds them. The measurements load only once there are any."""

import functools
import shlex
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_type_hints

from chisel.model import validate
from chisel.model.codec import FORMAT, RESULTS_NAME, Json, build
from chisel.model.message import Message
from chisel.model.status import Failure

if TYPE_CHECKING:
    from chisel.model.bench import Bench, Suite
    from chisel.model.counters import RawLaunch
    from chisel.model.fixes import Trials, TriedFix
    from chisel.model.loop import Collective, Loop, Rank
    from chisel.model.memory_trace import Recording
    from chisel.model.profile import Copies, Finding, Kernel, ModuleTime, Operator, PythonLine, Range, Steady
    from chisel.model.search import Best, Search, Variant
    from chisel.model.sections import Analysis
    from chisel.model.timeline import Timeline


@dataclass(frozen=True)
class SetUpStage:
    """One wait before a run on a droplet could start."""

    name: str
    duration_s: float


@dataclass(frozen=True)
class Rented:
    """The droplet that a run used, and what that cost. Times are in ISO 8601."""

    name: str
    id: int | None
    size: str
    region: str | None
    price_per_hour_usd: float
    charged_from: str  # the run's start, or the droplet's creation if the run waited for that
    deadline: str
    run_cost_usd: float | None = None  # until the job ended
    droplet_cost_usd: float | None = None  # since its creation, idle time included
    ends_at: str | None = None  # if nothing else uses it
    collect_by: str | None = None  # for a detached run
    destroyed: bool = False
    stages: list[SetUpStage] = field(default_factory=list)  # of its boot and its installing; some overlap


@dataclass(frozen=True)
class TargetFile:
    path: str  # from the workspace's root
    size_bytes: int


@dataclass(frozen=True)
class TargetFiles:
    """Files that a run left on its target, which `chisel fetch` downloads."""

    folder: str
    count: int
    size_bytes: int
    largest: list[TargetFile]
    is_whole: bool = True  # False if there were too many to count
    listing: str | None = None  # a file on the target that names them all, where the folder also holds others

    @classmethod
    def from_json(cls, data: Json | None) -> Self | None:
        return validate.record(data, cls) if data else None


@dataclass(frozen=True)
class Gpu:
    name: str | None = None
    vendor: str | None = None
    architecture: str | None = None
    memory_bytes: int | None = None
    driver: str | None = None

    @classmethod
    def from_json(cls, data: Json | None) -> Self:
        return build(cls, data or {})


@dataclass
class Profile:
    """What any profiler found, in one vendor-neutral form."""

    gpu: Gpu = field(default_factory=Gpu)
    kernels: "list[Kernel]" = field(default_factory=list)
    copies: "list[Copies]" = field(default_factory=list)
    gpu_busy_ns: int | None = None  # while any kernel, copy or graph ran
    gpu_span_ns: int | None = None  # from the first of them to the last
    tools: dict[str, str | None] = field(default_factory=dict)  # name to version
    findings: "list[Finding]" = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    steady: "Steady | None" = None
    ranges: "list[Range]" = field(default_factory=list)
    operators: "list[Operator]" = field(default_factory=list)
    are_operators_sampled: bool = False  # they are those of one early step
    counted_pct: float | None = None  # of the steady kernel time, the share whose configurations have counters
    autotuned: list[Json] = field(default_factory=list)  # kernel, winner, winner_ns, runner_up, runner_up_ns, tried
    analyses: "dict[str, Analysis]" = field(default_factory=dict)  # by memory tool or plug-in
    loop: "Loop | None" = None
    ranks: "list[Rank]" = field(default_factory=list)
    diagnosed_rank: int | None = None  # of several, the one that `steady`, `loop` and `collectives` describe
    collectives: "list[Collective]" = field(default_factory=list)
    python_lines: "list[PythonLine]" = field(default_factory=list)  # the costliest first
    python_lines_pct: float | None = None  # of the GPU time, the share that has a line
    modules: "list[ModuleTime]" = field(default_factory=list)  # the tree, from the top down

    # These are not fields, since they are never stored. Only a profile that was just read has them.
    if TYPE_CHECKING:
        timeline: "Timeline | None" = field(default=None, init=False)
        counted: "dict[str, list[RawLaunch]] | None" = field(default=None, init=False)
        recording: "Recording | None" = field(default=None, init=False)
    else:
        timeline = counted = recording = None

    @property
    def is_measured(self) -> bool:
        """The memory tracer alone lists kernels without times or counters."""
        return any(kernel.total_ns is not None or kernel.counted_launches for kernel in self.kernels)


@dataclass(kw_only=True)
class Run(Profile):
    """The contents of run.json: a profile, with how and where it was made."""

    run_id: str
    directory: Path
    kind: str  # profile, run, verify, bench, optimize, try, new, analyze or demo
    started_at: str
    status: str = "running"
    exit_code: int | None = None
    error: Failure | None = None
    verdict: str | None = None
    speedup: float | None = None
    bench: "Bench | None" = None
    suite: "Suite | None" = None
    search: "Search | None" = None
    best: "Best | None" = None
    variants: "list[Variant]" = field(default_factory=list)
    fixes: "list[TriedFix]" = field(default_factory=list)
    trials: "Trials | None" = None
    patch: str | None = None  # the path of the diff that has the kept fixes
    host: str | None = None
    command: str | None = None
    inputs: list[str] = field(default_factory=list)
    artifacts: list[str] = field(default_factory=list)
    steps: list[Json] = field(default_factory=list)
    standby: bool = False  # the program ran in a Python that had been started ahead of time
    sync: Json | None = None
    workspace: str | None = None  # the folder on the target in which it ran
    set_aside: TargetFiles | None = None  # what programs had written where its sync placed or removed a file
    not_pulled: TargetFiles | None = None  # what its program wrote, on a droplet or in a spare copy of the workspace
    allocations: list[Json] = field(default_factory=list)  # behind a launcher: each one's node and Slurm job
    droplet: Rented | None = None
    since_last: Json | None = None  # the difference from the last comparable run
    request: Json | None = None
    job: Json | None = None  # how to find it on the target again, until it is collected

    @property
    def reference(self) -> str:
        """What to type for RUN, also where -o chose the root."""
        if self.directory.parent.name == RESULTS_NAME:
            return self.run_id
        if not self.directory.drive and not set(str(self.directory)).isdisjoint('"$`!\\'):
            return shlex.quote(str(self.directory))  # double quotes, which Windows needs, would not protect these
        return f'"{self.directory}"'

    @property
    def has_report(self) -> bool:
        """Whether there is more to report than its logs."""
        return bool(self.kernels or self.bench or self.suite or self.search or self.analyses or self.trials)

    def adopt(self, profile: Profile) -> None:
        """Take over a profile, keeping our warnings and what the target itself said of its GPU."""
        kept = {"gpu": self.gpu if self.gpu.name else profile.gpu, "warnings": self.warnings + profile.warnings}
        for entry in fields(Profile):
            setattr(self, entry.name, kept.get(entry.name, getattr(profile, entry.name)))
        self.timeline, self.counted, self.recording = profile.timeline, profile.counted, profile.recording

    def to_json(self) -> Json:
        data = {**asdict(self), "directory": str(self.directory)}
        first = ("run_id", "directory", "status", "exit_code", "error", "verdict", "speedup")
        data = {"format": FORMAT, **{key: data[key] for key in first}, **data}
        data["leading"] = self._leading() if self.kernels else []
        data["messages"] = [message.to_json() for message in self._messages() if isinstance(message, Message)]
        return {key: value for key, value in data.items() if key != "error" or value}

    def _leading(self) -> list[Json]:
        from chisel.model import ranking

        return [{**asdict(one), "kernel": kernel and kernel.name} for kernel, one in ranking.leading(self)]

    def _messages(self) -> list[str | None]:
        return [
            *self.warnings,
            self.error.message if self.error else None,
            *(variant.problem for variant in self.variants),
        ]

    @classmethod
    def from_json(cls, data: Json, directory: Path) -> Self:
        """Raises ValueError if a value has the wrong type."""
        given = {**data, "gpu": data.get("gpu") or {}}
        values = {name: validate.decode(given[name], kind, name) for name, kind in _stored_types() if name in given}
        run = cls(**values, directory=directory)
        run._restore_messages(data.get("messages"))

        def moved(path: str) -> str:
            """The run's directory may have moved since, and its variants' files with it."""
            inside = path.removeprefix(data["directory"])
            return inside and f"{directory}{inside}"

        run.best = run.best and replace(run.best, path=moved(run.best.path))
        run.patch = run.patch and moved(run.patch)
        run.variants = [replace(variant, path=variant.path and moved(variant.path)) for variant in run.variants]
        return run

    def _restore_messages(self, stored: list[Json] | None) -> None:
        """Puts the records that run.json keeps under `messages` in place of their texts."""
        from chisel.model import format1_messages

        records = {str(record): record for record in map(Message.from_json, stored or [])}

        def record_of(text: str) -> str:
            return format1_messages.upgrade(text) if stored is None else records.get(text, text)

        self.warnings = list(map(record_of, self.warnings))
        self.error = self.error and replace(self.error, message=record_of(self.error.message))
        self.variants = [replace(one, problem=one.problem and record_of(one.problem)) for one in self.variants]


@functools.cache
def _stored_types() -> list[tuple[str, Any]]:
    from chisel.model import bench, fixes, loop, profile, search, sections

    modules = bench, fixes, loop, profile, search, sections
    hints = get_type_hints(Run, localns={name: value for module in modules for name, value in vars(module).items()})
    return [(entry.name, hints[entry.name]) for entry in fields(Run) if entry.name != "directory"]
