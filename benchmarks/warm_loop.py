"""The edit loop: one file of 5,000 changes, a command runs, and 1 MB comes back.

    python benchmarks/warm_loop.py

Times `chisel run` beside rsync + ssh + rsync over a control master. Both go through one real sshd
and a loopback proxy that adds 80 ms a round trip and allows 100 Mbit/s. The proxy models neither
loss nor TCP slow start. Then it times `chisel --help` beside importing click.
Needs Linux, sshd, ssh, rsync and chisel's dev extra.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from rig import CHISEL, compare, rig

from support import write

FILES, FILE_BYTES, RESULT_BYTES = 5000, 11_200, 1_000_000
EDITED = "src/00/file_0.cu"
COMMAND = f"head -c {RESULT_BYTES} /dev/urandom > result.bin; head -1 {EDITED}"
IGNORED = ["build/", "*.o", "*.so", "*.pyc", "*.log", ".cache/", "/data/", *(f"*.tmp{n}" for n in range(43))]


def make_project(folder, in_git):
    generator = random.Random(0)
    names = (f"src/{number % 100:02}/file_{number}.cu" for number in range(FILES))
    write(folder, {name: generator.randbytes(FILE_BYTES // 2).hex() for name in names})
    write(folder, {".gitignore": "\n".join(IGNORED), "build/old.o": ""})
    if in_git:
        subprocess.run("git init -q && git add .", shell=True, cwd=folder, check=True)


def by_hand(lab, results):
    remote = lab.folder / "by-hand"
    lab.call(*lab.rsync, "--exclude=.git", "./", f"lab:{remote}/")
    printed = lab.call(*lab.ssh, "lab", f"cd {remote}; {COMMAND}")
    lab.call(*lab.rsync, f"lab:{remote}/result.bin", f"{results}/")
    return printed


def with_chisel(lab, results, other=None):
    """Another chisel gets a cache and a folder on the target of its own."""
    command = [CHISEL]
    if other:
        own = lab.folder / f"other{other[0]}"
        command = ["env", f"CHISEL_CACHE_DIR={own}/cache", f"CHISEL_REMOTE_DIR={own}/remote", other[1]]
    return lab.call(*command, "run", "--host", "lab", "-f", ".", "--pull", "result.bin", "-o", results, COMMAND)


def time_loop(lab, way):
    edit = f"// edit {time.time_ns()}\n"
    write(lab.project, {EDITED: edit + "x" * FILE_BYTES})
    results = Path(tempfile.mkdtemp(dir=lab.folder))
    began = time.perf_counter()
    printed = way(lab, results)
    seconds = time.perf_counter() - began
    if printed != edit or [path.stat().st_size for path in results.rglob("result.bin")] != [RESULT_BYTES]:
        sys.exit(f"{way} missed the edit or the result")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-git", action="store_true", help="keep the project outside a repository")
    parser.add_argument("--also", action="append", default=[], metavar="CHISEL", help="time this program in turn too")
    options = parser.parse_args()
    rounds = options.rounds
    with rig(round_trip_s=0.08, bits_per_s=100e6) as lab:
        make_project(lab.project, not options.no_git)
        print("The edit loop")
        ways = {"rsync + ssh + rsync": by_hand, "chisel run": with_chisel}
        ways |= {path: partial(with_chisel, other=(number, path)) for number, path in enumerate(options.also)}
        compare({label: partial(time_loop, lab, way) for label, way in ways.items()}, rounds, warm_up=2)
        print("Start-up")
        starts = {"import click": (sys.executable, "-c", "import click"), "chisel --help": (CHISEL, "--help")}
        compare({label: partial(lab.time, *command) for label, command in starts.items()}, 3 * rounds)


if __name__ == "__main__":
    main()
