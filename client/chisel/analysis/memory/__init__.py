"""The memory tools: pure functions from a Recording to an Analysis, found through one registry."""

import re

from chisel import plugins
from chisel.analysis.memory import blocks, footprint, heatmap, hotness, reuse, tensors, timeline, trace
from chisel.analysis.memory.tool import MemoryTool
from chisel.errors import UsageError
from chisel.model.memory_trace import Recording

BUILT_IN = {
    module.__name__.rpartition(".")[2]: module.TOOL
    for module in (footprint, hotness, heatmap, blocks, reuse, trace, tensors, timeline)
}


def find(name: str) -> MemoryTool:
    return plugins.find(name, BUILT_IN, MemoryTool, "chisel.memory_tools", "memory tool")


def names_in(text: str) -> list[str]:
    """Parses the value of --memory."""
    return list(dict.fromkeys(re.findall(r"[^,\s]+", text))) or ["footprint"]


def choose(recording: Recording | None, text: str) -> None:
    """Chooses other tools to analyse a recording than those that it was made for."""
    if recording is None:
        raise UsageError("None of these files is a memory recording.", "Name a run's artifacts/memory.jsonl.gz.")
    recording.tools = names_in(text)
    for name in recording.tools:
        if not set(find(name).probes) <= set(recording.probes):
            raise UsageError(f"The recording lacks what {name} needs.", f"Run `chisel profile --memory={name}`.")
