"""A rerun of a small PyTorch script on this machine: by hand, and by chisel with its standby.

    python benchmarks/standby.py [SCRIPT...] [--rounds N] [--pause SECONDS] [--only python|nsys]

Each figure is a whole command. The pause after chisel's stands for an edit, and lets the standby make its imports.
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

SCRIPTS = ["small_torch.py", "small_training.py"]
NSYS = ["nsys", "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "by-hand"]


def timed(argv):
    began = time.perf_counter()
    done = subprocess.run(argv, check=True, capture_output=True)
    return time.perf_counter() - began, done.stdout


def by_hand(argv):
    return timed(argv)[0]


def by_chisel(argv, pause_s, is_rerun=True):
    seconds, printed = timed(argv)
    if json.loads(printed)["standby"] != is_rerun:
        sys.exit("The standby was not used" if is_rerun else "A first run found a standby")
    time.sleep(pause_s)
    return seconds


def measure(script, rounds, pause_s, only):
    shutil.copy(Path(__file__).with_name("programs") / script, script)
    python, ours = [sys.executable, script], ["--host", "local", "--python", sys.executable, "-f", script]
    pairs = {"python": (python, ["run"])}
    if shutil.which("nsys") and shutil.which("nvidia-smi"):
        pairs["nsys"] = ([*NSYS, *python], ["profile", "--nsys"])
    print(script)
    for label, (plain, words) in [(only, pairs[only])] if only else pairs.items():
        command = [CHISEL, *words, *ours, "--json"]
        by_chisel(command, pause_s, is_rerun=False)
        ways = {label: partial(by_hand, plain), f"chisel {' '.join(words)}": partial(by_chisel, command, pause_s)}
        compare(ways, rounds, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scripts", nargs="*", default=SCRIPTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pause", type=float, default=12)
    parser.add_argument("--only", choices=["python", "nsys"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        os.environ.update(CHISEL_REMOTE_DIR=f"{folder}/remote", CHISEL_CACHE_DIR=f"{folder}/cache")
        for script in options.scripts:
            measure(script, options.rounds, options.pause, options.only)


if __name__ == "__main__":
    main()
