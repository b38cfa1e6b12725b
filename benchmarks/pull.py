"""`--pull` of many small files, each with its own content.

    python benchmarks/pull.py [COUNT ...]

Runs on this machine as the target. The target's time is from the program's end to the job's result. The laptop's is
that of `chisel attach` on the finished job, and its CPU time includes the agent's, which sends the files.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = """
import os, sys
for number in range(int(sys.argv[1])):
    os.makedirs(f"out/{number // 1000}", exist_ok=True)
    with open(f"out/{number // 1000}/{number}.txt", "w") as file:
        file.write(str(number))
open(sys.argv[2], "w").close()
"""


def cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(folder, count):
    env = {**os.environ, "CHISEL_CONFIG": str(folder / "config.toml")}
    env.update({f"CHISEL_{name.upper()}_DIR": str(folder / name) for name in ("cache", "state", "remote")})

    def chisel(*arguments):
        command = [sys.executable, "-m", "chisel", *map(str, arguments)]
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)

    ended = folder / "ended"
    chisel("run", "--host", "local", "--detach", "--pull", "out", "--", "python3", "-c", PROGRAM, count, ended)
    while not (result := next(folder.glob("remote/jobs/*/result.json"), None)):
        time.sleep(0.1)
    target_s = result.stat().st_mtime - ended.stat().st_mtime
    began, cpu_before_s = time.perf_counter(), cpu_s()
    chisel("attach")
    laptop = f"{time.perf_counter() - began:.1f} s, with {cpu_s() - cpu_before_s:.1f} s of CPU"
    if len(list(folder.glob("chisel-results/*/artifacts/out/*/*.txt"))) != count:
        sys.exit("Some files did not come home.")
    print(f"{count:>7,} files: target {target_s:.1f} s; laptop {laptop}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("counts", type=int, nargs="*", default=[5_000, 50_000], metavar="COUNT")
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            measure(Path(name), count)


if __name__ == "__main__":
    main()
