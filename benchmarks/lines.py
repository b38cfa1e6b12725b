"""What following Python lines adds to a step that is bound by its host, beside torch.profiler's with_stack.

    python benchmarks/lines.py [PYTHON]

The step is a small GPT-2 on the CPU, whose operators take about as long as launching a kernel does.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 7
SITE = Path(__file__).resolve().parents[1] / "remote_agent/chisel_probes/python_site"
MODEL = (Path(__file__).resolve().parents[1] / "examples/pytorch/gpt2_train.py").read_text()
MODEL = MODEL.replace("(2, 32, 48, 4, 2)", "(1, 8, 16, 2, 12)").replace("50257", "64")
PROFILED = "import runpy, sys, torch\nwith torch.profiler.profile(with_stack={}):\n    runpy.run_path('train.py')\n"


def step_ms(python: str, folder: str, script: str, **variables: str) -> float:
    env = {**os.environ, "SMOKE": "1", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", **variables}
    command = [python, script, "--steps", "40"]
    return float(subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True).stdout.split()[1])


def main() -> None:
    python = sys.argv[1] if len(sys.argv) > 1 else sys.executable
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(MODEL)
        for with_stack in (False, True):
            ending = "    sys.stdout.flush()\n    __import__('os')._exit(0)\n"  # saving the trace is not timed
            Path(folder, f"profiled_{with_stack}.py").write_text(PROFILED.format(with_stack) + ending)
        ways = {
            "alone": ("train.py", {}),
            "chisel's lines": ("train.py", {"PYTHONPATH": str(SITE), "CHISEL_LINES": f"{folder}/log"}),
            "torch.profiler": ("profiled_False.py", {}),
            "with_stack": ("profiled_True.py", {}),
        }
        rounds = [[step_ms(python, folder, script, **env) for script, env in ways.values()] for _ in range(ROUNDS)]
    for name, times_ms in zip(ways, zip(*rounds, strict=True), strict=True):
        print(f"{name:<16} median {statistics.median(times_ms):6.2f} ms, least {min(times_ms):6.2f} ms")


if __name__ == "__main__":
    main()
