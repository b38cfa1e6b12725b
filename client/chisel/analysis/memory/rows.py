"""Cells that several tools' tables share."""

from collections.abc import Iterable

from chisel.model.memory_trace import Buffer, Recording, Site, Traced, Traffic
from chisel.model.profile import Dimensions, Source
from chisel.model.sections import Value

Row = dict[str, Value]
MOST_HEATMAPS = 6
_UNSEEN = {"tma": "TMA copies unseen", "texture": "textures unseen"}


def place(source: Source | None) -> str | None:
    return f"{source.file}:{source.line}" if source else None


def of_buffer(buffer: Buffer) -> Row:
    return {"buffer": buffer.name, "source": place(buffer.source), "size_bytes": buffer.size_bytes}


def instruction(site: Site) -> str:
    """Names an instruction by its line, or else by its offset in the kernel, as `chisel disasm` shows it."""
    return place(site.source) or f"{site.offset:#06x}"


def counts(traffic: Iterable[Traffic]) -> Row:
    parts = list(traffic)
    sectors = sum(part.sectors for part in parts)
    return {
        **{f"{kind}s": sum(one.accesses for one in parts if one.kind == kind) for kind in ("load", "store", "atomic")},
        "read_bytes": sum(part.accessed_bytes for part in parts if part.kind != "store"),
        "written_bytes": sum(part.accessed_bytes for part in parts if part.kind != "load"),
        "touched_bytes": sum(part.new_bytes for part in parts),
        "coalesced_pct": share(sum(part.ideal_sectors for part in parts), sectors),
    }


def share(part: float, whole: float | None) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def gap(launch: Traced, *tables: str) -> str | None:
    """Why a launch's figures are too low, if they are. `tables` are those of the tool, besides the shared ones."""
    is_cut = not {"instructions", "ranges", *tables}.isdisjoint(launch.cut)
    return ", ".join(filter(None, [launch.unseen and _UNSEEN.get(launch.unseen), "cut" if is_cut else ""])) or None


def coordinates(index: int, sizes: Dimensions) -> str:
    return f"{index % sizes[0]},{index // sizes[0] % sizes[1]},{index // (sizes[0] * sizes[1])}"


def shape(launch: Traced) -> str:
    return " / ".join(
        "x".join(map(str, sizes)).removesuffix("x1").removesuffix("x1") for sizes in (launch.grid, launch.block)
    )


def detailed(recording: Recording) -> list[tuple[int, Traced]]:
    """Returns the launches that were traced in detail, with their numbers, the busiest first."""
    found = [(number, launch) for number, launch in enumerate(recording.launches) if launch.sites]
    return sorted(found, key=lambda entry: -sum(part.sectors for part in entry[1].traffic))


def coverage(recording: Recording) -> list[str]:
    examined, traced = len(detailed(recording)), len(recording.launches)
    note = f"This is of {examined:,} of the {traced:,} traced launches: the first of each kernel's first four shapes."
    return [note] if examined < traced else []


def of_launch(number: int, launch: Traced) -> Row:
    return {"kernel": launch.kernel, "launch": number, "shape": shape(launch)}
