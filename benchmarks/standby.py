"""A rerun of a small PyTorch script on this machine: by hand, and by chisel with its standby.

    python benchmarks/standby.py [--rounds N] [--pause SECONDS]

Each figure is a whole command. The pause before it stands for an edit, and lets the standby make its imports.
It needs PyTorch, and for its second half a GPU and nsys.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from rig import CHISEL, compare

SCRIPT = Path(__file__).with_name("programs") / "small_torch.py"
NSYS = ["nsys", "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "by-hand"]


def seconds(argv, pause_s):
    time.sleep(pause_s)
    began = time.perf_counter()
    done = subprocess.run(argv, check=True, capture_output=True)
    took = time.perf_counter() - began
    if "--json" in argv and pause_s and not json.loads(done.stdout)["standby"]:
        sys.exit("The standby was not used")
    return took


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pause", type=float, default=10)
    options = parser.parse_args()
    python, ours = [sys.executable, SCRIPT.name], ["--host", "local", "--python", sys.executable, "-f", SCRIPT.name]
    pairs = {"python": (python, ["run"])}
    if shutil.which("nsys") and shutil.which("nvidia-smi"):
        pairs["nsys"] = ([*NSYS, *python], ["profile", "--nsys"])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        os.environ.update(CHISEL_REMOTE_DIR=f"{folder}/remote", CHISEL_CACHE_DIR=f"{folder}/cache")
        shutil.copy(SCRIPT, folder)
        for label, (by_hand, words) in pairs.items():
            command = [CHISEL, *words, *ours, "--json"]
            seconds(command, 0)
            ways = {label: by_hand, f"chisel {' '.join(words)}": command}
            compare({name: partial(seconds, argv, options.pause) for name, argv in ways.items()}, options.rounds, 0)


if __name__ == "__main__":
    main()
