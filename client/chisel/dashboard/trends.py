"""Each program's time from run to run, apart for each GPU, and then that of its kernels."""

import itertools
import math
from typing import NamedTuple

from chisel.dashboard import listing, pages
from chisel.dashboard.run_index import PAGE_OF_RUNS, RunIndex
from chisel.model import units
from chisel.model.run import Run
from chisel.pipeline import baseline
from chisel.report import summary
from chisel.report.html import markup, names, overview
from chisel.report.html.markup import Content, Markup, tag

_KERNELS, _FOUND_KERNELS = 5, 50  # charts for each program, without a search and with one
_WIDTH, _HEIGHT = 540, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 520, 12, 140


class _Point(NamedTuple):
    run: Run
    time_ns: int
    note: str = ""


def page(index: RunIndex, wanted: str = "") -> str:
    programs = _programs(list(itertools.islice(index.read(index.ids(), []), PAGE_OF_RUNS)))
    if not programs:
        empty = "A trend needs two successful profiles of one program on one kind of GPU. There are none yet."
        return pages.frame("Trends", tag("p.note", empty))
    sections = [section for number, some in enumerate(programs) if (section := _section(some, wanted, number))]
    return pages.frame(
        "Trends",
        tag("p.note", f"The latest {PAGE_OF_RUNS} runs, by program and GPU. A point opens its run."),
        pages.search_form("/trends", wanted, "Part of a kernel's name"),
        sections or tag("p", "No kernel with that in its name is in two runs of a program."),
    )


def _programs(newest_first: list[Run]) -> list[list[Run]]:
    """Returns each program's runs, oldest first."""
    by_identity: dict[str, list[list[Run]]] = {}
    for run in newest_first:
        if run.status == "ok" and summary.kernel_time_ns(run):
            groups = by_identity.setdefault(baseline.identity(run), [])
            if own := next((group for group in groups if baseline.is_one_program(run, group[0])), None):
                own.insert(0, run)
            else:
                groups.append([run])
    repeated = (group for groups in by_identity.values() for group in groups if len(group) > 1)
    return sorted(repeated, key=lambda group: group[-1].run_id, reverse=True)


def _section(some: list[Run], wanted: str, number: int) -> Markup | None:
    latest, is_by_step = some[-1], all(map(summary.step_ns, some))
    whole = [_Point(run, (summary.step_ns if is_by_step else summary.kernel_time_ns)(run) or 0) for run in some]
    series = _kernel_series(some, is_by_step)
    matching = [name for name, points in series.items() if len(points) > 1 and wanted.lower() in name.lower()]
    if wanted and not matching:
        return None
    shown = matching[: _FOUND_KERNELS if wanted else _KERNELS]
    cards = [_card(tag("b", "Step" if is_by_step else "Kernel time"), whole, names.COLOURS)]
    for place, name in enumerate(shown):
        cards.append(_card(names.dotted(name, place % names.COLOURS), series[name], place % names.COLOURS))
    about = [listing.place(latest), f"A kernel's time is the sum of its launches{' in a step' * is_by_step}."]
    if rest := len(matching) - len(shown):
        about.append(f"Search to find the other {units.amount(rest, 'kernel')}.")
    title = f"{names.clip(overview.program(latest), 90)} on {latest.gpu.name or 'an unknown GPU'}"
    note = " \u00b7 ".join(filter(None, about))
    return markup.section(title, tag("div.trends", cards), anchor=f"program-{number}", note=note)


def _kernel_series(oldest_first: list[Run], is_by_step: bool) -> dict[str, list[_Point]]:
    """The latest run's kernels come first, the longest leading."""
    series: dict[str, list[_Point]] = {}
    for run in reversed(oldest_first):
        for kernel in run.kernels if is_by_step else summary.steady_kernels(run):
            time_ns, count = (
                (kernel.step_ns, kernel.step_launches) if is_by_step else (kernel.total_ns, kernel.launches)
            )
            if time_ns:
                note = f" in {units.amount(max(1, round(count or 0)), 'launch')}"
                series.setdefault(kernel.name, []).insert(0, _Point(run, time_ns, note))
    return series


def _card(subject: Content, points: list[_Point], rank: int) -> Markup:
    before, latest = points[-2:]
    last_step = tag("a", "diff", href=f"/diff?before={before.run.run_id}&after={latest.run.run_id}")
    figure = tag("span.saving", tag("b", units.duration(latest.time_ns)), " ", last_step)
    return tag(f"div.card.{names.colour(rank)}", tag("div.title", tag("span", subject), figure), _chart(points))


def _chart(points: list[_Point]) -> Markup:
    """The axis starts at zero, so that noise looks as small as it is."""
    times = [point.time_ns for point in points]
    power = 10 ** math.floor(math.log10(max(times)))
    top_ns = next(power * factor for factor in (1, 1.5, 2, 3, 4, 6, 8, 10) if power * factor >= max(times))
    step = (_RIGHT - _LEFT - 20) / (len(points) - 1)
    spots = [(_LEFT + 10 + index * step, _BOTTOM - (_BOTTOM - _TOP) * ns / top_ns) for index, ns in enumerate(times)]
    parts = []
    for share in (0, 0.5, 1):
        y = _BOTTOM - (_BOTTOM - _TOP) * share
        parts.append(tag("line.grid", x1=_LEFT, x2=_RIGHT, y1=y, y2=y))
        parts.append(tag("text.end", units.duration(round(top_ns * share)) if share else "0", x=_LEFT - 8, y=y + 4))
    parts.append(tag("text", pages.started(points[0].run), x=_LEFT, y=_BOTTOM + 19))
    parts.append(tag("text.end", pages.started(points[-1].run), x=_RIGHT, y=_BOTTOM + 19))
    parts.append(tag("polyline.trend", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in spots)))
    for (run, time_ns, note), (x, y) in zip(points, spots, strict=True):
        hint = tag("title", f"{run.run_id}: {units.duration(time_ns)}{note}")
        parts.append(tag("a", tag("circle", hint, cx=x, cy=y, r=4.5 if step > 9 else 2.5), href=f"/runs/{run.run_id}"))
    return tag("svg.chart", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="Time, by run")
