"""What the user asked a run to do. Each option is declared here, once; options.py says how."""

import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath
from typing import Literal, Self, TypedDict

from chisel.errors import UsageError
from chisel.model import validate
from chisel.model.codec import Json
from chisel.model.option_fields import option

GPU_SUFFIXES = (".cu", ".hip")
RUNNABLE_SUFFIXES = (*GPU_SUFFIXES, ".py")
StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Focus:
    """The options that steer the automatic profile."""

    kernel: str | None = option(
        "--kernel REGEX", "Read counters, or trace memory, only for kernels whose name matches."
    )
    top: int | None = option("--top N", "Read counters for this many kernels.  [default: 5]")
    range: str | None = option("--range NAME", "Look only at kernels launched in this NVTX or ROCTx range.")
    delay_s: float | None = option("--delay SECONDS", "Start tracing after this long.")
    duration_s: float | None = option("--duration SECONDS", "Trace this long, then stop the program.")
    budget_s: float | None = option("--budget SECONDS", "Time for the counters.  [default: 120]")
    no_lines: bool = option("--no-lines", "Do not follow the lines of a Python program.", default=False)

    def check(self) -> None:
        try:
            re.compile(self.kernel or "")
        except re.error as error:
            hint = "Put \\ before ( ) [ ] + * ?."
            raise UsageError(f"--kernel is not a regular expression: {error}.", hint) from error
        for flag, value in (("--top", self.top), ("--duration", self.duration_s), ("--budget", self.budget_s)):
            if value is not None and not 0 < value < 1e7:
                raise UsageError(f"{flag} {value} is out of range.", "Give a positive number.")
        if self.delay_s is not None and not 0 <= self.delay_s < 1e7:
            raise UsageError(f"--delay {self.delay_s:g} is out of range.", "Give seconds, from 0 up.")


@dataclass(frozen=True)
class BenchRequest:
    """What `verify` or `bench` is asked to do. Paths are as typed."""

    candidate: str
    reference: str | None = None
    baseline: str | None = option("--baseline FILE", "Another version, to be timed in place of the reference.")
    timed: bool = True  # False for `verify`
    device: str = option("--device cuda|cpu", "Where the code runs. A CPU is timed by the wall clock.", default="cuda")
    shapes: tuple[str, ...] = option("--shape M,N", "The shape of the inputs. Repeats.", default=())
    dtypes: tuple[str, ...] = option("--dtype DTYPE", "The inputs' dtype, such as fp32 or bf16. Repeats.", default=())
    grid: bool = False  # whether shapes and dtypes that are not given come from `sweep`'s grid
    trials: int = option("--trials N", "Timed trials for each shape and dtype.  [default: 10]", default=10)
    atol: float | None = option(
        "--atol FLOAT", "Absolute tolerance.  [default: rtol times a typical value of the output]"
    )
    rtol: float | None = option("--rtol FLOAT", "Relative tolerance.  [default: 1e-4; fp16 1e-2; bf16 2e-2]")
    constants: dict[str, str] = option("--set NAME=VALUE", "Replace a file's constant. Repeats.", factory=dict)
    skip: tuple[str, ...] = option(
        "--skip STAGE", "Skip a check: unaligned, extreme, nan_inf or precision. Repeats.", default=()
    )
    seed: int | None = option("--seed N", "Use the random inputs of an earlier run again.")
    explain: bool = option("--explain", "Also profile the first case, and say what holds it back.", default=False)
    fail_if_slower_pct: float | None = option("--fail-if-slower PCT", "Exit 5 if it is slower by more than this.")
    # In a search, the user's own candidate. It decides the inputs and packages, so that a variant cannot change them.
    variant_of: str | None = None

    @classmethod
    def from_json(cls, data: Json) -> Self:
        # Format 1 stored these two as the Python API was given them, so they may be 1 or null.
        flags = {name: bool(data.get(name)) for name in ("grid", "explain") if data.get(name) in (0, 1, None)}
        return validate.record(data | flags, cls, "request.contest")


@dataclass(frozen=True)
class TryRequest:
    """What `try` is asked to do."""

    only: tuple[str, ...] = option("--only NAME,...", "Try only these fixes.", default=())
    exact: bool = option("--exact", "Try only fixes that leave the arithmetic as it is.", default=False)
    budget_s: float = option("--budget SECONDS", "Time for all trials together.  [default: 600]", default=600.0)
    device: str = option("--device cuda|cpu", "Where the program's model runs.  [default: cuda]", default="cuda")

    def check(self) -> None:
        if self.device not in ("cuda", "cpu"):
            raise UsageError(f"--device {self.device} is not a device.", "Give cuda, which covers AMD too, or cpu.")
        if not 0 < self.budget_s < 1e7:
            raise UsageError(f"--budget {self.budget_s:g} is out of range.", "Give a positive number.")


@dataclass(frozen=True)
class Request:
    """Paths are as typed, relative to `cwd`."""

    cwd: str
    files: tuple[str, ...] = ()
    command: str | tuple[str, ...] | None = None  # a line for a shell, or words that arrive unchanged
    profile: bool = False
    profilers: dict[str, str] = field(default_factory=dict)  # name to raw flags
    host: str | None = None
    gpu_type: str | None = None
    output_dir: str | None = option("-o --output-dir DIR", "The folder that holds the runs.  [default: chisel-results]")
    timeout_s: float | None = option(
        "--timeout SECONDS", "Limit on each run of the program, and on setup, init and --build.", yaml_key="timeout"
    )
    python: str | None = option("--python PATH", "A Python on the target, used as it is.", yaml_key="python")
    packages: tuple[str, ...] = option(
        "--with PACKAGE", "A Python package to provide. Repeats.", default=(), yaml_key="with"
    )
    env: dict[str, str] = option(
        "-e --env NAME[=VALUE]", "A variable for the program. Repeats.", factory=dict, yaml_key="env"
    )
    cflags: str | None = option("--cflags FLAGS", "More flags and libraries for nvcc or hipcc.", yaml_key="cflags")
    build: str | None = option("--build COMMAND", "Build with this, such as make or CMake.", yaml_key="build")
    pull: tuple[str, ...] = option(
        "--pull GLOB", "Download files that the program wrote. Repeats.", default=(), yaml_key="pull"
    )
    sudo: bool = option("--sudo", "Run ncu through passwordless sudo.", default=False)
    gpus: int | None = option(  # 0 for all
        "--gpus N|all", "How many of the machine's GPUs to take.  [default: 1; all for torchrun and the like]"
    )
    cold: bool = option(
        "--cold", "Start nothing ahead: no profiler during the build, and no Python standing by.", default=False
    )
    detach: bool = option("--detach", "Start the run and return; `chisel attach` collects it.", default=False)
    down: bool = option("--down", "Destroy the droplet once its runs are done and collected.", default=False)
    max_cost_usd: float | None = option("--max-cost DOLLARS", "Stop before spending more.")
    focus: Focus = Focus()
    bench_request: BenchRequest | None = None
    nodes: int | None = option("--nodes N", "On Slurm, run one job on this many nodes.  [default: 1]")
    try_request: TryRequest | None = None
    module: str | None = None  # for `new --module`, the class whose call is to be written down

    @property
    def kind(self) -> str:
        """The run's kind, which chooses its workload."""
        if self.bench_request:
            return "bench" if self.bench_request.timed else "verify"
        if self.module:
            return "new"
        return "try" if self.try_request else "profile" if self.profile else "run"

    @property
    def needs_no_gpu(self) -> bool:
        return any(one and one.device == "cpu" for one in (self.bench_request, self.try_request))

    @property
    def spans_nodes(self) -> bool:
        return (self.nodes or 1) > 1

    def check(self) -> None:
        """Raises what would be wrong on any target."""
        self.focus.check()
        if self.try_request:
            self.try_request.check()
        if self.timeout_s is not None and not 0 < self.timeout_s < math.inf:
            raise UsageError(f"A time limit of {self.timeout_s:g} s is out of range.", "Give a positive number.")
        if self.max_cost_usd is not None and not 0 < self.max_cost_usd < math.inf:
            hint = "Give a positive number of dollars."
            raise UsageError(f"A cost limit of ${self.max_cost_usd:g} is out of range.", hint)
        if self.nodes is not None and not 0 < self.nodes <= 1024:
            raise UsageError(f"--nodes {self.nodes} is out of range.", "Give a number from 1 to 1,024.")
        if not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) for name in self.env):
            raise UsageError("A variable's name may hold only letters, digits and _.", "Write -e NAME=VALUE.")
        for pattern in self.pull:
            if not pattern or pattern.startswith(("/", "~")) or ".." in PurePosixPath(pattern).parts:
                hint = "Have the program write there, and give a relative pattern such as 'out/*.npy'."
                raise UsageError(f"--pull {pattern!r} is not inside the run's working directory.", hint)
        command = (self.command,) if isinstance(self.command, str) else self.command or ()
        if any("\0" in text for text in (*command, *self.env.values(), *self.files, self.build or "")):
            raise UsageError("A command, path or variable holds a NUL character.", "Remove it.")

    def to_json(self) -> Json:
        """Variables are stored by name only, since their values may be secrets."""
        data = {**asdict(self), "env": sorted(self.env)}
        data["contest"] = data.pop("bench_request")  # the key's name in format 1
        return data

    @classmethod
    def from_json(cls, data: Json) -> Self:
        bench_request = BenchRequest.from_json(data["contest"]) if data.get("contest") else None
        return validate.record({**data, "env": {}, "bench_request": bench_request}, cls, "request")


class Options(TypedDict, total=False):
    """Request's options as the Python API takes them. Only type checkers read this."""

    files: StrPath | Iterable[StrPath]
    host: str
    gpu_type: str
    cwd: StrPath
    output_dir: StrPath
    timeout_s: float
    python: str
    packages: str | Iterable[str]
    env: Mapping[str, str]
    cflags: str
    build: str
    pull: str | Iterable[str]
    sudo: bool
    gpus: int | Literal["all"]
    nodes: int
    cold: bool
    detach: bool
    down: bool
    max_cost_usd: float


class GateOptions(Options, total=False):
    """The same, with the options that `verify` and `bench` share."""

    shapes: Sequence[int] | Iterable[Sequence[int]]
    dtypes: object  # one or several names or torch dtypes
    constants: Mapping[str, object]
    atol: float
    rtol: float
    device: str
    skip: str | Iterable[str]
    seed: int


def memory_flags(tools: str | None, limits: Mapping[str, object]) -> dict[str, str]:
    """Returns the entry for Request.profilers, from the value of --memory and the options that limit it."""
    given = {name: value for name, value in limits.items() if value is not None}
    if tools is None and given:
        raise UsageError(f"--{min(given)} has no effect without --memory.", "Add --memory, or leave it out.")
    words = [f"--{name}={value}" for name, value in {"tools": tools, **given}.items()]
    return {} if tools is None else {"memory": shlex.join(words)}
