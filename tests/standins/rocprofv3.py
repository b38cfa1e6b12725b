"""Its flags follow AMD's source for ROCm 6.2 and 7.0. STANDIN_RECORDING is a folder of real output."""

import argparse
import os
import shutil
import sys
from pathlib import Path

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
parser.add_argument("--output-format", nargs="+", choices=["csv", "json", "pftrace", *([] if IS_OLD else ["rocpd"])])
if not IS_OLD:
    parser.add_argument("--pmc", nargs="+")
    parser.add_argument("--version", action="version", version="version: 1.0.0 rocm_version: 7.0.2")

split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
flags, program = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
log_call()
traces = flags.kernel_trace or flags.sys_trace
if not program or (flags.stats and not (traces or flags.hip_trace)):
    sys.exit("Fatal error: no application, or --stats without a trace option")
if FAULT == "clash":
    sys.exit("rocprofiler_force_configure failed: ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED")

counts = getattr(flags, "pmc", None) or (flags.input and Path(flags.input).read_text().startswith("pmc: "))
kinds = [
    "agent_info",
    *["kernel_trace"] * traces,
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
os.execvp(program[0], program)
