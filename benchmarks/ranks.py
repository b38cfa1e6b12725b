"""`chisel analyze` beside HolisticTraceAnalysis (HTA) on the traces of many ranks.

    python benchmarks/ranks.py agree HTA_PYTHON FOLDER...     # each folder holds the traces of one job
    python benchmarks/ranks.py speed HTA_PYTHON TRACE [RANKS]

HTA_PYTHON is a Python in which HolisticTraceAnalysis is installed. `speed` repeats the steps of one rank's TRACE
until it has 50 MB, and writes that for each rank. Memory is the peak of the proportional set sizes of all processes
together, read from /proc ten times a second.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRACE_BYTES = 50 * 10**6
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
analysis.get_comm_comp_overlap(visualize=False)
print(analysis.get_temporal_breakdown(visualize=False).to_json(orient="records"))
"""


def memory_bytes(pid):
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        children = [
            child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
        ]
    except OSError:
        return 0
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss:")) + sum(
        map(memory_bytes, children)
    )


def measured(command):
    """Returns the command's output, its time and its peak memory."""
    with tempfile.TemporaryFile() as output:
        began, peak = time.monotonic(), 0
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, memory_bytes(process.pid))
            time.sleep(0.1)
        if process.returncode:
            sys.exit(f"{command[0]} ended with status {process.returncode}.")
        output.seek(0)
        return output.read(), time.monotonic() - began, peak


def chisel(folder):
    with tempfile.TemporaryDirectory() as results:
        return measured([sys.executable, "-m", "chisel", "analyze", "--json", "-o", results, str(folder)])


def agree(python, *folders):
    print("Shares of each rank's trace in percent, as chisel / HTA")
    for folder in folders:
        theirs = {row["rank"]: row for row in json.loads(measured([python, "-c", HTA, folder])[0].splitlines()[-1])}
        for rank in json.loads(chisel(folder)[0])["ranks"]:
            row = theirs[rank["rank"]]
            idle, exposed, copies = (
                100 * rank[key] / rank["span_ns"] for key in ("idle_ns", "exposed_communication_ns", "copy_ns")
            )
            print(
                f"{Path(folder).name:36} rank {rank['rank']:3}  idle {idle:5.1f} / {row['idle_time_pctg']:5.1f}   "
                f"exposed + copies {exposed:5.1f} + {copies:3.1f} / {row['non_compute_time_pctg']:5.1f}"
            )


def lengthened(path):
    """Repeats the events, with later times and new ids, in the layout that PyTorch writes."""
    whole = json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
    events = whole.pop("traceEvents")
    timed = [event for event in events if event["ph"] == "X" and event.get("cat") != "Trace"]
    length = int(max(event["ts"] + event["dur"] for event in timed) - min(event["ts"] for event in timed)) + 1
    lines, size, turn = [], 0, 0
    while size < TRACE_BYTES:
        for event in events:
            if event["ph"] != "M" or not turn:
                event = {**event, "ts": event.get("ts", 0) + turn * length, "args": dict(event.get("args", {}))}
                for key in event["args"].keys() & {"correlation", "External id"}:
                    event["args"][key] += turn * 10**7
                if event["name"].startswith("ProfilerStep#"):
                    event["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + 100 * turn}"
                lines.append(json.dumps(event))
                size += len(lines[-1])
        turn += 1
    return whole, ",\n".join(lines)


def speed(python, trace, count="64"):
    facts, events = lengthened(Path(trace))
    with tempfile.TemporaryDirectory() as folder:
        for ranks in (int(count) // 10, int(count)):
            for rank in range(ranks):
                head = json.dumps(
                    {
                        "distributedInfo": {"rank": rank},
                        "schemaVersion": 1,
                        "deviceProperties": facts["deviceProperties"],
                    }
                )
                Path(folder, f"rank-{rank}.json").write_text(f'{head[:-1]}, "traceEvents": [\n{events}\n]}}')
            _, seconds, peak = chisel(folder)
            print(
                f"{ranks} ranks of {len(events) / 1e6:.0f} MB: chisel {seconds:.1f} s, {peak / 1e6:.0f} MB", flush=True
            )
        if python != "-":
            _, their_seconds, their_peak = measured([python, "-c", HTA, folder])
            print(f"HTA {their_seconds:.1f} s, {their_peak / 1e6:.0f} MB")
            print(f"chisel is {their_seconds / seconds:.1f}x faster, in {peak / their_peak:.0%} of the memory")


if __name__ == "__main__":
    {"agree": agree, "speed": speed}[sys.argv[1]](*sys.argv[2:])
