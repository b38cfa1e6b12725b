"""Puts the tools on the official SDK's server."""

import contextlib
import functools
import json
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, TextContent, ToolAnnotations
from pydantic import BaseModel

import chisel
from chisel.errors import ChiselError
from chisel.mcp import bench_tools, cloud_tools, hardware_tools, profile_tools, try_tool
from chisel.mcp.budget import Budget
from chisel.mcp.dispatch import Call
from chisel.model.units import money

Tool = Callable[..., Awaitable[BaseModel]]

_INSTRUCTIONS = (
    "chisel runs GPU code on a real GPU: the user's own, or a rented one. `profile` finds what is slow and why. "
    "`try_fixes` measures known fixes on a PyTorch program, and returns a patch. "
    "To speed up a kernel: `new`, edit, `bench`, repeat, then `history` for the best version. Claim only speedups that "
    "`bench` calls `faster`. Paths are relative to the project. A result's `directory` holds all that it leaves out. "
    "Hints are worded for the command line: for `--gpu-type` read `gpu_type`, and so on."
)


def _hints(*, reads_only: bool = False, destroys: bool = False, reaches_out: bool = False) -> ToolAnnotations:
    return ToolAnnotations(read_only_hint=reads_only, destructive_hint=destroys, open_world_hint=reaches_out)


_RUNS_ANY_CODE = _hints(destroys=True, reaches_out=True)
_TOOLS: dict[Tool, ToolAnnotations] = {
    profile_tools.profile: _RUNS_ANY_CODE,
    profile_tools.analyze: _hints(),
    try_tool.try_fixes: _RUNS_ANY_CODE,
    bench_tools.verify: _RUNS_ANY_CODE,
    bench_tools.bench: _RUNS_ANY_CODE,
    profile_tools.diff: _hints(),
    bench_tools.history: _hints(destroys=True),  # `best` overwrites a file
    hardware_tools.roofline: _hints(reaches_out=True),
    hardware_tools.disasm: _RUNS_ANY_CODE,
    cloud_tools.doctor: _hints(reaches_out=True),
    bench_tools.new: _hints(),
    cloud_tools.gpus: _hints(reads_only=True, reaches_out=True),
    cloud_tools.status: _hints(reads_only=True, reaches_out=True),
    cloud_tools.down: _hints(destroys=True, reaches_out=True),
}


class _Server(MCPServer[Budget]):
    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Call | None = None
    ) -> CallToolResult | InputRequiredResult:
        """The SDK skips unknown arguments, so a misspelt `host` would send a run to the default target."""
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := arguments.keys() - known.keys()):
                raise ToolError(f"`{name}` has no argument {min(unknown)!r}. It takes: {', '.join(known) or 'none'}.")
        return await super().call_tool(name, arguments, context)


def serve(cap_usd: float | None) -> None:
    @contextlib.asynccontextmanager
    async def lifespan(_: MCPServer[Budget]) -> AsyncIterator[Budget]:
        yield Budget(cap_usd)

    spending = "The user set no cost cap, so no GPU can be rented."
    if cap_usd is not None:
        spending = f"Rented GPUs may cost {money(cap_usd)} in all, idle time included, so call `down` when done."
    server = _Server(
        "chisel",
        instructions=f"{_INSTRUCTIONS} {spending}",
        version=chisel.__version__,
        lifespan=lifespan,
        log_level="WARNING",
    )
    for tool, hints in _TOOLS.items():
        server.add_tool(_answering(tool), description=" ".join((tool.__doc__ or "").split()), annotations=hints)
    # The SDK's reader would block a Ctrl-C. Each call's process stops its own job once the server is gone.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server.run("stdio")


def _answering(tool: Tool) -> Callable[..., Awaitable[CallToolResult]]:
    """The SDK would indent a result and spell out its empty fields, and it hides all errors but its own."""

    @functools.wraps(tool)
    async def answer(**arguments: Any) -> CallToolResult:
        try:
            result = (await tool(**arguments)).model_dump(exclude_defaults=True)
        except (ChiselError, OSError) as error:
            raise ToolError(_encodable(str(error))) from error
        text = _encodable(json.dumps(result, separators=(",", ":"), ensure_ascii=False))
        return CallToolResult(content=[TextContent(type="text", text=text)], structured_content=json.loads(text))

    return answer


def _encodable(text: str) -> str:
    """Python holds a byte of a name that is not UTF-8 as a lone surrogate, and the SDK's writer dies of one."""
    return text.encode(errors="replace").decode()
