"""Times how soon `chisel profile` answers after an edit of a CUDA program, beside the vendors' tools by hand.

    python benchmarks/edit_to_answer.py [--rounds N]

It needs an NVIDIA GPU, nvcc, nsys and ncu.
"""

import argparse
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

PROGRAM = Path(__file__).resolve().parent / "programs/one_kernel.cu"
BY_HAND = """
nvcc -O3 -arch=native -lineinfo main.cu -o main
nsys profile --stats=true --force-overwrite true -o trace ./main
ncu --set full --clock-control none --launch-count 1 -f -o counters ./main
ncu --import counters.ncu-rep
"""
CHISEL = [sys.executable, "-m", "chisel", "profile", "--host=local", "-f", "main.cu"]


def start(folder: Path, *flags: str) -> subprocess.Popen:
    return subprocess.Popen([*CHISEL, *flags], cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def edit(folder: Path) -> float:
    with (folder / "main.cu").open("a") as file:
        file.write(f"// {time.time()}\n")
    return time.perf_counter()


def seconds_until(process: subprocess.Popen, words: str, began: float) -> float:
    if not any(words in line for line in process.stdout):
        sys.exit(f"chisel never said {words!r}.")
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, times_s = parser.parse_args().rounds, defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        plain, watched = Path(name, "plain"), Path(name, "watched")
        for folder in (plain, watched):
            folder.mkdir()
            shutil.copy(PROGRAM, folder / "main.cu")
        start(plain).communicate()
        watch = start(watched, "--watch")
        try:
            seconds_until(watch, "Waiting for a save", 0)
            for _ in range(rounds):
                began = edit(plain)
                subprocess.run(["sh", "-ec", BY_HAND], cwd=plain, capture_output=True, check=True)
                times_s["by hand"].append(time.perf_counter() - began)
                began, once = edit(plain), start(plain)
                times_s["times"].append(seconds_until(once, "Traced ", began))
                times_s["diagnosis"].append(seconds_until(once, "Counters cover", began))
                once.communicate()
                began = edit(watched)
                times_s["times, watching"].append(seconds_until(watch, "Traced ", began))
                times_s["diagnosis, watching"].append(seconds_until(watch, "Counters cover", began))
                seconds_until(watch, "Waiting for a save", began)
        finally:
            watch.send_signal(signal.SIGINT)
            watch.communicate()
        began = time.perf_counter()
        subprocess.run(["./main"], cwd=plain, capture_output=True, check=True)
        times_s["the program alone"].append(time.perf_counter() - began)
    for way, own in times_s.items():
        share = statistics.median(own) / statistics.median(times_s["by hand"])
        print(f"{way:20} median {statistics.median(own):5.2f} s, from {min(own):.2f} to {max(own):.2f}: {share:.2f}x")


if __name__ == "__main__":
    main()
