"""Nsight Compute's CSV: the raw page has a row for each launch, the details page one for each metric."""

import math
import re
from collections.abc import Iterator

from chisel.model.profile import Dimensions
from chisel.profilers.formats.base import CsvFormat
from chisel.profilers.formats.csv_table import Row, Table, key_of
from chisel.profilers.formats.numbers import Ambiguous, base_unit, nanoseconds_in
from chisel.profilers.ncu import metrics as ncu
from chisel.profilers.reading import Reading, UnknownFormat

_DURATION_KEY = key_of(ncu.DURATION)
_DURATION_NAMES = (ncu.DURATION, "duration")
_LONGEST_ADVICE = 8000
_COUNTED_UNITS = ("ns", "byte", "cycle", "inst", "sector", "request")


def details(found: Table) -> list[Reading]:
    results: dict[tuple[str, ...], ncu.Result] = {}
    names: dict[tuple[str, ...], set[str]] = {}
    first, rounded, gpu_name = None, False, None
    for row in found.rows("id", "kernelname", last_column="metricvalue"):
        first = first or row
        key = row.text("processid"), row.text("id"), row.text("kernelname")
        result = results.get(key) or results.setdefault(key, _result(row))
        name, unit = row.text("metricname"), row.text("metricunit")
        names.setdefault(key, set()).update([name] if name else [])
        if name.lower() in _DURATION_NAMES:
            result.duration_ns = row.nanoseconds("metricvalue", unit)
            rounded |= _is_rounded(row.text("metricvalue"), unit)
        elif name == ncu.GPU_NAME:
            gpu_name = row.text("metricvalue")
        elif not name:
            result.from_rules.update(
                _quoted_metrics(row.text("rulename"), row.text("ruledescription")[:_LONGEST_ADVICE])
            )
        else:
            # "Memory Throughput" is there twice, as a percentage and as a rate.
            label = name if "__" in name or not unit else f"{name} [{base_unit(unit)[0]}]"
            _add_value(result, label, row, "metricvalue", row.text("metricvalue"), unit)
    reading = ncu.collect(found.path, list(results.values()), gpu_name, first.text("cc") if first else "")
    reading.rounded = rounded
    *earlier, last = names.values() or [set()]
    if earlier and last < set.intersection(*earlier):
        reading.warnings.append(f"{found.path.name} looks cut off: its last launch has fewer metrics than the others.")
    return [reading]


def _quoted_metrics(rule: str, advice: str) -> Iterator[tuple[str, float]]:
    """The details page shows these only within its advice, and only when ncu finds them bad."""
    if used := re.search(r"global (load|store)s .*? only (\d+\.\d+) of the 32 bytes", advice):
        short = "ld" if used[1] == "load" else "st"
        yield f"smsp__sass_average_data_bytes_per_sector_mem_global_op_{short}.ratio", float(used[2])
    if excess := re.search(r"total of (\d+) excessive wavefronts \(\d+% of the total (\d+) wavefronts", advice):
        yield "derived__memory_l1_wavefronts_shared_excessive", float(excess[1])
        yield "memory_l1_wavefronts_shared", float(excess[2])
    stall = re.search(r"stalled waiting (.{60}).*? about (\d+\.\d+)% of the total average", advice)
    if stall and rule == "CPIStall":
        for words, reason in (("L1TEX", "memory"), ("sibling warps", "barrier")):
            yield from [(f"stall_{reason}_pct", float(stall[2]))] if stall and words in stall[1] else []


def _raw(found: Table) -> list[Reading]:
    metrics = {
        index: (key_of(title), re.split(r"[\[(]", title)[0].rstrip().lower())
        for index, title in enumerate(found.header)
        if "__" in title or title.startswith(("inst_executed", "thread_inst_executed", "memory_l"))
    }
    if not metrics:
        raise UnknownFormat(f"{found.path} lists kernels, but no metrics.", "Export it with `ncu --csv --page raw`.")
    first, results, rounded = None, [], False
    for row in found.rows("id", "kernelname"):
        first, units = first or row, found.unit_row
        results.append(_result(row))
        for index, (key, name) in metrics.items():
            unit = (units.at(index) if units else "") or found.units.get(key, "")
            if key == _DURATION_KEY:
                results[-1].duration_ns = row.nanoseconds(key, unit)
                rounded |= _is_rounded(row.at(index), unit)
            else:
                _add_value(results[-1], name, row, key, row.at(index), unit)
    gpu_name, capability = (first.text(key_of(ncu.GPU_NAME)), first.text("cc")) if first else ("", "")
    reading = ncu.collect(found.path, results, gpu_name or None, capability)
    reading.rounded = rounded
    return [reading]


def _source(found: Table) -> list[Reading]:
    return [Reading(found.path, "ncu", "other", "ncu's source page, which has no launches or times", vendor="nvidia")]


def _result(row: Row) -> ncu.Result:
    if row.whole("id") is None:
        raise row.problem("id", "is not a launch number")
    return ncu.Result(row.text("kernelname"), _dimensions(row.text("gridsize")), _dimensions(row.text("blocksize")))


def _dimensions(text: str) -> Dimensions | None:
    sizes = [int(size) for size in re.findall(r"[0-9]{1,12}", text)]
    return (sizes[0], sizes[1], sizes[2]) if len(sizes) == 3 else None


def _add_value(result: ncu.Result, name: str, row: Row, key: str, text: str, unit: str) -> None:
    # With --print-metric-instances, each instance's value follows the total in brackets.
    text = re.split(r" [({]", text)[0]
    is_whole = unit in _COUNTED_UNITS and name.endswith((".sum", ".min", ".max"))
    try:
        value = row.table.numbers.parse(text, tuple if is_whole else None)
    except Ambiguous:
        value = row.parse(key, text)  # raises, with the line and the column
    except ValueError:
        return  # some metrics are text
    if value is not None and math.isfinite(number := float(value * base_unit(unit)[1])):
        result.values[name] = number


def _is_rounded(text: str, unit: str) -> bool:
    decimals = len(re.split(r"[.,]", text)[-1]) if re.search(r"[.,]", text) else 0
    return math.log10(nanoseconds_in(unit) or 1) > decimals


FORMATS = (
    CsvFormat(("id", "kernelname", "metricname", "metricvalue"), details),
    CsvFormat(("id", "kernelname", "processname"), _raw),
    CsvFormat(("id", "kernelname", _DURATION_KEY), _raw),
    CsvFormat(("address", "source"), _source),
)
