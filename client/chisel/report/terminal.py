"""Runs as tables in a terminal."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from chisel.model import units
from chisel.model.bench import Bench
from chisel.model.kernel_names import short_name
from chisel.model.run import Run
from chisel.model.safe_text import one_line, plain
from chisel.model.search import Search
from chisel.model.sections import Analysis
from chisel.report import bench, findings, search, sections
from chisel.report import format as text

_MOST_METRICS = 12
_KERNEL_ROOM = 36


def print_profile(run: Run, top: int) -> None:
    console = _console()
    console.print(Text(one_line(text.headline(run)), style="bold"), soft_wrap=True)
    findings.print_leading(console, run)
    if run.is_measured or not run.analyses:
        _print_times(console, run, top)
    for name, analysis in run.analyses.items():
        _print_analysis(console, name, analysis, top)


def _print_analysis(console: Console, name: str, analysis: Analysis, top: int) -> None:
    console.print(Text(plain(f"\n[{name}]"), style="bold"))
    for table in analysis.tables.values():
        if shown := sections.shown(table):
            rows = [[sections.cell(key, row.get(key)) for key in shown.keys] for row in table.rows[:top]]
            rows = [[_clip(cell, _KERNEL_ROOM) if index else cell for index, cell in enumerate(row)] for row in rows]
            print_table(shown.header, rows, numbers=set(range(len(shown.keys))) - shown.words)
            if (rest := (table.row_count or len(table.rows)) - len(rows)) > 0:
                where = f" in {table.file}" if table.file else f": `chisel show --top {len(table.rows)}` lists them all"
                console.print(Text(plain(f"and {rest:,} more{where}")), soft_wrap=True)
    if lines := sections.remarks(analysis) + ["report.html has its charts."] * bool(
        analysis.heatmaps or analysis.curves
    ):
        console.print(Text(plain("\n".join(["", *lines])), style="dim"), soft_wrap=True)


def _print_times(console: Console, run: Run, top: int) -> None:
    kernels = text.tabled(run)
    shown, rest = kernels[:top], kernels[top:]
    header, rows = text.kernel_rows(run, shown)
    names = [short_name(kernel.name) for kernel in shown]
    print_table(
        [text.kernel_title(run), *header],
        [[name, *row] for name, row in zip(names, rows, strict=True)],
    )
    if rest:
        console.print(f"and {len(rest)} more: `chisel show --top {len(kernels)}` lists them all", soft_wrap=True)
    for name, kernel in zip(names, shown, strict=True):
        if 0 < len(metrics := text.counted_metrics(kernel)) <= _MOST_METRICS:
            values = [[metric, f"{value:,.2f}".removesuffix(".00")] for metric, value in metrics.items()]
            print_table([name, "Mean of a launch"], values)
    if run.copies:
        print_table(["Copy", *text.COPY_HEADER], list(map(text.copy_row, run.copies)))
    for title, table in (("Range", _range_rows(run)), ("Operator", _operator_rows(run))):
        if table[1:]:
            print_table([title, *table[0]], table[1 : top + 1])
    if lines := [*filter(None, [text.busy_line(run)]), *findings.basis(run)]:
        console.print(Text(plain("\n".join(["", *lines]))), soft_wrap=True)


def print_verdict(run: Run, found: Bench) -> None:
    console = _console()
    console.print(Text(plain("\n" + bench.headline(run, found)), style="bold"), soft_wrap=True)
    console.print(Text(plain("\n".join(bench.gate(found)))), soft_wrap=True)
    for table in bench.tables(found):
        print_table(*table)
    console.print(Text(plain("".join(f"\n{line}" for line in bench.basis(found)))), soft_wrap=True)


def print_search(run: Run, found: Search) -> None:
    console, branches = _console(), search.tree(run.variants)
    console.print(Text(plain(f"\n{search.headline(run, found)}\n"), style="bold"), soft_wrap=True)
    width = max((len(branch) for branch, _ in branches), default=0)
    for branch, variant in branches:
        verdict, speedup, idea = search.tree_cells(variant, variant.problem)
        line = f"{branch:<{width}}  {verdict:<12} {speedup:>7}  {' '.join(idea.split())}"
        console.print(Text(plain(line).rstrip()), no_wrap=True, overflow="ellipsis")
    if (table := search.leaderboard(run.variants))[1]:
        print_table(*table, numbers={2, 3, 4})
    console.print(Text(plain("".join(f"\n{line}" for line in search.basis(run, found)))), soft_wrap=True)


def _range_rows(run: Run) -> list[list[str]]:
    rows = [
        [one.name, f"{one.count:,}", *map(units.duration, (one.host_ns, one.gpu_ns)), f"{one.launches:,}"]
        for one in run.ranges
    ]
    return [["Count", "Host", "GPU", "Launches"], *rows]


def _operator_rows(run: Run) -> list[list[str]]:
    rows = [["Count", "Host", "GPU", "Main kernel"]]
    for one in sorted((one for one in run.operators if one.gpu_ns), key=lambda one: -one.gpu_ns):
        kernel = _clip(short_name(max(one.kernels, key=one.kernels.__getitem__, default="")), _KERNEL_ROOM)
        rows.append(
            [
                f"{one.name} {one.shapes or ''}",
                f"{one.count:,}",
                *map(units.duration, (one.host_ns, one.gpu_ns)),
                kernel,
            ]
        )
    return rows


def print_history(runs: list[Run]) -> None:
    rows = [
        [
            run.run_id,
            run.verdict or run.status,
            run.host or run.kind,
            units.duration(text.kernel_time_ns(run)),
            " ".join(text.inputs(run)) if run.command is None or ".chisel/bin/" in run.command else run.command,
        ]
        for run in runs
    ]
    print_table(["Run", "Status", "Host", "Kernels", "Program"], rows, words=4, numbers={3})


def _console() -> Console:
    # Into a pipe or a file there is no edge to fit, and names are better whole.
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def print_table(header: list[str], rows: list[list[str]], words: int = 0, numbers: set[int] | None = None) -> None:
    """Only the column of `words` gives way in a narrow terminal: a cut number would be a wrong one."""
    console = _console()
    header, *rows = [[" ".join(plain(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    others = sum(widths) - widths[words] + 2 * (len(widths) - 1)
    room = max(16, console.width - others)
    table = Table(box=None, pad_edge=False, header_style="bold dim")
    for index, title in enumerate(header):
        is_number = index != words if numbers is None else index in numbers
        table.add_column(Text(_clip(title, room)), justify="right" if is_number else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(_clip(cell, room) if index == words else cell) for index, cell in enumerate(row)))
    table.width = others + min(room, widths[words])
    console.print()
    console.print(table, crop=False, width=table.width)


def _clip(cell: str, room: int) -> str:
    """Keep both ends: names from one library often differ only in their last part."""
    tail = room // 3
    return cell if len(cell) <= room else f"{cell[: room - tail - 3]}...{cell[-tail:]}"
