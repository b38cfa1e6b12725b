"""A step's program: reads the job's rocprofv3 trace, picks kernels, and runs the program again for their counters.

Its arguments are rocprofv3's path and a JSON request.
What it prints is shown as progress, and its summary becomes an artifact.
"""

from __future__ import annotations

import csv
import json
import os
import re
import signal
import sys
import tempfile
import time
from typing import Any

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent.steps import amd_rocpd, amd_trace, counter_summary, time_limit, time_untraced

_NAME_LETTERS = 160  # C++'s regular expressions overflow the stack on long names
_LAUNCHES_BEFORE_A_DELAY = 50
_SLACK_S = 10.0
# rocprofv3 shares its output with the program.
_COMPLAINT = re.compile(
    r"(?m)^.*(?:exceeds the capabilities|rocprofv3\S*: error|\[rocprofv3\] Fatal|CONFIGURATION_LOCKED).*"
)


def filters(trace: amd_trace.Trace, chosen: list[int], is_delayed: bool) -> list[str]:
    """One list of launch numbers serves every kernel, so more launches come back than are wanted."""
    names = sorted({re.sub(r"\W", ".", trace.configs[place].name[:_NAME_LETTERS]) for place in chosen})
    numbers = {trace.numbers[index] for place in chosen for index in trace.sample(place)}
    if is_delayed:  # the trace's numbers do not count from the program's start
        numbers.update(range(1, _LAUNCHES_BEFORE_A_DELAY + 1))
    listed = ",".join(map(str, sorted(numbers)))
    return ["--kernel-include-regex", "|".join(names), "--kernel-iteration-range", f"[{listed}]"]


def keep_only(folder: str, wanted: set[amd_trace.Key], with_resources: bool) -> set[tuple[str, str, str]]:
    """Drop the launches of other shapes, which would blur each kernel's mean. Returns the name and ids of the rest."""
    kept = set()
    for path in amd_trace.files(folder, "counter_collection.csv"):
        with open(path, newline="", errors="replace") as file:
            header = next(csv.reader(file), [])
        rows = [row for row in amd_trace.rows(path) if amd_trace.key(row, with_resources) in wanted]
        with open(path, "w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *(row.values() for row in rows)])
        kept |= {(row["kernel_name"], row["process_id"], row["dispatch_id"]) for row in rows}
    return kept


class Passes:
    def __init__(self, request: dict[str, Any], trace: amd_trace.Trace, chosen: list[int]) -> None:
        self._request, self._trace, self._chosen = request, trace, chosen
        self._is_cancelled = False
        signal.signal(signal.SIGINT, self._cancel)

    def _cancel(self, *_: object) -> None:
        self._is_cancelled = True  # it reaches rocprofv3 too, which then writes what it has

    def run(self) -> dict[str, Any]:
        request, trace = self._request, self._trace
        passes, delay_s = request["passes"], request["delay_s"] or 0
        wanted = {trace.keys[place] for place in self._chosen}
        # rocprofv3 shows nothing before it ends, so only the trace can tell when a pass has had its launches.
        last_ns = max(trace.starts_ns[index] for place in self._chosen for index in trace.sample(place))
        lead_s = time.time() - os.path.getmtime(request["began"]) - (trace.starts_ns[-1] - last_ns) / 1e9
        deadline = time.monotonic() + request["budget_s"] + delay_s * len(passes)
        summary: dict[str, Any] = {"stopped": "complete", "results": 0, "output": ""}
        for number, counters in enumerate(passes, 1):
            share_s = (deadline - time.monotonic()) / (len(passes) - number + 1)
            limit_s = min(share_s, 2 * max(lead_s, 0) + _SLACK_S)
            folder = os.path.join(request["folder"], f"pass_{number}")
            code, complaint = self._count(counters, folder, limit_s) if limit_s > 0 else (None, None)
            if request["format"] == "rocpd":
                amd_rocpd.replace_counters(folder)
            kept = keep_only(folder, wanted, trace.has_resources)
            summary["results"] += len(kept)
            missing = len(wanted) - len({name for name, _, _ in kept})
            if missing and code is None and limit_s == share_s and not complaint:
                summary["stopped"] = "budget"
            elif missing:
                cause = complaint or (f"the program exited with code {code}" if code else "it launched other shapes")
                lacking = f"pass {number} of {len(passes)} lacks {missing} of {len(wanted)} chosen kernels"
                summary.setdefault("problem", f"{lacking}: {cause}. --rocprofv3='--pmc NAME...' counts every launch")
            if self._is_cancelled or not kept:
                break
        return summary

    def _count(self, counters: list[str], folder: str, limit_s: float) -> tuple[int | None, str | None]:
        """The exit code, unless the pass had to be stopped, and rocprofv3's complaint if it had one."""
        request = self._request
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as listing, tempfile.TemporaryFile() as output:
            print("pmc:", *counters, file=listing, flush=True)
            flags = ["--pmc", *counters] if request["has_pmc"] else ["-i", listing.name]
            flags += filters(self._trace, self._chosen, bool(request["delay_s"])) if request["has_filters"] else []
            flags += ["--output-format", request["format"], "-d", folder]
            argv = [request["tool"], *flags, "--", *request["program"]]
            child, deadline = time_limit.start(argv, output.fileno()), time.monotonic() + limit_s
            code = time_limit.wait(child, lambda: time.monotonic() > deadline)
            if code is None or self._is_cancelled:
                time_limit.stop(child)
            output.seek(0)
            complaint = _COMPLAINT.search(output.read(1 << 20).decode(errors="replace"))
        return code, complaint[0].strip()[-300:].rstrip(".") if complaint else None


def read_trace(request: dict[str, Any]) -> amd_trace.Trace:
    if request["format"] == "csv":
        return amd_trace.Trace(request["folder"], request["range"])
    with tempfile.TemporaryDirectory() as folder:
        amd_rocpd.export_trace(request["folder"], folder, with_ranges=request["range"] is not None)
        return amd_trace.Trace(folder, request["range"])


def main() -> None:
    request = {"tool": sys.argv[1], **json.loads(sys.argv[2])}
    with counter_summary.summarised(request["summary"]) as summary:
        trace = read_trace(request)
        places = counter_summary.choose(trace, request, summary)
        # A kernel has one set of metrics, so of its shapes only the first counts.
        chosen = {trace.configs[place].name: place for place in reversed(places)}
        summary["chosen"] = list(reversed(chosen))
        traced_s = (trace.starts_ns[-1] - trace.starts_ns[0]) / 1e9 if trace.starts_ns else 0
        start_up_s = time.time() - os.path.getmtime(request["began"]) - traced_s
        summary["timed"] = time_untraced.run(trace, request, start_up_s)
        if chosen:
            kernels = f"{len(chosen)} kernel{'s' if len(chosen) > 1 else ''}"
            print(f"Running the program {len(request['passes'])} more times, for the counters of {kernels}", flush=True)
            summary.update(Passes(request, trace, list(chosen.values())).run())


if __name__ == "__main__":
    main()
