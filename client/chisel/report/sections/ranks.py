"""The ranks of a job on several GPUs, and its collectives."""

from collections.abc import Iterator

from chisel.model import units
from chisel.model.loop import Breakdown, Collective, Rank
from chisel.model.run import Run
from chisel.report.blocks import Cell, Section, Table, count_cell, duration_cell, rest_note

_PARTS = ("Compute", "Exposed comm.", "Copies", "Idle", "Hidden comm.")
_CAPTION = (
    "Compute, exposed communication, copies and idle time add up to the whole. "
    "Hidden communication runs beside other kernels, and costs no time of its own."
)


def sections(run: Run, top: int) -> Iterator[Section]:
    if len(run.ranks) > 1 or run.collectives:
        by_step = all(rank.step for rank in run.ranks)
        # A short table keeps the diagnosed rank, and then those that wait most.
        ordered = sorted(run.ranks, key=lambda one: (one.rank != run.diagnosed_rank, -one.exposed_communication_ns))
        rows = [_row(rank, rank.step if by_step and rank.step else rank) for rank in sorted(ordered[:top], key=_number)]
        table = Table(["Rank", "GPU", "Step" if by_step else "Trace", *_PARTS], rows, words=(0, 1), flexible=1)
        yield Section("ranks", "Ranks", [table, *rest_note(len(run.ranks), top)], _CAPTION)
    if run.collectives:
        title = "Collective" if run.diagnosed_rank is None else f"Collective on rank {run.diagnosed_rank}"
        table = Table([title, "Calls", "Total", "Exposed", "Size", "Rate"], list(map(_collective_row, run.collectives)))
        yield Section(
            "collectives", "Collectives", [table], "Without the warm-up. The times include waiting for other ranks."
        )


def _number(rank: Rank) -> int:
    return rank.rank


def _row(rank: Rank, part: Breakdown) -> list[Cell]:
    times_ns = part.compute_ns, part.exposed_communication_ns, part.copy_ns, part.idle_ns
    shares = (100 * time_ns / max(1, part.span_ns) for time_ns in (*times_ns, part.overlapped_communication_ns))
    place = f"{rank.device} on {rank.host}" if rank.host else str(rank.device)
    cells = [Cell(units.pct(share), share) for share in shares]
    return [Cell(str(rank.rank), rank.rank), Cell(place), duration_cell(part.span_ns), *cells]


def _collective_row(one: Collective) -> list[Cell]:
    rate = units.MISSING if one.bytes_per_s is None else f"{units.size(one.bytes_per_s)}/s"
    times = duration_cell(one.total_ns), duration_cell(one.exposed_ns)
    return [Cell(one.name), count_cell(one.count), *times, Cell(units.size(one.total_bytes)), Cell(rate)]
