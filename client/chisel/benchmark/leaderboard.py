"""Boards as lines for a terminal, and as a Markdown file."""

from pathlib import Path

from chisel import disk
from chisel.benchmark.history import Board, Entry
from chisel.errors import UsageError
from chisel.model import units
from chisel.model.units import ratio
from chisel.report.markdown import prose

_MARK = "<!-- Written by `chisel history --leaderboard`, which replaces this file. -->"


def title(board: Board) -> str:
    timer = "self-reported" if board.timer == "self-reported" else f"{board.timer} time"
    return f"{board.device}, {timer}: {units.some_of(board.cases)}"


def versions(board: Board, most: int) -> tuple[list[str], list[list[str]]]:
    """The latest few, and always the baseline and the best."""
    roles = {"baseline": board.baseline, "best": board.ranked[0], "current": board.entries[-1]}
    shown = [entry for entry in board.entries if entry in board.entries[-most:] or entry in roles.values()]
    rows = [
        [
            entry.run_id,
            " ".join(name for name, one in roles.items() if one is entry),
            entry.verdict,
            units.duration(entry.time_ns),
            *map(ratio, (entry.against_baseline, entry.against_previous)),
            entry.change,
        ]
        for entry in shown
    ]
    return ["Run", "Is", "Verdict", "Time", "Over baseline", "Over previous", "Change"], rows


def write(boards: list[Board], path: Path) -> None:
    if not boards:
        raise UsageError("Nothing has been timed here.", "Run `chisel bench` first, or name the results with -o.")
    if path.exists() and (held := path.read_bytes()).strip() and _MARK.encode() not in held[:200]:
        raise UsageError(f"{path} was not written by chisel, and would be lost.", "Name another path.")
    lines = [_MARK, "# Leaderboard", "", "Times are from separate runs. To tell two near ones apart, use `--baseline`."]
    for board in boards:
        lines += ["", f"## {prose(title(board))}", "", "| | Candidate | Time | Speedup | Verdict | Change | Run |"]
        lines.append("|--:|---|--:|--:|---|---|---|")
        lines += [_row(rank, entry) for rank, entry in enumerate(board.ranked, 1)]
    disk.write_atomically(path.resolve(), "\n".join([*lines, ""]).encode(errors="replace"))


def _row(rank: int, entry: Entry) -> str:
    cells = (entry.candidate, units.duration(entry.time_ns), ratio(entry.speedup), entry.verdict, entry.change)
    return f"| {rank} | {' | '.join(map(prose, cells))} | {entry.run_id} |"
