"""Peaks, time floors and kernels' places on the roofline, in a terminal."""

import click

from chisel.analysis import roofline
from chisel.analysis.peaks import Peaks
from chisel.model import units
from chisel.model.codec import Json
from chisel.model.counter_names import PRECISIONS
from chisel.model.kernel_names import short_name
from chisel.model.profile import Roofline
from chisel.model.safe_text import one_line, plain
from chisel.report.terminal import print_table

_TABLE_COLUMNS = ("fp64", "fp32", "tensor_tf32", "tensor_fp16", "tensor_fp8")


def print_vendor_table(table: tuple[Peaks, ...]) -> None:
    rows = [
        [peaks.name, _tera(peaks.bytes_per_s), *(_tera(peaks.flops_per_s.get(name)) for name in _TABLE_COLUMNS)]
        for peaks in table
    ]
    click.echo("Vendors' dense peaks. Arithmetic is in TFLOP/s.")
    print_table(["GPU", "TB/s", *map(_words, _TABLE_COLUMNS)], rows)
    click.echo("\n--gpu NAME gives every precision, the ridge points and the source.")


def print_peaks(peaks: Peaks, vendor: Peaks | None = None) -> None:
    """Measured ceilings are also given as a share of the vendor's figures."""
    click.secho(plain(_headline(peaks)), bold=True)
    share = _share(peaks.bytes_per_s, vendor.bytes_per_s if vendor else None)
    rows = [["memory", f"{_tera(peaks.bytes_per_s)} TB/s", "", share]]
    for name in filter(peaks.flops_per_s.__contains__, PRECISIONS):
        rate, ridge = peaks.flops_per_s[name], _figure(roofline.ridge(peaks, name))
        share = _share(rate, vendor.flops_per_s.get(name) if vendor else None)
        rows.append([_words(name), f"{_tera(rate)} {'TOP' if 'int' in name else 'TFLOP'}/s", f"{ridge} FLOP/B", share])
    header = ["Unit", "Measured" if peaks.measured else "Peak", "Ridge point", "Of vendor's peak"][: 4 if vendor else 3]
    print_table(header, [row[: len(header)] for row in rows])


def print_work(peaks: Peaks, work: Json) -> None:
    rate, intensity = f"{_tera(work['peak_flops_per_s'])} TFLOP/s", work["intensity_flops_per_byte"]
    facts = {
        "Peaks": f"{rate} in {_words(work['precision'])}, {_tera(peaks.bytes_per_s)} TB/s",
        "Ridge point": f"{_figure(work['ridge_flops_per_byte'])} FLOP/B",
        "Intensity": intensity is not None and f"{_figure(intensity)} FLOP/B",
        "Bound by": work["bound"],
        "Attainable": work["attainable_flops_per_s"] and f"{_tera(work['attainable_flops_per_s'])} TFLOP/s",
    }
    if work["floor_ns"] is not None:
        parts = [f"{name} {units.duration(work[f'{name}_ns'])}" for name in ("compute", "memory")]
        facts["Time floor"] = f"{units.duration(work['floor_ns'])} ({', '.join(parts)})"
    click.secho(plain(_headline(peaks)), bold=True)
    click.echo("\n".join(one_line(f"  {title:<12} {value}") for title, value in facts.items() if value))


def print_places(gpu_name: str | None, peaks: Peaks | None, places: list[tuple[str, Roofline]]) -> None:
    click.secho(plain(_headline(peaks) if peaks else gpu_name or "Unknown GPU"), bold=True)
    rows = [
        [
            short_name(name),
            units.duration(place.duration_ns),
            _figure(place.flops / place.dram_bytes if place.dram_bytes else None),
            _tera(place.flops * 1e9 / place.duration_ns if place.duration_ns else None),
            _tera(place.dram_bytes * 1e9 / place.duration_ns if place.duration_ns else None),
            _words(place.precision if place.bound == "compute" else place.bound),
            units.duration(place.floor_ns),
            units.pct(place.share_of_peak_pct),
        ]
        for name, place in places
    ]
    print_table(["Kernel", "Time", "FLOP/B", "TFLOP/s", "TB/s", "Roof", "Floor", "Of peak"], rows)


def _headline(peaks: Peaks) -> str:
    return f"{peaks.name}: {'ceilings' if peaks.measured else 'dense peaks from'} {peaks.source}"


def _words(name: str | None) -> str:
    return name.replace("_", " ") if name else units.MISSING


def _share(rate: float, peak: float | None) -> str:
    return units.pct(100 * rate / peak if peak else None)


def _tera(rate: float | None) -> str:
    return _figure(None if rate is None else rate / 1e12)


def _figure(value: float | None) -> str:
    return units.MISSING if value is None else f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"
