"""Many files, and much output.

    python benchmarks/scale.py

Times `chisel run` beside rsync and ssh over a control master, through one real sshd on loopback: a first sync of
50,000 files, a sync after one edit, and 1 GB of a program's output. Peak memory is that of chisel, and of the largest
of its processes on the target. Needs Linux, sshd, ssh, rsync and chisel's dev extra.
"""

import argparse
import contextlib
import random
import re
import shlex
import shutil
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from rig import CHISEL, compare, rig

from support import write

FILES, FILE_BYTES, OUTPUT_BYTES = 50_000, 4000, 10**9
RUN = (CHISEL, "run", "--host", "lab")


@contextlib.contextmanager
def peak_memory(lab):
    """Every process of ours has the rig's folder in its environment: the target's as part of HOME."""
    peaks, done = Counter(), threading.Event()

    def watch():
        while not done.wait(0.1):
            for process in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError, TypeError):
                    words = (process / "cmdline").read_bytes().split(b"\0")
                    side = "laptop" if bytes(CHISEL) in words else "target" if b"chisel-agent" in words else None
                    if side and bytes(lab.folder) in (process / "environ").read_bytes():
                        kib = int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])
                        peaks[side] = max(peaks[side], kib)

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    print("  peak memory: " + ", ".join(f"{kib * 1024 / 1e6:.0f} MB on the {side}" for side, kib in peaks.items()))


def many_files(lab, rounds):
    generator, copy = random.Random(0), lab.folder / "by-hand"
    names = [f"src/{number % 50}/{number % 1000}/file_{number}.cu" for number in range(FILES)]
    write(lab.project, {name: generator.randbytes(FILE_BYTES // 2).hex() for name in names})

    def by_hand():
        return lab.time(*lab.rsync, "./", f"lab:{copy}/") + lab.time(*lab.ssh, "lab", "true")

    def with_chisel():
        return lab.time(*RUN, "-o", lab.folder / "results", "-f", ".", "true")

    def afresh(way, *paths):
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        return way()

    def edited(way):
        write(lab.project, {names[0]: str(time.time_ns())})
        return way()

    def known_to_chisel():
        return [lab.folder / "remote/workspaces", *lab.folder.glob("cache/hashes-*"), *lab.folder.glob("cache/sent-*")]

    print(f"First sync of {FILES:,} files")
    with peak_memory(lab):
        ways = {
            "rsync + ssh": lambda: afresh(by_hand, copy),
            "chisel run": lambda: afresh(with_chisel, *known_to_chisel()),
        }
        compare(ways, rounds, warm_up=0)
    print("After one edit")
    with peak_memory(lab):
        compare({"rsync + ssh": lambda: edited(by_hand), "chisel run": lambda: edited(with_chisel)}, 3 * rounds)


def much_output(lab, rounds):
    generator, results = random.Random(0), lab.folder / "results"
    lines = "".join(f"step {number} loss {generator.random():.6f}\n" for number in range(100_000))
    write(lab.folder, {"lines": lines})
    program = f"while cat {lab.folder}/lines; do :; done | head -c {OUTPUT_BYTES}"

    def printing(*command):
        began = time.perf_counter()
        count = lab.call("sh", "-c", f"{shlex.join(map(str, command))} | wc -c")
        seconds = time.perf_counter() - began
        if int(count) != OUTPUT_BYTES:
            sys.exit(f"{command[0]} printed {count} bytes")
        shutil.rmtree(results, ignore_errors=True)
        return seconds

    print(f"{OUTPUT_BYTES / 1e9:.0f} GB of output")
    with peak_memory(lab):
        ways = {
            "ssh": lambda: printing(*lab.ssh, "lab", program),
            "chisel run": lambda: printing(*RUN, "-o", results, program),
        }
        compare(ways, rounds, warm_up=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    for part in (many_files, much_output):
        with rig() as lab:
            lab.chisel_run("-o", lab.folder / "results", "true")
            lab.call(*lab.ssh, "lab", "true")
            part(lab, rounds)


if __name__ == "__main__":
    main()
