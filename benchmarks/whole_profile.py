"""Times a whole `chisel profile` of a program beside `nsys profile --export sqlite` by hand.

    python benchmarks/whole_profile.py [--rounds N] [PROGRAM]

It needs an NVIDIA GPU, nsys and PyTorch. chisel gets no standby, so both ways import PyTorch.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

USUAL = Path(__file__).resolve().parents[1] / "examples/pytorch/gpt2_train.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("program", nargs="?", type=Path, default=USUAL)
    arguments = parser.parse_args()
    name = arguments.program.name
    ways = {
        "by hand": ["nsys", "profile", "--export", "sqlite", sys.executable, name],
        "chisel": [sys.executable, "-m", "chisel", "profile", "--host=local", "--cold", "-f", name],
    }
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(arguments.program, folder)
        for _ in range(arguments.rounds):
            for way, command in ways.items():
                began = time.perf_counter()
                subprocess.run(command, cwd=folder, capture_output=True, check=True)
                print(f"{way:8} {time.perf_counter() - began:.2f} s", flush=True)


if __name__ == "__main__":
    main()
