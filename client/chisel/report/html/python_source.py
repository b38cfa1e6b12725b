"""A Python program's source with each line's times beside it, and its modules as a tree."""

from collections import defaultdict

from chisel.model import units
from chisel.model.profile import PythonLine
from chisel.model.run import Run
from chisel.report.html import markup, source
from chisel.report.html.markup import Content, Markup, section, tag
from chisel.report.html.source import Files
from chisel.report.sections.python_lines import scope

_OPEN_FILES = 3
_COLUMNS = ("GPU", "Backward", "GPU idle", "Syncs")


def anchor(file: str, line: int) -> str:
    return source.anchor("python", file, line)


def listings(run: Run, files: Files) -> Markup | None:
    by_file: dict[str, dict[int, list[PythonLine]]] = defaultdict(lambda: defaultdict(list))
    for line in run.python_lines:
        by_file[line.file][line.line].append(line)
    if not by_file:
        return None
    hottest_ns = max(_cost_ns(parts) for lines in by_file.values() for parts in lines.values())
    cards = [
        tag(
            "details.card.listing.python",
            tag("summary", file),
            _listing(run, file, lines, files, hottest_ns),
            open="" if place < _OPEN_FILES else None,
        )
        for place, (file, lines) in enumerate(by_file.items())
    ]
    return section("Python source", cards, anchor="python_source", note=f"Each line's own times, for {scope(run)}.")


def _cost_ns(parts: list[PythonLine]) -> int:
    return sum(part.cost_ns for part in parts)


def _listing(run: Run, file: str, measured: dict[int, list[PythonLine]], files: Files, hottest_ns: int) -> Markup:
    code = files.lines_of(file, [parts[0] for parts in measured.values()])
    blamed = source.causes_by_line(run.findings, file)

    def row(number: int) -> Markup:
        parts = measured.get(number, [])
        times_ns = (sum(getattr(part, name) for part in parts) for name in ("gpu_ns", "backward_gpu_ns", "idle_ns"))
        syncs = sum(part.syncs for part in parts)
        figures = [
            *(units.duration(time_ns) if time_ns else "" for time_ns in times_ns),
            f"{syncs:,g}" if syncs else "",
        ]
        return tag(
            f"div.line.h{source.heat_level(_cost_ns(parts), hottest_ns)}",
            [tag("span.share", figure) for figure in figures],
            source.numbered(number, code[number]),
            tag("span.why", source.chip(blamed.get(number))),
            id=anchor(file, number),
        )

    heads = tag("div.line.heads", [tag("span.share", title) for title in _COLUMNS])
    return tag("div.code", heads, source.folded(sorted(code), [*measured, *blamed], row))


def modules(run: Run) -> Markup | None:
    if not run.modules:
        return None
    longest_ns = max(1, *(one.gpu_ns + one.backward_gpu_ns for one in run.modules))
    rows: list[list[Content]] = [
        [
            tag("code", "\u00a0\u00a0" * (len(one.path) - 1) + "".join(one.path[-1:])),
            [
                units.duration(one.gpu_ns + one.backward_gpu_ns),
                markup.bar(100 * (one.gpu_ns + one.backward_gpu_ns) / longest_ns),
            ],
            units.duration(one.gpu_ns),
            units.duration(one.backward_gpu_ns),
            units.mean_count(one.launches),
        ]
        for one in run.modules
    ]
    table = markup.table(["Module", "GPU", "Forward", "Backward", "Launches"], rows)
    note = f"For {scope(run)}. A row has every module of its class at that place, with the modules inside it."
    return section("Modules", tag("div.card", table), anchor="modules", note=note)
