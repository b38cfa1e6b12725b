"""The tool that measures known fixes on a whole PyTorch program."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from chisel.mcp import inputs
from chisel.mcp.command import Command, Option
from chisel.mcp.dispatch import Call, on_target
from chisel.mcp.inputs import Text
from chisel.mcp.results import Figure, RunResult, with_logs
from chisel.model.profile import Source


class TriedFix(BaseModel):
    name: str
    verdict: str
    is_kept: bool
    speedup: Figure | None = None
    step_ns: int | None = None
    changes_numerics: bool
    source: Source | None = None
    remark: str
    caution: str | None = None
    startup_s: Figure | None = None


class Tried(RunResult):
    fixes: list[TriedFix] = Field([], description="Each on top of those kept before it.")
    speedup: Figure | None = Field(None, description="Of the kept ones together.")
    patch: str | None = Field(None, description="A file that `git apply` takes in the project's root.")


async def try_fixes(
    call: Call,
    files: Annotated[tuple[Text, ...], Field(description="What to send. Alone, a .py file is run.")] = (),
    command: Annotated[tuple[str, ...], Field(description="The words to run. No shell reads them.")] = (),
    only: Annotated[tuple[Text, ...], Field(description="Only these fixes, such as bf16 or compile.")] = (),
    exact: Annotated[bool, Field(description="Only fixes that leave the arithmetic as it is.")] = False,
    budget_s: Annotated[float | None, Field(gt=0, description="For all trials together; 600 by default.")] = None,
    device: Annotated[Literal["cuda", "cpu"], Field(description="Where the model runs.")] = "cuda",
    host: inputs.Host = None,
    gpu_type: inputs.GpuType = None,
    python: inputs.Python = None,
    packages: inputs.Packages = (),
    env: inputs.Variables = None,
) -> Tried:
    """Measure known fixes on copies of a PyTorch program, which starts many times. Returns a patch; edits nothing."""
    options: dict[str, Option] = {"file": files, "only": only, "exact": exact, "budget": budget_s, "device": device}
    options |= {"python": python, "with": packages, "env": env}
    document = await on_target(call, Command("try", options, command), host, gpu_type, cpu=device == "cpu")
    return Tried.model_validate(with_logs(document))
