"""Source code, with each line's share of its kernel's time."""

import itertools
import math
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from chisel.analysis import causes
from chisel.model import units
from chisel.model.profile import HEALTHY, Finding, Kernel, Line, Source
from chisel.model.run import Run
from chisel.report.html import names
from chisel.report.html.markup import Content, Markup, section, tag

_CONTEXT_LINES = 3
_LONGEST_FOLD = 1500  # each kernel lists its file again
_LONGEST_LINE = 400
_OPEN_KERNELS = 3
_HEATS = 6


class Files:
    """The copies in a run's sources/ folder."""

    def __init__(self, folder: Path, listed: Iterable[Source] = ()) -> None:
        self._folder = folder
        self.listed = {(one.file, one.line) for one in listed}  # the Python lines that the page lists

    @cached_property
    def _copies(self) -> list[Path]:
        # A run may be someone else's, and its links must not pull this machine's files into the page.
        if self._folder.is_symlink():
            return []
        found = (Path(folder, name) for folder, _, files in os.walk(self._folder) for name in files)
        return sorted(path for path in found if not path.is_symlink())

    def lines_of(self, file: str, known: Sequence[Line | Source]) -> dict[int, str]:
        """The whole file if there is a copy that agrees with the `known` lines, or else just those."""
        parts = file.replace("\\", "/").split("/")
        namesakes = [path for path in self._copies if path.name == parts[-1]]
        for path in sorted(namesakes, key=lambda path: -_shared_ending(path.parts, parts)):
            try:
                lines = dict(enumerate(path.read_text("utf-8", "replace").removesuffix("\n").split("\n"), 1))
            except OSError:
                continue
            if all(line.line in lines and _bare(line.text or "") in _bare(lines[line.line]) for line in known):
                return lines
        return {line.line: line.text or "" for line in known}


def _shared_ending(ours: tuple[str, ...], theirs: list[str]) -> int:
    pairs = zip(reversed(ours), reversed(theirs), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _bare(code: str) -> str:
    return "".join(code.split())


def anchor(rank: int | str, file: str, line: int) -> str:
    return f"line-{rank}-{zlib.crc32(file.encode(errors='replace')):x}-{line}"


def heat(run: Run, files: Files) -> Markup | None:
    listings: list[Markup] = []
    for rank, kernel in enumerate(run.kernels):
        if kernel.lines:
            by_file: dict[str, list[Line]] = {}
            for line in sorted(kernel.lines, key=lambda line: -line.samples_pct):
                by_file.setdefault(line.file, []).append(line)
            listings.append(
                tag(
                    "details.card.listing",
                    tag("summary", names.dotted(kernel.name, rank)),
                    [_listing(kernel, rank, file, lines, files) for file, lines in by_file.items()],
                    open="" if len(listings) < _OPEN_KERNELS else None,
                )
            )
    note = "Each line's share of its kernel's warp samples, which is its share of the time."
    return section("Source", listings, anchor="source", note=note) if listings else None


def _listing(kernel: Kernel, rank: int, file: str, heated: list[Line], files: Files) -> Markup:
    code, measured = files.lines_of(file, heated), {line.line: line for line in heated}
    blamed = causes_by_line(kernel.findings, file)
    hottest_pct = max(line.samples_pct for line in kernel.lines)

    def row(number: int) -> Markup:
        name = anchor(rank, file, number)
        return _line(number, code[number], measured.get(number), hottest_pct, blamed.get(number), name)

    return tag("div.code", tag("div.file", file), folded(sorted(code), measured, row))


def causes_by_line(findings: list[Finding], file: str) -> dict[int, str]:
    """Returns the first fault that is blamed on each line of the file."""
    return {
        finding.source.line: finding.cause
        for finding in reversed(findings)
        if finding.source and finding.source.file == file and finding.cause not in HEALTHY
    }


def folded(every: list[int], wanted: Iterable[int], row: Callable[[int], Markup]) -> list[Content]:
    """Returns a row for every line, and folds away those that are far from the wanted ones."""
    near = {number + step for number in wanted for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    parts: list[Content] = []
    for is_near, group in itertools.groupby(every, near.__contains__):
        numbers = list(group)
        if len(numbers) > _LONGEST_FOLD and not is_near:
            parts.append(tag("div.fold", f"{len(numbers):,} lines are left out"))
            continue
        rows = list(map(row, numbers))
        hidden = tag("details", tag("summary.fold", f"{len(rows):,} more lines"), rows)
        parts.append(rows if is_near or len(rows) <= _CONTEXT_LINES else hidden)
    return parts


def heat_level(value: float, hottest: float) -> int:
    return round(_HEATS * math.pow(value / hottest, 0.6)) if 0 < value <= hottest else 0


def numbered(number: int, code: str) -> list[Markup]:
    return [tag("span.number", str(number)), tag("code", names.clip(code, _LONGEST_LINE))]


def chip(cause: str | None) -> Markup | None:
    return tag("span.chip.warn", causes.title(cause)) if cause else None


def _line(number: int, code: str, line: Line | None, hottest_pct: float, cause: str | None, name: str) -> Markup:
    if line is None:
        return tag("div.line", tag("span"), numbered(number, code))
    stall = line.stall and f"waits for {line.stall}"
    return tag(
        f"div.line.h{heat_level(line.samples_pct, hottest_pct)}",
        tag("span.share", units.pct(line.samples_pct)),
        numbered(number, code),
        tag("span.why", stall if line.samples_pct >= 5 else None, chip(cause)),
        id=name,
        title=f"{line.instructions:,} warp instructions" + (f"; {stall}" if stall else ""),
    )
