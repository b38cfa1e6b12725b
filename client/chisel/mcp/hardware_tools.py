"""The tools that look at what a GPU can do and what it is given: roofline and disasm."""

import shlex
from typing import Annotated

from pydantic import BaseModel, Field

from chisel.errors import UsageError
from chisel.mcp import inputs
from chisel.mcp.command import Command, Option
from chisel.mcp.dispatch import Call, on_laptop, on_target
from chisel.mcp.inputs import Text
from chisel.mcp.results import Balance, Bill, Figure, Name, Place, RunResult, Warnings, first, with_logs
from chisel.mcp.truncate import clipped
from chisel.model.codec import Json
from chisel.model.status import Failure

_MOST_LISTINGS = 20


class Peaks(BaseModel):
    name: str | None
    bytes_per_s: Figure | None = None
    flops_per_s: dict[str, Figure] = {}
    ridge_flops_per_byte: dict[str, Figure] = {}
    measured: bool = False


class PlacedKernel(Place):
    name: Name
    duration_ns: int
    flops: Figure
    dram_bytes: Figure
    precision: str | None = None


class Roofline(BaseModel):
    status: str
    error: Failure | None = None
    known_gpus: list[str] = []
    gpu: Peaks | None = None
    precision: str | None = None
    intensity_flops_per_byte: Figure | None = None
    attainable_flops_per_s: Figure | None = None
    bound: str | None = None
    floor_ns: int | None = Field(None, description="The least time that the work can take.")
    kernels: Annotated[list[PlacedKernel], first(10)] = []
    directory: str | None = None
    warnings: Warnings = []
    droplet: Bill | None = None
    budget: Balance | None = None


class Listing(BaseModel):
    name: Name
    architecture: str | None = None
    variant: str | None = None
    chosen: bool | None = Field(None, description="By Triton's autotuner.")
    registers: int | None = None
    scalar_registers: int | None = None
    stack_bytes: int | None = None
    spill_store_bytes: int | None = None
    spill_load_bytes: int | None = None
    spilled_registers: int | None = None
    shared_bytes: int | None = None
    instruction_count: int
    local_loads: int = 0
    local_stores: int = 0


class Disassembly(RunResult):
    kernel_count: int
    kernels: Annotated[list[Listing], first(_MOST_LISTINGS)]
    assembly: str = Field(description="Instructions under the source lines that they came from.")
    line_count: int = Field(description="Of the whole assembly.")


async def roofline(
    call: Call,
    gpu: Annotated[Text | None, Field(description="A GPU's name, such as h100, for its peaks.")] = None,
    dtype: Annotated[Text | None, Field(description="fp64, fp32 (the default), tf32, fp16, bf16, fp8 or int8.")] = None,
    flops: Annotated[
        float | Text | None, Field(description='Operations, a multiply-add being two. "2*4096**3" works too.')
    ] = None,
    bytes: Annotated[float | Text | None, Field(description="Bytes read from and written to GPU memory.")] = None,
    run: Annotated[Text | None, Field(description="A profile's id, or `latest`: where its kernels stand.")] = None,
    measure: Annotated[bool, Field(description="Measure the peaks on host or gpu_type.")] = False,
    host: inputs.Host = None,
    gpu_type: inputs.GpuType = None,
) -> Roofline:
    """A GPU's peaks, and with flops and bytes the least time that the work can take. With no arguments, the known GPUs.

    Only `measure` uses a machine.
    """
    options: dict[str, Option] = {"gpu": gpu, "dtype": dtype, "flops": flops, "bytes": bytes, "measure": measure}
    command = Command("roofline", options, (run,))
    if measure:
        document = await on_target(call, command, host, gpu_type)
    elif host:
        raise UsageError("`host` is for measuring.", "Set `measure`, or name a GPU with `gpu`.")
    else:
        document = await on_laptop(call, command.with_options({"gpu-type": gpu_type}))
    return Roofline.model_validate({**document, "known_gpus": [peaks["name"] for peaks in document.get("gpus", ())]})


async def disasm(
    call: Call,
    file: Annotated[Text, Field(description="A .cu or .hip source; a program, library or cubin; or a Python script.")],
    kernel: inputs.Kernel = None,
    ptx: Annotated[bool, Field(description="PTX in place of SASS.")] = False,
    lines: Annotated[int, Field(ge=0, le=2000, description="How many lines of assembly to return.")] = 150,
    offset: Annotated[int, Field(ge=0, description="How many lines to pass over first.")] = 0,
    arguments: Annotated[tuple[str, ...], Field(description="For the script.")] = (),
    files: inputs.Files = (),
    host: inputs.Host = None,
    gpu_type: inputs.GpuType = None,
    timeout_s: inputs.Timeout = None,
    python: inputs.Python = None,
    packages: inputs.Packages = (),
    env: inputs.Variables = None,
    cflags: inputs.Cflags = None,
    build: inputs.Build = (),
) -> Disassembly:
    """Kernels' registers and spills, and their SASS, PTX or AMD assembly beside the source."""
    options: dict[str, Option] = {
        "file": (file, *files),
        "kernel": kernel,
        "ptx": ptx,
        "timeout": timeout_s,
        "python": python,
        "with": packages,
        "env": env,
        "cflags": cflags,
        "build": shlex.join(build) or None,
    }
    document = await on_target(call, Command("disasm", options, arguments), host, gpu_type)
    kernels = sorted(document["kernels"], key=lambda listing: listing["chosen"] is False)
    assembly = [clipped(line, 200) for listing in kernels for line in _lines(listing)]
    page = {"assembly": "\n".join(assembly[offset : offset + lines]), "line_count": len(assembly)}
    document = document if document["status"] == "ok" else with_logs(document)
    return Disassembly.model_validate({**document, **page, "kernels": kernels, "kernel_count": len(kernels)})


def _lines(listing: Json) -> list[str]:
    lines = [" ".join(filter(None, ["##", listing["name"], listing["variant"]]))]
    for block in listing["blocks"]:
        if block["file"]:
            lines.append(f"# {block['file']}:{block['line']} {block['source'] or ''}".rstrip())
        lines += [instruction["text"] for instruction in block["instructions"]]
    return lines
