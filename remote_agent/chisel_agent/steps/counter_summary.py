"""What both counter steps share: their choice of kernels, and the summary that they write as an artifact."""

from __future__ import annotations

import contextlib
import json
import re
import statistics
from typing import Any, Iterator

from chisel_agent import pick_kernels


@contextlib.contextmanager
def summarised(path: str) -> Iterator[dict[str, Any]]:
    """A summary to fill in. An error ends up in it, since the timeline is worth keeping whatever went wrong."""
    summary: dict[str, Any] = {"chosen": []}
    try:
        yield summary
    except Exception as error:
        summary["problem"] = f"{type(error).__name__}: {error}"
    with open(path, "w") as file:
        json.dump(summary, file)


def choose(trace: Any, request: dict[str, Any], summary: dict[str, Any]) -> list[int]:
    """Picks the kernels to count. Unless the user asked for some, it may pick none, and records why."""
    columns = trace.configs, trace.launches
    if all(request[name] is None for name in ("kernel", "top", "range")):
        summary["skipped"] = pick_kernels.why_not_count(*columns, trace.starts_ns, trace.durations_ns, trace.phases)
        if summary["skipped"]:
            return []
    chosen = pick_kernels.choose(
        *columns, trace.durations_ns, trace.phases, trace.eligible, request["kernel"], request["top"]
    )
    _say_times(trace, chosen)
    return chosen


def _say_times(trace: Any, chosen: list[int]) -> None:
    """The user can read these while the counters are on their way."""
    times_ns: dict[int, list[int]] = {place: [] for place in chosen[: pick_kernels.DEFAULT_TOP]}
    for place, duration_ns in zip(trace.launches, trace.durations_ns):
        if place in times_ns:
            times_ns[place].append(duration_ns)
    for place, own in times_ns.items():
        name = re.sub(r"^void |\([^()]*\)$", "", trace.configs[place].name)[:80]
        median_ns = statistics.median(own)
        took = f"{median_ns / 1e6:,.2f} ms" if median_ns >= 1e6 else f"{median_ns / 1e3:.2f} us"
        print(f"Traced {name}: {took}{f', the median of {len(own):,} launches' if len(own) > 1 else ''}", flush=True)
