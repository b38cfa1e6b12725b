"""The tools that find where time goes: profile, analyze and diff."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from chisel.errors import UsageError
from chisel.mcp import inputs
from chisel.mcp.command import Command, Option
from chisel.mcp.dispatch import Call, on_laptop, on_target
from chisel.mcp.inputs import Text
from chisel.mcp.results import (
    Figure,
    Findings,
    GpuName,
    Kernel,
    Name,
    RunResult,
    Warnings,
    first,
    with_logs,
    within,
)
from chisel.mcp.truncate import clipped
from chisel.model.codec import Json
from chisel.model.kernel_names import short_name
from chisel.model.loop import Part
from chisel.model.profile import Copies, PythonLine, Source
from chisel.model.run import Run
from chisel.model.sections import Value
from chisel.report import sections, summary
from chisel.report.blocks import as_lines

_SECTIONS_WITH_FIELDS = ("step", "findings", "python_lines", "kernels", "copies", "operators", "change")


class Change(BaseModel):
    verdict: str = Field(description="faster, slower, same or inconclusive.")
    reason: str
    before_ns: int | None = None
    after_ns: int | None = None
    speedup: Figure | None = None
    noise_pct: Figure | None = None


class Operator(BaseModel):
    name: Name
    shapes: Annotated[str, within(160)] | None = None
    count: int
    gpu_ns: int


class Table(BaseModel):
    title: str
    row_count: int
    rows: list[dict[str, Value]] = Field([], description="The first few.")
    file: str | None = Field(None, description="All of a long table as CSV, in the run's directory.")


class Analysis(BaseModel):
    tables: dict[str, Table] = {}
    notes: list[str] = []


class Leading(BaseModel):
    cause: str
    kernel: Name | None = None
    evidence: str
    advice: str
    saving_ns: int | None = None
    source: Source | None = None
    rank: int | None = None


class Step(BaseModel):
    steps: int
    step_ns: int
    untraced_step_ns: int | None = Field(None, description="With no profiler; timed only where the GPU waits.")
    kernel_ns: int
    phases: list[Part] = []


class Profile(RunResult):
    exit_code: int | None = None
    standby: bool = False
    gpu_busy_ns: int | None = None
    gpu_span_ns: int | None = None
    findings: Findings = Field([], description="Of the timeline.")
    leading: list[Leading] = Field([], description="What to fix first, in order.")
    loop: Step | None = Field(None, description="The repeated step, if the program has one.")
    python_lines: list[PythonLine] = Field([], description="The costliest lines, with their times in one step.")
    kernel_count: int
    kernels: list[Kernel] = Field(description="By total time, without an autotuner's trials.")
    operators: list[Operator] = Field([], description="PyTorch's, by GPU time.")
    copies: list[Copies] = Field([], description="By direction.")
    analyses: dict[str, Analysis] = Field({}, description="Of each memory tool.")
    since_last: Change | None = Field(None, description="Against the last comparable run; `diff` has the details.")
    sections: dict[str, Annotated[str, within(1500)]] = Field({}, description="The rest of the report, by title.")


class Moved(BaseModel):
    title: str
    unit: str = ""
    before: Figure | list[int]
    after: Figure | list[int]


class KernelChange(Change):
    name: Name
    counters: Annotated[list[Moved], first(4)] = []
    resources: list[Moved] = []
    findings_gone: list[str] = []
    findings_new: list[str] = []


class Unpaired(BaseModel):
    name: Name
    launches: int
    total_ns: int | None = None


class Side(BaseModel):
    run_id: str
    directory: str
    gpu: GpuName = None


class Difference(Change):
    before: Side
    after: Side
    kernel_count: int
    kernels: list[KernelChange]
    added: list[Unpaired] = []
    removed: list[Unpaired] = []
    replacement: Change | None = Field(None, description="All added kernels against all removed ones.")
    step: Change | None = Field(None, description="One step of the loop, if both runs have one. Judge by this first.")
    steady_state: Change | None = Field(None, description="With copies and idle time.")
    findings_gone: list[str] = []
    findings_new: list[str] = []
    source_diff: Annotated[str, within(2000)] | None = None
    warnings: Warnings = []


async def profile(
    call: Call,
    files: Annotated[
        tuple[Text, ...],
        Field(description="What to send. Alone, a .cu or .hip file is compiled and a .py file is run."),
    ] = (),
    command: Annotated[
        tuple[str, ...], Field(description='The words to run, such as ["python", "train.py"]. No shell reads them.')
    ] = (),
    profilers: Annotated[
        dict[Literal["nsys", "ncu", "rocprofv3", "torch"], str] | None,
        Field(description='Only these, each with its flags or "". By default: a trace, then counters of hot kernels.'),
    ] = None,
    memory: Annotated[
        tuple[Text, ...],
        Field(description="Memory tools to run: footprint, hotness, heatmap, blocks, reuse, trace, tensors, timeline."),
    ] = (),
    launches: Annotated[int | None, Field(ge=1, description="With `memory`: at most so many of each kernel.")] = None,
    kernel: Annotated[
        Text | None, Field(description="A regular expression: counters or memory only for these.")
    ] = None,
    range: Annotated[Text | None, Field(description="Counters or memory only in this NVTX or ROCTx range.")] = None,
    duration_s: Annotated[float | None, Field(gt=0, description="Trace this long, then stop the program.")] = None,
    top: inputs.Top = 5,
    host: inputs.Host = None,
    gpu_type: inputs.GpuType = None,
    timeout_s: inputs.Timeout = None,
    python: inputs.Python = None,
    packages: inputs.Packages = (),
    env: inputs.Variables = None,
    cflags: inputs.Cflags = None,
    build: inputs.Build = (),
    cold: Annotated[bool, Field(description="Start a fresh Python, not one that has imported torch already.")] = False,
) -> Profile:
    """Run a CUDA, HIP or Python program on a GPU. Returns its slowest kernels, why each is slow, and on which line."""
    named: dict[str, Option] = {str(name): flags for name, flags in (profilers or {}).items()}
    if named.get("torch"):
        raise UsageError("The torch profiler takes no flags.", 'Give "" as its value.')
    options: dict[str, Option] = {
        **named,
        "torch": "torch" in named,
        "memory": ",".join(memory) or None,
        "launches": launches,
        "file": files,
        "kernel": kernel,
        "range": range,
        "duration": duration_s,
        "timeout": timeout_s,
        "python": python,
        "with": packages,
        "env": env,
        "cflags": cflags,
        "build": shlex.join(build) or None,
        "cold": cold,
    }
    return _profile(await on_target(call, Command("profile", options, command), host, gpu_type), top)


async def analyze(
    call: Call,
    files: Annotated[
        tuple[Text, ...],
        Field(min_length=1, description="nsys SQLite, ncu report or CSV, rocprofv3 output, PyTorch trace, or folders."),
    ],
    top: inputs.Top = 5,
) -> Profile:
    """Diagnose profiler reports that already exist. Several files make one profile. Needs no GPU."""
    return _profile(await on_laptop(call, Command("analyze", operands=files)), top)


async def diff(
    call: Call,
    before: Annotated[
        Text | None, Field(description="A run's id or directory, or a report. By default the last comparable run.")
    ] = None,
    after: Annotated[Text | None, Field(description="The same. By default the latest profile.")] = None,
    top: inputs.Top = 5,
) -> Difference:
    """Compare two profiles: each kernel's change against the noise, the counters that explain it, and the edit."""
    if after and not before:
        raise UsageError("`after` is given without `before`.", "Give both, only `before`, or neither.")
    document = await on_laptop(call, Command("diff", operands=(before, after)))
    lists = {key: document[key][:top] for key in ("kernels", "added", "removed")}
    return Difference.model_validate({**document, **lists, "kernel_count": len(document["kernels"])})


def _analysis(found: Json, top: int) -> Json:
    def compact(row: Json, columns: Json) -> Json:
        kept = {key: row[key] for key in columns if row.get(key) is not None}
        return kept | ({"kernel": clipped(short_name(str(kept["kernel"])), 160)} if "kernel" in kept else {})

    tables = {
        name: {
            **table,
            "row_count": table["row_count"] or len(table["rows"]),
            "rows": [compact(row, table["columns"]) for row in table["rows"][:top]],
        }
        for name, table in found["tables"].items()
        if table["rows"] or table["file"]
    }
    return {"tables": tables, "notes": found["notes"]}


def _profile(document: Json, top: int) -> Profile:
    run = Run.from_json(document, Path(document["directory"]))
    kernels = summary.steady_kernels(run)
    others = [one for one in sections.of(run, top) if one.key not in _SECTIONS_WITH_FIELDS and not one.label]
    document["sections"] = {section.title: "\n".join(as_lines(section.blocks)) for section in others}
    operators = sorted(document["operators"], key=lambda operator: -operator["gpu_ns"])
    lists = {"kernels": list(map(asdict, kernels[:top])), "operators": operators[:top]}
    lists["python_lines"] = document["python_lines"][:top]
    document["analyses"] = {name: _analysis(found, top) for name, found in document["analyses"].items()}
    return Profile.model_validate({**with_logs(document), **lists, "kernel_count": len(kernels)})
