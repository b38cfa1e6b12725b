"""A run and its profile, as run.json holds them. The measurements load only once there are any."""

import shlex
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Self

from chisel.model.codec import FORMAT, RESULTS_NAME, Json, build
from chisel.model.message import Message
from chisel.model.status import Failure

if TYPE_CHECKING:
    from chisel.model.bench import Bench
    from chisel.model.counters import RawLaunch
    from chisel.model.memory_trace import Recording
    from chisel.model.profile import Copies, Finding, Kernel, Operator, Range, Steady
    from chisel.model.search import Best, Search, Variant
    from chisel.model.sections import Analysis
    from chisel.model.timeline import Timeline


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


@dataclass(frozen=True)
class TargetFile:
    path: str  # from the workspace's root
    size_bytes: int


@dataclass(frozen=True)
class TargetFiles:
    """Files that a run left on its target, which `chisel fetch` brings home."""

    folder: str
    count: int
    size_bytes: int
    largest: list[TargetFile]
    is_whole: bool = True  # False if there were too many to count
    listing: str | None = None  # a file on the target that names them all, where the folder also holds others

    @classmethod
    def from_json(cls, data: Json | None) -> Self | None:
        if not data:
            return None
        return build(cls, {**data, "largest": [build(TargetFile, file) for file in data["largest"]]})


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
    counted_pct: float | None = None  # of the steady kernel time, the share whose configurations have counters
    autotuned: list[Json] = field(default_factory=list)  # kernel, winner, winner_ns, runner_up, runner_up_ns, tried
    analyses: "dict[str, Analysis]" = field(default_factory=dict)  # by memory tool or plug-in

    # No fields, since they are never stored: only a profile that was just read has them.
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
    """A profile with the story of how it was made: the contents of run.json."""

    run_id: str
    directory: Path
    kind: str  # profile, run, verify, bench, optimize, analyze or demo
    started_at: str
    status: str = "running"
    exit_code: int | None = None
    error: Failure | None = None
    verdict: str | None = None
    speedup: float | None = None
    bench: "Bench | None" = None
    search: "Search | None" = None
    best: "Best | None" = None
    variants: "list[Variant]" = field(default_factory=list)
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
        data["messages"] = [message.to_json() for message in self._messages() if isinstance(message, Message)]
        return {key: value for key, value in data.items() if key != "error" or value}

    def _messages(self) -> list[str | None]:
        return [
            *self.warnings,
            self.error.message if self.error else None,
            *(variant.problem for variant in self.variants),
        ]

    @classmethod
    def from_json(cls, data: Json, directory: Path) -> Self:
        from chisel.model.bench import Bench
        from chisel.model.profile import Copies, Finding, Kernel, Operator, Range, Steady
        from chisel.model.search import Best, Search, Variant
        from chisel.model.sections import Analysis

        data = _with_message_records(data)

        def moved(entry: Json) -> Json:
            """The directory may have been, and its variants' files with it."""
            inside = entry["path"] and entry["path"].removeprefix(data["directory"])
            return {**entry, "path": inside and f"{directory}{inside}"}

        nested = {
            "search": data.get("search") and build(Search, data["search"]),
            "best": data.get("best") and build(Best, moved(data["best"])),
            "variants": [build(Variant, moved(variant)) for variant in data.get("variants", [])],
            "bench": data.get("bench") and Bench.from_json(data["bench"]),
            "directory": directory,
            "gpu": Gpu.from_json(data.get("gpu")),
            "kernels": [Kernel.from_json(kernel) for kernel in data.get("kernels", [])],
            "copies": [build(Copies, copies) for copies in data.get("copies", [])],
            "findings": [Finding.from_json(finding) for finding in data.get("findings", [])],
            "steady": data.get("steady") and build(Steady, data["steady"]),
            "ranges": [build(Range, entry) for entry in data.get("ranges", [])],
            "operators": [build(Operator, entry) for entry in data.get("operators", [])],
            "analyses": {name: Analysis.from_json(found) for name, found in data.get("analyses", {}).items()},
            "droplet": data.get("droplet") and build(Rented, data["droplet"]),
            "set_aside": TargetFiles.from_json(data.get("set_aside")),
            "not_pulled": TargetFiles.from_json(data.get("not_pulled")),
            "error": data.get("error") and build(Failure, data["error"]),
        }
        return build(cls, {**data, **nested})


def _with_message_records(data: Json) -> Json:
    """Puts the records that run.json keeps under `messages` in place of their texts."""
    from chisel.model import format1_messages

    records = {str(record): record for record in map(Message.from_json, data.get("messages", []))}

    def record_of(text: str | None) -> str | None:
        if text is None or "messages" in data:
            return records.get(text or "", text)
        return format1_messages.upgrade(text)

    return {
        **data,
        "warnings": list(map(record_of, data.get("warnings", []))),
        "error": data.get("error") and {**data["error"], "message": record_of(data["error"]["message"])},
        "variants": [{**entry, "problem": record_of(entry.get("problem"))} for entry in data.get("variants", [])],
    }
