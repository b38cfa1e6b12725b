"""The tools of the optimise loop: new, verify, bench and history."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from chisel.mcp import inputs
from chisel.mcp.command import Command, Option
from chisel.mcp.dispatch import Call, on_laptop, on_target
from chisel.mcp.inputs import Text
from chisel.mcp.results import Figure, GpuName, Kernel, Name, Place, RunResult, Warnings, first, with_logs, within
from chisel.model.codec import Json

_MOST_CASES = 24
_CASES_WITH_KERNELS = 3

Candidate = Annotated[
    Text,
    Field(description="A Python file with run(inputs), KernelBench's ModelNew, custom_kernel, or a *_launch function."),
]
Reference = Annotated[Text | None, Field(description="The file with the reference, unless the candidate has it.")]
Shapes = Annotated[tuple[Text, ...], Field(description='Each such as "4096,1024".')]
Dtypes = Annotated[tuple[Text, ...], Field(description="Each such as fp32 or bf16.")]
Device = Annotated[
    Literal["cuda", "cpu"], Field(description="cuda covers AMD too. cpu needs no GPU, and uses wall time.")
]
Atol = Annotated[float | None, Field(ge=0, description="Absolute tolerance. Change it only if the user says so.")]
Rtol = Annotated[float | None, Field(ge=0, description="Relative tolerance; likewise.")]
Skip = Annotated[tuple[Text, ...], Field(description="Any of unaligned, extreme, nan_inf and precision; likewise.")]
Constants = Annotated[
    dict[str, int | float | str] | None, Field(description="New values for the file's size constants.")
]
Seed = Annotated[int | None, Field(description="To repeat an earlier run's inputs.")]


class Scaffold(BaseModel):
    path: str
    next: str


class Stage(BaseModel):
    name: str
    state: str
    note: str | None = None


class Mismatch(BaseModel):
    stage: str
    input: str
    problem: Annotated[str, within(1500)]
    output: str | None = None
    index: list[int] | None = None
    expected: str | None = None
    actual: str | None = None
    allowed_error: Figure | None = None
    wrong_elements: int | None = None
    elements: int | None = None


class Problem(BaseModel):
    name: str
    verdict: str | None = None
    speedup: Figure | None = None
    message: Annotated[str, within(300)] | None = None


class Suite(BaseModel):
    fast_p: dict[str, Figure] = Field(description="By p, the share that is right and over p times as fast.")
    problems: Annotated[list[Problem], first(100)]


class Verdict(RunResult):
    verdict: str | None = Field(description="correct, faster, slower, same, inconclusive, incorrect or invalid.")
    seed: int | None = None
    stages: list[Stage] = Field([], description="One that was skipped proves nothing.")
    mismatch: Mismatch | None = Field(None, description="Where the candidate failed, with its worst element.")
    suite: Suite | None = Field(None, description="In place of all that, if the candidate is a folder.")


class Speedup(BaseModel):
    verdict: str
    ratio: Figure | None = None
    low: Figure | None = Field(None, description="Of the 95% interval.")
    high: Figure | None = None
    p_value: Figure | None = None


class Launched(BaseModel):
    name: Name
    launches: Figure
    time_ns: int
    registers: int | None = None
    spill_bytes: int | None = None


class Timing(BaseModel):
    median_ns: int
    spread_pct: Figure | None = None
    kernel_count: int = 0
    kernels: Annotated[list[Launched], first(3)] = []


class Case(Place):
    name: str
    candidate: Timing | None = None
    reference: Timing | None = None
    baseline: Timing | None = None
    speedup: Speedup | None = None


class Benchmark(Verdict):
    speedup: Figure | None = Field(
        description="Over the baseline, else the reference. Null unless the output is right."
    )
    overall: Speedup | None = None
    against: str | None = None
    timer: str | None = None
    case_count: int = 0
    cases: Annotated[list[Case], first(_MOST_CASES)] = Field([], description="Only a few come with their kernels.")
    kernels: Annotated[list[Kernel], first(3)] = Field([], description="With `explain`, their findings.")


class Entry(BaseModel):
    run_id: str
    candidate: str
    verdict: str | None
    time_ns: int | None = None
    speedup: Figure | None = None
    against_baseline: Figure | None = None
    against_previous: Figure | None = None
    change: Annotated[str, within(300)] | None = None
    source: str | None = Field(None, description="The kept copy of that version.")


class Board(BaseModel):
    device: str
    timer: str | None = None
    cases: list[str]
    baseline: Entry | None = None
    best: Entry | None = None
    current: Entry | None = None
    entry_count: int
    entries: list[Entry] = Field(description="The latest, oldest first.")


class PastRun(BaseModel):
    run_id: str
    kind: str
    status: str
    inputs: Annotated[list[str], first(3)] = []
    gpu: GpuName = None
    verdict: str | None = None
    speedup: Figure | None = None


class History(BaseModel):
    runs: list[PastRun] = Field(description="Newest first.")
    boards: Annotated[list[Board], first(5)] = Field([], description="One for each device and set of cases.")
    written: list[str] = []
    warnings: Warnings = []


async def new(
    call: Call,
    function: Annotated[Text, Field(description="file.py:name, or a dotted name such as torch.nn.functional.gelu.")],
    path: Annotated[Text | None, Field(description="The file to write.")] = None,
    shape: Annotated[Text | None, Field(description='Such as "4096,1024".')] = None,
    dtype: Annotated[Text | None, Field(description="Such as fp32 or bf16.")] = None,
) -> Scaffold:
    """Write a candidate file for a PyTorch function: its reference, and a run(inputs) to make faster."""
    command = Command("new", {"shape": shape, "dtype": dtype}, (function, path))
    return Scaffold.model_validate(await on_laptop(call, command))


async def verify(
    call: Call,
    candidate: Candidate,
    reference: Reference = None,
    shapes: Shapes = (),
    dtypes: Dtypes = (),
    device: Device = "cuda",
    atol: Atol = None,
    rtol: Rtol = None,
    skip: Skip = (),
    constants: Constants = None,
    seed: Seed = None,
    files: inputs.Files = (),
    host: inputs.Host = None,
    gpu_type: inputs.GpuType = None,
    timeout_s: inputs.CallTimeout = None,
    python: inputs.Python = None,
    packages: inputs.Packages = (),
    env: inputs.Variables = None,
) -> Verdict:
    """Check a candidate kernel against its reference on ordinary, unaligned, extreme and NaN inputs. Times nothing."""
    gate: dict[str, Option] = {"atol": atol, "rtol": rtol, "skip": skip, "seed": seed}
    cases: dict[str, Option] = {"shape": shapes, "dtype": dtypes, "device": device, "set": constants}
    job: dict[str, Option] = {"file": files, "timeout": timeout_s, "python": python, "with": packages, "env": env}
    command = Command("verify", gate | cases | job, (candidate, reference))
    return Verdict.model_validate(_judged(await on_target(call, command, host, gpu_type, cpu=device == "cpu")))


async def bench(
    call: Call,
    candidate: Candidate,
    reference: Reference = None,
    baseline: Annotated[Text | None, Field(description="A version to time against, in place of the reference.")] = None,
    explain: Annotated[bool, Field(description="Also say why the candidate's kernels are slow.")] = False,
    trials: Annotated[int | None, Field(ge=1, description="More of them settle an inconclusive verdict.")] = None,
    shapes: Shapes = (),
    dtypes: Dtypes = (),
    device: Device = "cuda",
    atol: Atol = None,
    rtol: Rtol = None,
    skip: Skip = (),
    constants: Constants = None,
    seed: Seed = None,
    files: inputs.Files = (),
    host: inputs.Host = None,
    gpu_type: inputs.GpuType = None,
    timeout_s: inputs.CallTimeout = None,
    python: inputs.Python = None,
    packages: inputs.Packages = (),
    env: inputs.Variables = None,
) -> Benchmark:
    """Verify a candidate kernel, then time it against its reference, and record it. A wrong kernel gets no time."""
    timing: dict[str, Option] = {"baseline": baseline, "explain": explain, "trials": trials}
    gate: dict[str, Option] = {"atol": atol, "rtol": rtol, "skip": skip, "seed": seed}
    cases: dict[str, Option] = {"shape": shapes, "dtype": dtypes, "device": device, "set": constants}
    job: dict[str, Option] = {"file": files, "timeout": timeout_s, "python": python, "with": packages, "env": env}
    command = Command("bench", timing | gate | cases | job, (candidate, reference))
    document = await on_target(call, command, host, gpu_type, cpu=device == "cpu")
    found = document.get("bench") or {}
    timed = [case for case in found.get("cases", ()) if case["candidate"]]
    times = {
        **{key: found.get(key) for key in ("against", "timer")},
        "speedup": document.get("speedup"),
        "overall": found.get("speedup"),
        "case_count": len(timed),
        "cases": [_case(case, with_kernels=len(timed) <= _CASES_WITH_KERNELS) for case in timed],
        "kernels": [kernel for kernel in document["kernels"] if kernel["findings"]],
    }
    return Benchmark.model_validate(_judged(document) | times)


async def history(
    call: Call,
    candidate: Annotated[Text | None, Field(description="Only the runs of this file.")] = None,
    limit: Annotated[int, Field(ge=1, le=100, description="How many runs.")] = 5,
    best: Annotated[Text | None, Field(description="Write the fastest correct version to this file.")] = None,
    leaderboard: Annotated[Text | None, Field(description="Write a Markdown leaderboard to this file.")] = None,
) -> History:
    """Earlier runs, and for a candidate its baseline, best and current version with what each edit changed."""
    command = Command("history", {"limit": limit, "best": best, "leaderboard": leaderboard}, (candidate,))
    document = await on_laptop(call, command)
    boards = [
        {
            **board,
            "entry_count": len(board["entries"]),
            "entries": [{**entry, "source": None} for entry in board["entries"][-limit:]],
        }
        for board in document.get("boards", ())
    ]
    return History.model_validate({**document, "boards": boards})


def _judged(document: Json) -> Json:
    found = document.get("bench") or {}
    gate = {key: found[key] for key in ("seed", "stages", "mismatch") if key in found}
    return {"verdict": None, **with_logs(document), **gate}


def _case(case: Json, *, with_kernels: bool) -> Json:
    sides = {
        name: {**side, "kernel_count": len(side["kernels"]), "kernels": side["kernels"] if with_kernels else []}
        for name in ("candidate", "reference", "baseline")
        if (side := case[name])
    }
    return case | sides
