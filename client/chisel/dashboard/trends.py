"""Each kernel's time from run to run, apart for each GPU."""

import math
from typing import NamedTuple

from chisel.analysis.compare import noise
from chisel.dashboard import pages
from chisel.dashboard.run_index import PAGE_OF_RUNS, RunIndex
from chisel.model import units
from chisel.model.run import Run
from chisel.report.html import markup, names
from chisel.report.html.markup import Markup, tag

_MOST_CHARTS = 24  # for each GPU
_WIDTH, _HEIGHT = 540, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 520, 12, 140


class _Point(NamedTuple):
    run: Run
    timing: noise.Timing


def page(run_index: RunIndex) -> str:
    found, _ = run_index.read(run_index.ids(PAGE_OF_RUNS))
    sections = []
    for index, (gpu, series) in enumerate(_series(found).items()):
        repeated = [(name, points) for (name, _), points in series.items() if len(points) > 1]
        charts = [_card(name, points[::-1], rank) for rank, (name, points) in enumerate(repeated[:_MOST_CHARTS])]
        note = f"The {len(charts)} most recent of {len(repeated):,} kernels." if len(repeated) > len(charts) else None
        if charts:
            sections.append(markup.section(gpu, tag("div.trends", charts), anchor=f"gpu-{index}", note=note))
    about = f"The time of one steady launch, in the latest {PAGE_OF_RUNS} runs. A point opens its run."
    empty = "A trend needs two successful runs of one kernel on one kind of GPU. There are none yet."
    return pages.frame("Trends", tag("p.note", about if sections else empty), sections)


def _series(newest_first: list[Run]) -> dict[str, dict[tuple[str, bool], list[_Point]]]:
    """Times under the counters are a series of their own: they cannot be compared with a trace's."""
    by_gpu: dict[str, dict[tuple[str, bool], list[_Point]]] = {}
    for run in newest_first:
        if run.status == "ok":
            for kernel in run.kernels:
                if (timing := noise.timing(kernel, run)) and timing.launch_ns > 0:
                    series = by_gpu.setdefault(run.gpu.name or "Unknown GPU", {})
                    series.setdefault((kernel.name, timing.under_counters), []).append(_Point(run, timing))
    return by_gpu


def _card(name: str, points: list[_Point], rank: int) -> Markup:
    before, latest = points[-2:]
    subject = names.dotted(name, rank % names.COLOURS)
    method = tag("span.note", " under the counters") if latest.timing.under_counters else None
    last_step = tag("a", "diff", href=f"/diff?before={before.run.run_id}&after={latest.run.run_id}")
    figure = tag("span.saving", tag("b", units.duration(round(latest.timing.launch_ns))), " ", last_step)
    title = tag("div.title", tag("span", subject, method), figure)
    return tag(f"div.card.{names.colour(rank % names.COLOURS)}", title, _chart(points))


def _chart(points: list[_Point]) -> Markup:
    """The axis starts at zero, so that noise looks as small as it is."""
    times = [point.timing.launch_ns for point in points]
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
    for (run, timing), (x, y) in zip(points, spots, strict=True):
        hint = tag("title", f"{run.run_id}: {units.duration(round(timing.launch_ns))}")
        parts.append(tag("a", tag("circle", hint, cx=x, cy=y, r=4.5 if step > 9 else 2.5), href=f"/runs/{run.run_id}"))
    return tag("svg.chart", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="Time of a launch, by run")
