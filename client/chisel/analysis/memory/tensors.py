"""From PyTorch's operators to their kernels to the tensors that those touch, and what to prefetch for them."""

from collections import defaultdict
from typing import cast

from chisel.analysis.memory import rows
from chisel.analysis.memory.tool import MemoryTool
from chisel.model.memory_trace import RANGE_BYTES, Buffer, Recording, Traced, Traffic
from chisel.model.sections import Analysis, Table

_SPARSE = 0.25  # of a buffer; below it, moving all of it costs more than the faults


def analyse(recording: Recording) -> Analysis:
    managed = [
        buffer for buffer in recording.buffers if "managed" in (buffer.kind, buffer.inside and buffer.inside.kind)
    ]
    large = [one for one in recording.buffers if one.shape and (one.size_bytes or 0) >= RANGE_BYTES]
    tables = {
        "operators": _operators(recording.launches),
        "prefetch": _prefetch(recording, managed or large, bool(managed)),
    }
    notes = [] if tables["operators"].rows else ["No traced kernel was launched by a PyTorch operator."]
    return Analysis(tables, notes=notes)


def _operators(launches: list[Traced]) -> Table:
    """A row for each operator, kernel and tensor. A tensor that is made anew at each step counts as one."""
    first: dict[object, rows.Row] = {}
    uses: dict[object, list[list[Traffic]]] = defaultdict(list)
    for launch in launches:
        if (call := launch.call) is None:
            continue
        touched = launch.by_buffer()
        unseen: dict[Buffer, list[Traffic]] = {
            buffer: [] for buffer in launch.arguments if launch.unseen and buffer not in touched
        }
        for buffer, traffic in (touched | unseen).items():
            key = (call, launch.kernel, buffer.name, buffer.source, buffer.size_bytes)
            uses[key].append(traffic)
            first.setdefault(
                key,
                {
                    "operator": call.name,
                    "within": " > ".join(call.names[:-1]) or None,
                    "called_at": rows.place(call.source),
                    "kernel": launch.kernel,
                    **rows.of_buffer(buffer),
                    "shape": buffer.shape,
                    "incomplete": rows.gap(launch) if traffic else "an argument; not measured",
                },
            )
    found = [{**first[key], "launches": len(own), **_measured(own)} for key, own in uses.items()]
    found.sort(key=lambda row: -sum(cast(int, row[key] or 0) for key in ("read_bytes", "written_bytes")))
    columns = {"operator": "", "called_at": "Called at", "kernel": "Kernel", "buffer": "Tensor", "launches": "Launches"}
    columns |= {
        "read_bytes": "Read",
        "written_bytes": "Written",
        "touched_bytes": "Touched",
        "incomplete": "Incomplete",
    }
    return Table("Operator", columns, found)


def _measured(uses: list[list[Traffic]]) -> rows.Row:
    """Sums the bytes read and written over all launches. The bytes touched are those of the largest launch."""
    counts = rows.counts(part for traffic in uses for part in traffic)
    counts["touched_bytes"] = max(sum(part.new_bytes for part in traffic) for traffic in uses)
    return counts if any(uses) else dict.fromkeys(counts)


def _prefetch(recording: Recording, buffers: list[Buffer], is_managed: bool) -> Table:
    wanted = {buffer for buffer in buffers if not buffer.holds_tensors}
    uses: dict[Buffer, list[tuple[Traced, list[Traffic]]]] = defaultdict(list)
    for launch in recording.launches:
        for buffer, traffic in launch.by_buffer().items():
            if buffer in wanted:
                uses[buffer].append((launch, traffic))
    found: dict[object, rows.Row] = {}
    for buffer, own in uses.items():
        launch, traffic = own[0]
        is_written = any(part.kind != "load" for _, parts in own for part in parts)
        # A tensor that begins as a kernel's output has nothing to fetch.
        if buffer.kind == "tensor" and all(part.kind == "store" for part in traffic):
            continue
        touched_bytes = sum(part.new_bytes for part in traffic)
        found.setdefault(
            (buffer.name, buffer.source, buffer.size_bytes),
            {
                **rows.of_buffer(buffer),
                "operator": launch.call.name if launch.call else None,
                "kernel": launch.kernel,
                "touched_pct": rows.share(touched_bytes, buffer.size_bytes),
                "advice": _advice(launch, buffer, is_read_mostly=len(own) > 1 and not is_written),
            },
        )
    title = "Prefetching managed memory" if is_managed else "If these tensors were in unified memory"
    columns = {
        "buffer": "",
        "size_bytes": "Size",
        "operator": "First needed by",
        "kernel": "In",
        "touched_pct": "Touched",
    }
    return Table(title, columns | {"advice": "Prefetch"}, list(found.values()))


def _advice(launch: Traced, buffer: Buffer, is_read_mostly: bool) -> str:
    """Pages move 2 MB at a time, so what counts is how many such ranges the kernel reaches into."""
    start, size_bytes = buffer.address or 0, buffer.size_bytes or 0
    reached = sum(start - RANGE_BYTES < address < start + size_bytes for address in launch.ranges)
    if reached * RANGE_BYTES < _SPARSE * size_bytes and not rows.gap(launch):
        return f"only the {2 * reached} MiB that it reaches"
    return "all of it" + ("; advise read-mostly" if is_read_mostly else "")


TOOL = MemoryTool(analyse, ("accesses", "hotness"))
