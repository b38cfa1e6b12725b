"""Accesses for each 2 MB of addresses: in all, by kernel and over time."""

import bisect
from collections import Counter, defaultdict

from chisel.analysis.memory import rows
from chisel.analysis.memory.tool import MemoryTool
from chisel.model.memory_trace import RANGE_BYTES, Buffer, Recording, Traced
from chisel.model.sections import Analysis, Heatmap, Table

_MOST_ROWS, _MOST_COLUMNS = 64, 120
_Range = tuple[int, int]  # a process, and an address in it


def analyse(recording: Recording) -> Analysis:
    by_kernel: dict[_Range, Counter[str]] = defaultdict(Counter)
    for launch in recording.launches:
        for address, accesses in launch.ranges.items():
            by_kernel[launch.process, address][launch.kernel] += accesses
    names = _names(recording.launches)
    totals = Counter({where: counts.total() for where, counts in by_kernel.items()})
    whole = totals.total()
    ranges: list[rows.Row] = [
        {
            "buffers": names[where],
            "process": where[0],
            "address": hex(where[1]),
            "accesses": accesses,
            "share_pct": rows.share(accesses, whole),
            "kernel": by_kernel[where].most_common(1)[0][0],
        }
        for where, accesses in totals.most_common()
    ]
    columns = {"buffers": "", "address": "Address", "accesses": "Accesses", "share_pct": "Share", "kernel": "Mostly by"}
    tables = {"ranges": Table("Hottest 2 MB ranges", columns, ranges), "kernels": _kernels(by_kernel, names)}
    return Analysis(tables, [_over_time(recording.launches, sorted(totals), names)] if totals else [])


def _names(launches: list[Traced]) -> dict[_Range, str]:
    """The buffers that were in use in each range, the busiest first."""
    weights: dict[tuple[int, Buffer], int] = Counter()
    for launch in launches:
        for part in launch.traffic:
            weights[launch.process, part.buffer] += part.accesses
    found: dict[_Range, Counter[str]] = defaultdict(Counter)
    used = {(launch.process, address) for launch in launches for address in launch.ranges}
    addresses = sorted(used)
    for (process, buffer), accesses in weights.items():
        if buffer.address is not None and buffer.size_bytes:
            first = bisect.bisect_right(addresses, (process, buffer.address - RANGE_BYTES))
            for where in addresses[
                first : bisect.bisect_left(addresses, (process, buffer.address + buffer.size_bytes))
            ]:
                offset = where[1] - buffer.address
                found[where][f"{buffer.name} +{offset >> 20} MiB" if offset >= 1 << 20 else buffer.name] += accesses
    return {where: _listed([name for name, _ in found[where].most_common()]) for where in used}


def _listed(names: list[str]) -> str:
    return ", ".join(names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "") or "outside any allocation"


def _kernels(by_kernel: dict[_Range, Counter[str]], names: dict[_Range, str]) -> Table:
    own: dict[str, Counter[_Range]] = defaultdict(Counter)
    for where, counts in by_kernel.items():
        for kernel, accesses in counts.items():
            own[kernel][where] = accesses
    found: list[rows.Row] = []
    for kernel, counts_of in sorted(own.items(), key=lambda item: -item[1].total()):
        ((hottest, accesses),) = counts_of.most_common(1)
        share = rows.share(accesses, counts_of.total())
        found.append(
            {
                "kernel": kernel,
                "accesses": counts_of.total(),
                "ranges": len(counts_of),
                "hottest": names[hottest],
                "share_pct": share,
            }
        )
    columns = {
        "kernel": "",
        "accesses": "Accesses",
        "ranges": "Ranges",
        "share_pct": "In its hottest",
        "hottest": "Which holds",
    }
    return Table("Kernel", columns, found)


def _over_time(launches: list[Traced], ranges: list[_Range], names: dict[_Range, str]) -> Heatmap:
    in_row, in_column = -(-len(ranges) // _MOST_ROWS), -(-len(launches) // _MOST_COLUMNS)
    row_of = {where: index // in_row for index, where in enumerate(ranges)}
    cells = [[0] * -(-len(launches) // in_column) for _ in ranges[::in_row]]
    for index, launch in enumerate(launches):
        for address, accesses in launch.ranges.items():
            cells[row_of[launch.process, address]][index // in_column] += accesses
    title = "Accesses over time" + (f", {in_row} ranges a row" if in_row > 1 else "")
    across = f"{len(launches):,} traced launches, in order" + (f", {in_column} a column" if in_column > 1 else "")
    return Heatmap(title, across, "accesses", [names[where] for where in ranges[::in_row]], cells)


TOOL = MemoryTool(analyse, ("accesses", "hotness"))
