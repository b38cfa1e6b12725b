"""What both counter steps share: their choice of kernels, and the summary that they write as an artifact."""

from __future__ import annotations

import contextlib
import json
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
    return pick_kernels.choose(
        *columns, trace.durations_ns, trace.phases, trace.eligible, request["kernel"], request["top"]
    )
