"""Single trials of `try` with the real probe, without importing PyTorch for each.

Run as a program, it imports PyTorch once and forks a process for each folder's train.py and order.json.
"""

import json
import os
import runpy
import subprocess
import sys


class TrialServer:
    def __init__(self, python, probes):
        env = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(probes.parent)}
        command = [python, "-c", f"import runpy; runpy.run_path({__file__!r})['serve']()"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)

    def close(self):
        self._process.communicate()

    def run(self, folder):
        """Returns the probe's report."""
        print(folder, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "0\n", (folder / "output").read_text()
        return json.loads((folder / "report.json").read_text())


def serve():
    import torch
    import torch._dynamo  # an optimizer imports it

    from chisel_probes.trial import stopwatch

    for folder in sys.stdin:
        if pid := os.fork():
            print(os.waitpid(pid, 0)[1], flush=True)
            continue
        os.chdir(folder.rstrip("\n"))
        output = os.open("output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1), os.dup2(output, 2)
        sys.argv, sys.path[0] = ["train.py"], os.getcwd()
        with open("order.json") as file:
            stopwatch._attach(torch, json.load(file))
        runpy.run_path("train.py", run_name="__main__")
        sys.exit()
