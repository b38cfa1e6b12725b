"""Its flags follow AMD's source for ROCm 6.2 and 7.0. STANDIN_RECORDING is a folder of output.

Where that has no counters, a pass makes them for the traced launches. Each has the value that the
folder's values.json gives it, or 0, and they say nothing about any GPU.
"""

import argparse
import csv
import json
import math
import os
import re
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import rocpd
from common import FAULT, log_call

IS_OLD = os.environ.get("STANDIN_VERSION") == "6.2"
parser = argparse.ArgumentParser(prog="rocprofv3", allow_abbrev=False)
for flag in (
    "kernel-trace",
    "memory-copy-trace",
    "hip-runtime-trace",
    "marker-trace",
    "hip-trace",
    "hsa-trace",
    "stats",
):
    parser.add_argument(f"--{flag}", action="store_true")
parser.add_argument("-s", "--sys-trace", action="store_true")
parser.add_argument("-i", "--input")
parser.add_argument("-d", "--output-directory", default=".")
parser.add_argument("-o", "--output-file", default="%pid%" if IS_OLD else "host/%pid%")
# "no_csv" is a release to come: AMD has deprecated that output.
formats = [*["csv"] * (FAULT != "no_csv"), "json", "pftrace", *["rocpd"] * (not IS_OLD)]
parser.add_argument("--output-format", nargs="+", choices=formats)
if not IS_OLD:
    parser.add_argument("--pmc", nargs="+")
    parser.add_argument("--kernel-include-regex")
    parser.add_argument("--kernel-iteration-range", nargs="+")
    parser.add_argument("-P", "--collection-period", nargs="+")
    parser.add_argument("--version", action="version", version="version: 1.0.0 rocm_version: 7.0.2")


def make_counters(recording, names):
    (trace,) = recording.glob("*kernel_trace.csv")
    values = json.loads((recording / "values.json").read_text()) if (recording / "values.json").exists() else {}
    numbers = re.findall(r"\d+", " ".join(getattr(flags, "kernel_iteration_range", None) or []))
    pattern, seen = getattr(flags, "kernel_include_regex", None) or "", Counter()
    with trace.open() as file:
        launches = sorted(csv.DictReader(file), key=lambda row: int(row["Start_Timestamp"]))
    for dispatch, row in enumerate(launches, 1):
        seen[row["Kernel_Id"]] += 1
        if re.search(pattern, row["Kernel_Name"]) and (not numbers or str(seen[row["Kernel_Id"]]) in numbers):
            sizes = {
                f"{size}_Size": math.prod(int(row[f"{size}_Size_{axis}"]) for axis in "XYZ")
                for size in ("Grid", "Workgroup")
            }
            kept = ("Kernel_Name", "LDS_Block_Size", "Scratch_Size", "VGPR_Count", "Start_Timestamp", "End_Timestamp")
            launch = {
                "Dispatch_Id": dispatch,
                "Process_Id": os.getpid(),
                **sizes,
                **{key: row.get(key, 0) for key in kept},
            }
            yield from ({**launch, "Counter_Name": name, "Counter_Value": values.get(name, 0)} for name in names)


split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
flags, program = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
log_call()
traces = flags.kernel_trace or flags.sys_trace
if not program or (flags.stats and not (traces or flags.hip_trace)):
    sys.exit("Fatal error: no application, or --stats without a trace option")
if FAULT == "clash":
    print("rocprofiler_force_configure failed: ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED", file=sys.stderr)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    time.sleep(600)

counts = getattr(flags, "pmc", None) or (Path(flags.input).read_text().split()[1:] if flags.input else [])
blocks = Counter(name.partition("_")[0] for name in counts)
if blocks["SQ"] > 8 or blocks["TCC"] > 4 or blocks["GRBM"] > 2 or (counts and FAULT == "counters_refused"):
    sys.exit("Error code 38: Request exceeds the capabilities of the hardware to collect")
kinds = [
    "agent_info",
    *["kernel_trace"] * traces,
    *["hip_api_trace"] * flags.hip_runtime_trace,
    *["marker_api_trace"] * flags.marker_trace,
    *["kernel_stats"] * flags.stats,
    *["counter_collection"] * bool(counts),
]
prefix = Path(
    flags.output_directory, "pmc_1" if flags.input else "", flags.output_file.replace("%pid%", str(os.getpid()))
)
prefix.parent.mkdir(parents=True, exist_ok=True)
if "csv" in (flags.output_format or ["csv" if IS_OLD else "rocpd"]):
    for kind in kinds[: 1 if FAULT == "no_kernels" else None]:
        for recording in Path(os.environ["STANDIN_RECORDING"]).glob(f"*{kind}.csv"):
            print(f"E0000 Opened result file: {shutil.copyfile(recording, f'{prefix}_{kind}.csv')}", file=sys.stderr)
    if counts and not Path(f"{prefix}_counter_collection.csv").exists():
        rows = list(make_counters(Path(os.environ["STANDIN_RECORDING"]), counts))
        with open(f"{prefix}_counter_collection.csv", "w") as file:
            csv.writer(file).writerows([list(row) for row in rows[:1]] + [row.values() for row in rows])
else:
    recording = Path(os.environ["STANDIN_RECORDING"])
    rocpd.write(f"{prefix}_results.db", recording, list(make_counters(recording, counts)) if counts else [])
os.execvp(program[0], program)
