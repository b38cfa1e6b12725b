"""Joins the files of a report that was exported one section at a time. Only one of them has the durations."""

from collections import defaultdict

from chisel.profilers.ncu import metrics as ncu
from chisel.profilers.reading import Reading


def joined(readings: list[Reading]) -> list[Reading]:
    alike: dict[object, list[Reading]] = defaultdict(list)
    for item in readings:
        if item.counted:
            alike[item.origin, frozenset((name, len(own)) for name, own in item.counted.items())].append(item)
    for group in alike.values():
        timed = [item for item in group if any(launches.durations_ns for launches in item.kernels.values())]
        untimed = [item for item in group if all(item is not other for other in timed)]
        if timed and untimed:
            first = min(timed, key=lambda item: item.rounded)
            whole, parts = _with_metrics_of(first, untimed), {id(item) for item in untimed}
            readings = [whole if item is first else item for item in readings if id(item) not in parts]
    return readings


def _with_metrics_of(timed: Reading, others: list[Reading]) -> Reading:
    results = []
    for name, launches in timed.counted.items():
        for place, launch in enumerate(launches):
            values = {
                key: value for item in (*others, timed) for key, value in item.counted[name][place].values.items()
            }
            grid, block = launch.shape.grid, launch.shape.block
            results.append(ncu.Result(name, grid, block, launch.duration_ns, values, {}, launch.instructions))
    whole = ncu.collect(timed.path, results, None, "")
    whole.gpu = next((item.gpu for item in (timed, *others) if item.gpu and item.gpu.name), timed.gpu)
    whole.origin, whole.rounded, whole.warnings = timed.origin, timed.rounded, timed.warnings
    return whole
