"""Draws heat maps and curves."""

import math

from chisel.model import units
from chisel.model.kernel_names import short_name
from chisel.model.sections import Curves, Heatmap
from chisel.report.html import names
from chisel.report.html.markup import Content, Markup, tag

_WIDTH, _LABELS, _RIGHT = 1080, 300, 1064
_ROW, _SHADES = 14, 8
_TICK = 40  # the least room for a column's number
_LEFT, _TOP, _BOTTOM = 72, 30, 230


def _card(heading: str, note: str, height: int, *parts: Content) -> Markup:
    picture = tag("svg.chart", *parts, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=heading)
    return tag("div.card.picture", tag("div.title", tag("b", heading), tag("span.note", note)), picture)


def heatmap(heatmap: Heatmap) -> Markup | None:
    if not (most := max((count for row in heatmap.cells for count in row), default=0)) > 0:
        return None
    width = min(3 * _ROW, (_RIGHT - _LABELS) / max(map(len, heatmap.cells)))
    parts: list[Content] = []
    for index, (label, row) in enumerate(zip(heatmap.labels, heatmap.cells, strict=False)):
        y = index * _ROW
        parts.append(tag("text.end", names.clip(label, 44), tag("title", label), x=_LABELS - 8, y=y + _ROW - 3))
        parts.append(tag("rect.cold", x=_LABELS, y=y, width=float(width * len(row)), height=_ROW - 1))
        parts += (
            tag(
                f"rect.hot.s{math.ceil(_SHADES * math.sqrt(count / most))}",
                tag("title", f"{count:,} {heatmap.unit}"),
                x=float(_LABELS + column * width),
                y=y,
                width=float(width - 1),
                height=_ROW - 1,
            )
            for column, count in enumerate(row)
            if count > 0
        )
    columns, bottom = max(map(len, heatmap.cells)), len(heatmap.cells) * _ROW
    for column in range(0, columns, math.ceil(_TICK / width)):
        parts.append(tag("text.middle", str(column), x=float(_LABELS + (column + 0.5) * width), y=bottom + _ROW))
    note = f"{heatmap.across}. The numbers count columns. The strongest colour is {most:,} {heatmap.unit}."
    return _card(names.clip(short_name(heatmap.title), 70), note, bottom + _ROW + 8, parts)


def curves(curves: Curves) -> Markup | None:
    points = [point for curve in curves.points.values() for point in curve]
    if not points:
        return None
    last_ns, most = (max(1, *column) for column in zip(*points, strict=True))

    def place(time_ns: float, size_bytes: float) -> tuple[float, float]:
        return _LEFT + (_RIGHT - _LEFT) * time_ns / last_ns, _BOTTOM - (_BOTTOM - _TOP) * size_bytes / most

    parts: list[Content] = []
    for quarter in range(5):
        x, y = place(last_ns * quarter / 4, most * quarter / 4)
        parts.append(tag("line.grid", x1=_LEFT, x2=_RIGHT, y1=y, y2=y))
        parts.append(tag("text.end", units.size(most * quarter / 4), x=_LEFT - 8, y=y + 4))
        parts.append(
            tag(
                "text.end" if quarter == 4 else "text.middle",
                units.duration(last_ns * quarter / 4),
                x=x,
                y=_BOTTOM + 18,
            )
        )
    for rank, (name, curve) in enumerate((name, curve) for name, curve in curves.points.items() if curve):
        steps = "".join("H{:.1f}V{:.1f}".format(*place(*point)) for point in curve)
        parts.append(tag(f"path.trend.{names.colour(rank)}", d=f"M{_LEFT} {_BOTTOM}{steps}"))
        parts.append(tag(f"circle.{names.colour(rank)}", cx=_LEFT + 6 + 240 * rank, cy=10, r=6))
        parts.append(
            tag("text", f"{name}: peak {units.size(max(size for _, size in curve))}", x=_LEFT + 18 + 240 * rank, y=14)
        )
    return _card(curves.title, "", _BOTTOM + 30, parts)
