"""Two plug-ins. After `pip install examples/plugin`:

chisel profile -f kernel.cu --memory=never_read
chisel profile -f kernel.cu --profiler memcheck='--padding 32'
"""

import re
from collections import Counter
from pathlib import Path

import chisel


def never_read(recording: chisel.Recording) -> chisel.Analysis:
    """Buffers that kernels write and none reads: results, or wasted stores."""
    traffic = [part for launch in recording.launches for part in launch.traffic]
    read = {part.buffer for part in traffic if part.kind != "store"}
    written = Counter[chisel.Buffer]()
    for part in traffic:
        if part.buffer not in read:
            written[part.buffer] += part.accessed_bytes
    rows = [{"buffer": buffer.name, "written_bytes": size} for buffer, size in written.most_common()]
    return chisel.Analysis({"buffers": chisel.Table("Never read", {"buffer": "", "written_bytes": "Written"}, rows)})


def steps(flags: chisel.Flags, launch: chisel.Launch) -> list:
    log = f"{launch.artifacts}/memcheck.log"
    return [launch.step_under("memcheck", ["compute-sanitizer", "--log-file", log, *flags.words])]


def errors(artifacts: list[Path]) -> chisel.Analysis:
    (log,) = (path.read_text() for path in artifacts if path.name == "memcheck.log")
    found = Counter(re.findall(r"= (Invalid .*)\n=+ +at (.*)", log))
    rows = [{"error": error, "at": place, "count": count} for (error, place), count in found.most_common()]
    table = chisel.Table("Error", {"error": "", "at": "At", "count": "Count"}, rows)
    return chisel.Analysis({"errors": table}, notes=re.findall("ERROR SUMMARY.*", log)[:1])


NEVER_READ = chisel.MemoryTool(never_read)
MEMCHECK = chisel.Profiler(steps, vendor="nvidia", analyse=errors)
