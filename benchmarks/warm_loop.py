"""The edit loop: one file of 5,000 changes, a command runs, and 1 MB comes back.

    python benchmarks/warm_loop.py

Times `chisel run` beside rsync + ssh + rsync over a control master. Both go through one real sshd
and a loopback proxy that adds 80 ms a round trip and allows 100 Mbit/s. The proxy models neither
loss nor TCP slow start. Needs Linux, sshd, ssh, rsync and chisel's dev extra.
"""

import argparse
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import write
from support.proxy import Proxy
from support.servers import Sshd

FILES, FILE_BYTES, RESULT_BYTES = 5000, 11_200, 1_000_000
EDITED = "src/00/file_0.cu"
COMMAND = f"head -c {RESULT_BYTES} /dev/urandom > result.bin; head -1 {EDITED}"
IGNORED = ["build/", "*.o", "*.so", "*.pyc", "*.log", ".cache/", "/data/", *(f"*.tmp{n}" for n in range(43))]


def make_project(folder):
    generator = random.Random(0)
    names = (f"src/{number % 100:02}/file_{number}.cu" for number in range(FILES))
    write(folder, {name: generator.randbytes(FILE_BYTES // 2).hex() for name in names})
    write(folder, {".gitignore": "\n".join(IGNORED)})
    subprocess.run("git init -q && git add .", shell=True, cwd=folder, check=True)


class Loop:
    def __init__(self, folder, ssh_config):
        self.folder, self.project = folder, folder / "project"
        master = ["-o", "ControlMaster=auto", "-o", f"ControlPath={folder}/master", "-o", "ControlPersist=20"]
        self.ssh = ["ssh", "-F", str(ssh_config), *master]
        self.env = {
            **os.environ,
            # Bytecode is cached, as it is in any installed copy.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "CHISEL_SSH_CONFIG": str(ssh_config),
            "CHISEL_SSH_PERSIST": "20",
            "CHISEL_CONFIG": str(folder / "config.toml"),
            "CHISEL_CACHE_DIR": str(folder / "cache"),
            "CHISEL_REMOTE_DIR": str(folder / "remote"),
        }

    def call(self, *command):
        return subprocess.run(
            command, cwd=self.project, env=self.env, capture_output=True, text=True, check=True
        ).stdout

    def by_hand(self, results):
        remote, rsync = self.folder / "by-hand", ("rsync", "-az", "-e", shlex.join(self.ssh))
        self.call(*rsync, "--exclude=.git", "./", f"lab:{remote}/")
        printed = self.call(*self.ssh, "lab", f"cd {remote}; {COMMAND}")
        self.call(*rsync, f"lab:{remote}/result.bin", f"{results}/")
        return printed

    def with_chisel(self, results):
        chisel = Path(sys.executable).with_name("chisel")
        return self.call(chisel, "run", "--host", "lab", "-f", ".", "--pull", "result.bin", "-o", results, COMMAND)

    def time_once(self, way):
        edit = f"// edit {time.time_ns()}\n"
        write(self.project, {EDITED: edit + "x" * FILE_BYTES})
        results = Path(tempfile.mkdtemp(dir=self.folder))
        began = time.perf_counter()
        printed = way(results)
        seconds = time.perf_counter() - began
        if printed != edit or [path.stat().st_size for path in results.rglob("result.bin")] != [RESULT_BYTES]:
            sys.exit(f"{way.__name__} missed the edit or the result")
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        make_project(folder / "project")
        server = Sshd(folder / "sshd", {})
        proxy = Proxy(server.port, round_trip_s=0.08, bits_per_s=100e6)
        try:
            write(folder, {"ssh_config": server.client_config("lab", port=proxy.port)})
            loop = Loop(folder, folder / "ssh_config")
            times = {loop.by_hand: [], loop.with_chisel: []}
            for _ in range(2 + rounds):  # two to warm up; interleaved, so that both meet the same noise
                for way, seconds in times.items():
                    seconds.append(loop.time_once(way))
        finally:
            proxy.stop()
            server.stop()
    medians = []
    for label, seconds in zip(("rsync + ssh + rsync", "chisel run"), times.values(), strict=True):
        warm = [1000 * value for value in seconds[2:]]
        medians.append(statistics.median(warm))
        print(f"{label:<20} median {medians[-1]:5.0f} ms, range {min(warm):.0f} to {max(warm):.0f}")
    print(f"chisel is {medians[0] / medians[1]:.1f}x faster")


if __name__ == "__main__":
    main()
