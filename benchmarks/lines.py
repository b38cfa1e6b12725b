"""What following Python lines adds to a step that is bound by its host, beside torch.profiler's with_stack.

    python benchmarks/lines.py [--rounds N] [--jobs N] [NAME...]

NAME is a program of examples/pytorch. It needs an NVIDIA GPU, nsys and PyTorch.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SITE, TAKE_TURNS = ROOT / "remote_agent/chisel_probes/python_site", ROOT / "benchmarks/programs/take_turns"
NSYS = ["nsys", "profile", "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--cuda-graph-trace=node"]
WITH_STACK = """
import os, runpy, sys, torch
with torch.profiler.profile(with_stack=True):
    runpy.run_path(sys.argv.pop(), run_name="__main__")
    sys.stdout.flush()
    os._exit(0)  # saving the trace is not timed
"""
WAYS = ("alone", "nsys", "nsys and lines", "with_stack")


def step_ms(name: str, way: str, folder: str) -> float:
    env = {**os.environ, "GPU_TURNS": f"{folder}/lock", "PYTHONPATH": str(TAKE_TURNS)}
    if way == "nsys and lines":
        env |= {"PYTHONPATH": f"{SITE}:{TAKE_TURNS}", "CHISEL_LINES": f"{folder}/log"}
    command = [
        sys.executable,
        *(["-c", WITH_STACK] if way == "with_stack" else []),
        ROOT / f"examples/pytorch/{name}.py",
    ]
    if way.startswith("nsys"):
        command = [*NSYS, "-o", f"{tempfile.mkdtemp(dir=folder)}/trace", *command]
    said = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True).stdout
    found = float(re.search(r"STEP_MS (\S+)", said)[1])
    print(f"{name} {way}: {found:.2f} ms", file=sys.stderr, flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--jobs", type=int, default=1, help="programs that start side by side, and take turns on the GPU"
    )
    parser.add_argument("names", nargs="*", default=["moe_train", "hf_generate"])
    arguments = parser.parse_args()
    cases = [(name, way) for name in arguments.names for way in WAYS]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        times_ms = list(pool.map(lambda case: step_ms(*case, folder), cases * arguments.rounds))
    for place, (name, way) in enumerate(cases):
        own = times_ms[place :: len(cases)]
        print(f"{name:<12} {way:<15} median {statistics.median(own):7.2f} ms, from {min(own):.2f} to {max(own):.2f}")


if __name__ == "__main__":
    main()
