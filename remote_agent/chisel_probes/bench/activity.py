"""Reads the profiler's own records of a worker: what ran on the device during each call, on any stream."""

from __future__ import annotations

import json
import statistics

from chisel_probes.bench.results import HarnessError, Json, Rejected

_ON_THE_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_MARKER = "bitwise_not"


def calls(path: str, count: int, draws_inputs: bool) -> list[list[Json]]:
    """The records of each call, after the empty one. Only the side that draws inputs may work between them."""
    try:
        with open(path, errors="replace") as file:
            listed = json.load(file, strict=False)["traceEvents"]
        events = sorted((event for event in listed if event.get("cat") in _ON_THE_DEVICE), key=lambda one: one["ts"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise Rejected("invalid", "kept the profiler's records from being saved") from None
    if not events:
        hint = (
            "Another profiler may be holding the GPU, or this PyTorch lacks CUPTI. `chisel doctor` checks the target."
        )
        raise HarnessError("profiler_failed", "no_gpu_records", "PyTorch's profiler recorded nothing on the GPU.", hint)
    own = events[0]["args"]["stream"]
    found: list[list[Json]] = []
    is_inside = False
    for event in events:
        is_own = event["args"]["stream"] == own
        if is_own and _MARKER in event["name"]:
            is_inside = not is_inside
            found += [[]] if is_inside else []
        elif is_inside:
            found[-1].append(event)
        elif not (is_own or draws_inputs):
            raise Rejected("invalid", f"ran {event['name'][:80]} on the GPU between calls, outside the timed region")
    if is_inside or len(found) - 1 != count:
        raise Rejected("invalid", f"left the profiler with records of {len(found) - 1} calls, out of {count}")
    return found[1:]


def busy_ns(events: list[Json]) -> int:
    """Overlapping work counts once, and the gaps between launches not at all."""
    total = reached = 0
    for event in events:
        start = round((event["ts"] - events[0]["ts"]) * 1000)
        end = start + round(event["dur"] * 1000)
        total, reached = total + max(0, end - max(start, reached)), max(reached, end)
    return total


def kernels(each_call: list[list[Json]], spills: list[list[object]]) -> list[Json]:
    by_name: dict[str, list[list[Json]]] = {}
    for index, events in enumerate(each_call):
        for event in events:
            by_name.setdefault(event["name"], [[] for _ in each_call])[index].append(event)
    found = []
    for name, launches in by_name.items():
        known = max((event for events in launches for event in events), key=lambda event: event["dur"])["args"]
        registers = known.get("registers per thread")
        # An autotuner leaves several kernels of one name, and their registers tell which one ran.
        sizes = {size for other, count, size in spills if count == registers and _stem(str(other)) == _stem(name)}
        found.append(
            {
                "name": name,
                "launches": round(statistics.mean(map(len, launches)), 2),
                "time_ns": round(
                    1000 * statistics.median(sum(event["dur"] for event in events) for events in launches)
                ),
                "registers": registers,
                "shared_bytes": known.get("shared memory"),
                "spill_bytes": sizes.pop() if len(sizes) == 1 else None,
            }
        )
    return sorted(found, key=lambda kernel: -kernel["time_ns"])


def _stem(name: str) -> str:
    return name.replace("(anonymous namespace)::", "").partition("(")[0].replace(" ", "")
