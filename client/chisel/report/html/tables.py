"""The report's smaller sections: ranges, operators, autotuning and copies."""

from chisel.model import units
from chisel.model.profile import Operator
from chisel.model.run import Run
from chisel.report import format as text
from chisel.report.html import markup, names
from chisel.report.html.markup import Cell, Content, Markup, count_cell, duration_cell, section, sortable, tag

_MOST_ROWS = 500
_KERNELS_OF_AN_OPERATOR = 3


def ranges(run: Run) -> Markup | None:
    longest_ns = max((entry.gpu_ns for entry in run.ranges), default=0)
    rows = [
        [
            Cell(names.clip(entry.name, 200), entry.name[:200]),
            count_cell(entry.count),
            count_cell(entry.launches),
            duration_cell(entry.host_ns),
            _gpu_time(entry.gpu_ns, longest_ns),
        ]
        for entry in run.ranges[:_MOST_ROWS]
    ]
    note = "GPU time is that of the work launched inside a range, so nested ranges count the same kernels."
    header = ["Range", "Count", "Launches", "Host time", "GPU time"]
    return _section("Ranges", header, rows, len(run.ranges), note, words=(0,))


def operators(run: Run) -> Markup | None:
    longest_ns = max((entry.gpu_ns for entry in run.operators), default=0)
    ranks = {kernel.name: rank for rank, kernel in enumerate(run.kernels)}
    rows = [
        [
            Cell(
                [tag("code", names.clip(entry.name, 120)), tag("div.note", names.clip(entry.shapes or "", 200))],
                entry.name[:200],
            ),
            Cell(_launched(entry, ranks), len(entry.kernels)),
            count_cell(entry.count),
            duration_cell(entry.host_ns),
            _gpu_time(entry.gpu_ns, longest_ns),
        ]
        for entry in run.operators[:_MOST_ROWS]
    ]
    note = "PyTorch's operators by input shapes, with the GPU work that each launched itself."
    header = ["Operator", "Kernels", "Calls", "Host time", "GPU time"]
    return _section("Operators", header, rows, len(run.operators), note, words=(0, 1))


def _launched(operator: Operator, ranks: dict[str, int]) -> list[Content]:
    longest = sorted(operator.kernels, key=lambda name: -operator.kernels[name])[:_KERNELS_OF_AN_OPERATOR]
    rest = len(operator.kernels) - len(longest)
    links = [tag("div", names.link(name, ranks.get(name, names.MOST_KERNELS))) for name in longest]
    return [links, tag("div.note", f"and {rest} more") if rest else None]


def _gpu_time(gpu_ns: int, longest_ns: int) -> Cell:
    return Cell([units.duration(gpu_ns), markup.bar(100 * gpu_ns / (longest_ns or 1))], gpu_ns)


def _section(
    title: str, header: list[str], rows: list[list[Cell]], count: int, note: str, words: tuple[int, ...]
) -> Markup | None:
    if count > len(rows):
        note += f" run.json has {count - len(rows):,} more."
    groups = [tag("tbody", markup.row(cells, words)) for cells in rows]
    return section(title, sortable(header, groups, words), anchor=title.lower(), note=note) if rows else None


def autotuned(run: Run) -> Markup | None:
    rows = [
        [
            names.short(entry["kernel"]),
            _settings(entry.get("winner")),
            units.duration(entry.get("winner_ns")),
            _settings(entry.get("runner_up")),
            units.duration(entry.get("runner_up_ns")),
            str(entry.get("tried", units.MISSING)),
        ]
        for entry in run.autotuned[:_MOST_ROWS]
    ]
    table = markup.table(["Kernel", "Winner", "Time", "Runner-up", "Time", "Tried"], rows, words=(0, 1, 3))
    return section("Autotuning", tag("div.card", table), anchor="autotuning") if rows else None


def _settings(configuration: str | None) -> str:
    """Triton also lists the settings that are not set."""
    return ", ".join(part for part in (configuration or units.MISSING).split(", ") if not part.endswith(": None"))


def copies(run: Run) -> Markup | None:
    table = markup.table(["Direction", *text.COPY_HEADER], map(text.copy_row, run.copies))
    return section("Copies", tag("div.card", table), anchor="copies") if run.copies else None
