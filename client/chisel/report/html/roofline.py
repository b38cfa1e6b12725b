"""The roofline plot: FLOP/s against FLOPs a byte of DRAM traffic, both logarithmic."""

import math
from dataclasses import dataclass

from chisel.model import units
from chisel.model.kernel_names import short_name
from chisel.model.profile import Roofline
from chisel.model.run import Run
from chisel.report.html import markup, names
from chisel.report.html.markup import Content, Markup, tag

_WIDTH, _HEIGHT = 1080, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 92, 1060, 18, 330
_MOST_POINTS = 24


@dataclass(frozen=True)
class _Axis:
    lowest: int  # powers of ten
    highest: int
    first_px: int
    last_px: int

    @classmethod
    def around(cls, values: list[float], first_px: int, last_px: int, room: float) -> "_Axis":
        powers = list(map(math.log10, values))
        return cls(math.floor(min(powers) - room), math.ceil(max(powers) + 0.08), first_px, last_px)

    def place(self, value: float) -> float:
        share = (math.log10(value) - self.lowest) / (self.highest - self.lowest)
        return self.first_px + share * (self.last_px - self.first_px)

    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.lowest, self.highest + 1)]


def plot(run: Run) -> Markup | None:
    measured = [(rank, kernel.name, kernel.roofline) for rank, kernel in enumerate(run.kernels) if kernel.roofline]
    if not (measured := measured[:_MOST_POINTS]):
        return None
    points = [entry for entry in measured if _intensity(entry[2]) and _rate(entry[2])]
    header = ["Kernel", "FLOP/byte", "Achieved", "DRAM", "Roof", "A launch", "Floor", "Share of peak"]
    rows = [[names.link(name, rank), *_cells(point)] for rank, name, point in measured]
    note = "One launch of each kernel, from measured operations and DRAM traffic."
    if len(points) < len(measured):
        note += " Kernels without floating-point work or without DRAM traffic are only in the table."
    card = tag("div.card", _chart(points) if points else None, markup.table(header, rows))
    return markup.section("Roofline", card, anchor="roofline", note=note)


def _intensity(point: Roofline) -> float | None:
    return point.flops / point.dram_bytes if point.dram_bytes > 0 and point.flops >= 0 else None


def _rate(point: Roofline) -> float | None:
    return point.flops / point.duration_ns * 1e9 if point.duration_ns > 0 and point.flops >= 0 else None


def _cells(point: Roofline) -> list[Content]:
    intensity, rate = _intensity(point), _rate(point)
    cells = [
        units.MISSING if intensity is None else f"{intensity:,.0f}" if intensity >= 100 else f"{intensity:.3g}",
        units.MISSING if rate is None else _flops(rate),
        _bandwidth(point.dram_bytes / point.duration_ns * 1e9) if point.duration_ns else units.MISSING,
        point.bound or units.MISSING,
        units.duration(point.duration_ns),
        units.duration(point.floor_ns),
        units.pct(point.share_of_peak_pct),
    ]
    return list(map(markup.measured, cells))


def _flops(per_s: float) -> str:
    return units.size(round(per_s)).replace("B", "FLOP/s") if per_s < 1e15 else f"{per_s / 1e15:.3g} PFLOP/s"


def _bandwidth(per_s: float) -> str:
    return f"{units.size(round(per_s))}/s"


def _chart(points: list[tuple[int, str, Roofline]]) -> Markup:
    peaks = {point.peak_flops_per_s: point.precision or "" for *_, point in points if point.peak_flops_per_s}
    bandwidth = max(point.peak_bytes_per_s or 0 for *_, point in points)
    spots = [(_intensity(point) or 0, _rate(point) or 0) for *_, point in points]
    ridges = [peak / bandwidth for peak in peaks if bandwidth]
    x = _Axis.around([spot[0] for spot in spots] + ridges + [ridge / 10 for ridge in ridges], _LEFT, _RIGHT, 0.3)
    heights = [spot[1] for spot in spots] + list(peaks) + ([bandwidth * 10.0**x.lowest] if bandwidth else [])
    y = _Axis.around(heights, _BOTTOM, _TOP, 0.1)
    roofs = _roofs(x, y, peaks, bandwidth) if bandwidth else None
    taken: list[tuple[float, float]] = []
    dots = [
        _dot(rank, name, point, x.place(intensity), y.place(rate), taken)
        for (rank, name, point), (intensity, rate) in zip(points, spots, strict=True)
    ]
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    return tag("svg.chart", _grid(x, y), roofs, dots[::-1], viewBox=box, role="img", aria_label="Roofline plot")


def _grid(x: _Axis, y: _Axis) -> list[Markup]:
    parts = [tag("text.middle", "FLOPs a byte of DRAM traffic", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 10)]
    for value in x.ticks():
        at = x.place(value)
        parts.append(tag("line.grid", x1=at, x2=at, y1=_TOP, y2=_BOTTOM))
        parts.append(tag("text.middle", f"{value:g}", x=at, y=_BOTTOM + 18))
    for value in y.ticks():
        at = y.place(value)
        parts.append(tag("line.grid", x1=_LEFT, x2=_RIGHT, y1=at, y2=at))
        parts.append(tag("text.end", _flops(value).replace(".00 ", " ").replace(".0 ", " "), x=_LEFT - 8, y=at + 4))
    return parts


def _roofs(x: _Axis, y: _Axis, peaks: dict[float, str], bandwidth: float) -> list[Markup]:
    top = max(peaks, default=min(10.0**y.highest, bandwidth * 10.0**x.highest))
    start, ridge, level = y.place(bandwidth * 10.0**x.lowest), x.place(top / bandwidth), y.place(top)
    slope = f"{_LEFT},{start:.1f} {ridge:.1f},{level:.1f}"
    middle = ((_LEFT + ridge) / 2, (start + level) / 2)
    turn = f"rotate({math.degrees(math.atan2(level - start, ridge - _LEFT)):.1f} {middle[0]:.1f} {middle[1]:.1f})"
    parts = [
        tag("polygon.under", points=f"{slope} {_RIGHT},{level:.1f} {_RIGHT},{_BOTTOM} {_LEFT},{_BOTTOM}"),
        tag("polyline.roof", points=slope),
        tag("text.middle", f"DRAM, {_bandwidth(bandwidth)}", x=middle[0], y=middle[1] - 8, transform=turn),
    ]
    for peak, precision in peaks.items():
        at = y.place(peak)
        parts.append(tag("line.roof", x1=x.place(peak / bandwidth), x2=_RIGHT, y1=at, y2=at))
        parts.append(tag("text.end", f"{precision.replace('_', ' ')} peak, {_flops(peak)}", x=_RIGHT - 4, y=at - 7))
    return parts


def _dot(rank: int, name: str, point: Roofline, x: float, y: float, taken: list[tuple[float, float]]) -> Markup:
    """Where labels would collide, the kernel that took more time keeps its own."""
    short, label = short_name(name), None
    for label_y in (y + 4, y + 20):
        if not any(abs(x - other_x) < 220 and abs(label_y - other_y) < 15 for other_x, other_y in taken):
            taken.append((x, label_y))
            side, gap = ("end", -11) if x > _RIGHT - 220 else ("start", 11)
            label = tag(f"text.name.{side}", names.clip(short, 28), x=x + gap, y=label_y)
            break
    hint = tag("title", f"{names.clip(short, 200)}: {_flops(_rate(point) or 0)}")
    return tag("a", tag(f"circle.{names.colour(rank)}", hint, cx=x, cy=y, r=6), label, href=f"#kernel-{rank}")
