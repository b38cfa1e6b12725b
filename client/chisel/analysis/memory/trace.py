"""Raw addresses, in the order in which threads reached them."""

from chisel.analysis.memory import rows
from chisel.analysis.memory.tool import MemoryTool
from chisel.model.memory_trace import Recording
from chisel.model.sections import Analysis, Table


def analyse(recording: Recording) -> Analysis:
    launches = [(number, launch) for number, launch in enumerate(recording.launches) if launch.accesses]
    kept: list[rows.Row] = [
        {
            **rows.of_launch(number, launch),
            "kept": len(launch.accesses or ()),
            "accesses": sum(part.accesses for part in launch.traffic),
            "incomplete": rows.gap(launch, "trace"),
        }
        for number, launch in launches
    ]
    every: list[rows.Row] = [
        {
            "launch": number,
            "block": rows.coordinates(block, launch.grid),
            "thread": rows.coordinates(thread, launch.block),
            "kind": site.kind,
            "size": site.size_bytes,
            "address": hex(address),
            "buffer": site.buffer.name,
            "offset": None if site.buffer.address is None else address - site.buffer.address,
            "instruction": rows.instruction(site),
        }
        for number, launch in launches
        for address, site, block, thread in launch.accesses or ()
    ]
    columns = {"kernel": "", "launch": "Launch", "kept": "Kept", "accesses": "Of accesses", "incomplete": "Incomplete"}
    notes = (
        ["--accesses sets how many of a launch are kept."]
        if any("trace" in launch.cut for _, launch in launches)
        else []
    )
    return Analysis(
        {"launches": Table("Kernel", columns, kept), "accesses": Table("Each access", {}, every)},
        notes=rows.coverage(recording) + notes,
    )


TOOL = MemoryTool(analyse, ("accesses", "trace"))
