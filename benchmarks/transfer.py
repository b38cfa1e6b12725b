"""One file of 200 MB that does not compress, up and down.

    python benchmarks/transfer.py

Times a whole `chisel run` beside scp over a control master, through one real sshd: behind a loopback
proxy that adds 80 ms a round trip, and directly. Then it cuts each transfer half-way and counts the
bytes that crossed. Needs Linux, sshd, ssh, scp and chisel's dev extra.
"""

import argparse
import filecmp
import os
import shutil
import sys
import time

from rig import compare, rig

FILE_BYTES = 200_000_000


class Transfers:
    def __init__(self, lab):
        self.lab, self.source, self.landing = lab, lab.project / "data.bin", lab.folder / "landing"
        self.source.write_bytes(os.urandom(FILE_BYTES))
        lab.chisel_run("true")
        lab.call(*lab.ssh, "lab", "true")

    def scp_up(self):
        return self._time(self._scp, self.source, f"lab:{self.landing}/")

    def scp_down(self):
        return self._time(self._scp, f"lab:{self.source}", self.landing)

    def chisel_up(self):
        shutil.rmtree(self.lab.folder / "remote/workspaces")
        self.lab.chisel_run("true")
        self.source.touch()  # so that hashing it is timed too
        return self._time(self.lab.chisel_run, "-f", "data.bin", f"ln data.bin {self.landing}")

    def chisel_down(self):
        return self._time(self.lab.chisel_run, "--pull", "data.bin", "-o", self.landing, f"ln -f {self.source} .")

    def _scp(self, *paths):
        self.lab.call("scp", *self.lab.ssh_flags, *paths)

    def _time(self, action, *arguments):
        self.landing.mkdir()
        began = time.perf_counter()
        action(*arguments)
        seconds = time.perf_counter() - began
        (copy,) = self.landing.rglob("data.bin")
        if not filecmp.cmp(self.source, copy, shallow=False):
            sys.exit("The copy differs")
        shutil.rmtree(self.landing)
        return seconds


def cut_half_way(proxy, direction, transfer):
    before = proxy.bytes[direction]
    proxy.cut_at[direction] = before + FILE_BYTES // 2
    transfer()
    print(f"Cut half-way {direction}: {(proxy.bytes[direction] - before) / FILE_BYTES:.2f}x the file's bytes crossed")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    for title, line in (("80 ms", {"round_trip_s": 0.08}), ("loopback", {})):
        with rig(**line) as lab:
            ways = Transfers(lab)
            print(f"Up, {title}")
            compare({"scp": ways.scp_up, "chisel run -f": ways.chisel_up}, rounds, warm_up=0)
            print(f"Down, {title}")
            compare({"scp": ways.scp_down, "chisel run --pull": ways.chisel_down}, rounds, warm_up=0)
            if lab.proxy:
                cut_half_way(lab.proxy, "up", ways.chisel_up)
                cut_half_way(lab.proxy, "down", ways.chisel_down)


if __name__ == "__main__":
    main()
