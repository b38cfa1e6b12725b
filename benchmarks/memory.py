"""A program's time alone, under `compute-sanitizer --tool memcheck`, and under `--memory=footprint`, on this machine.

    python benchmarks/memory.py [patterns] [accesses] [launches] [training] [--repeats N]

Each figure is the least of its repeats, as the tracer's first use also compiles it. It needs nvcc and PyTorch.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import chisel

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = {
    "patterns": (ROOT / "examples/memory/patterns.cu", []),
    "accesses": (ROOT / "benchmarks/programs/accesses.cu", []),
    "launches": (ROOT / "benchmarks/programs/accesses.cu", ["launches"]),
    "training": (ROOT / "examples/memory/train_step.py", []),
}


def prepared(source: Path) -> list[str]:
    """The command, whose last word is a file in the working directory."""
    if source.suffix == ".py":
        return [sys.executable, shutil.copy(source, source.name)]
    if not Path(source.stem).exists():
        subprocess.run(["nvcc", "-O3", "-g", "-lineinfo", "-arch=native", source, "-o", source.stem], check=True)
    return [f"./{source.stem}"]


def seconds(argv: list[str]) -> float:
    began = time.monotonic()
    subprocess.run(argv, check=True, capture_output=True)
    return time.monotonic() - began


def traced_seconds(argv: list[str], file: str) -> tuple[float, float]:
    """Returns the seconds that the program took, and the seconds that making its recording took."""
    run = chisel.profile(argv, files=file, host="local", memory=True)
    assert run.status == "ok", run.error
    print(*run.warnings, end="", file=sys.stderr)
    program, export = (step["wall_s"] for step in run.steps if step["name"] == "memory")
    return program, export


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in arguments.programs:
            command = prepared(PROGRAMS[name][0])
            argv, repeats = [*command, *PROGRAMS[name][1]], range(arguments.repeats)
            seconds(argv)  # so that none of the three pays for cold files
            traced, export = min(traced_seconds(argv, command[-1]) for _ in repeats)
            memcheck = min(seconds(["compute-sanitizer", "--tool", "memcheck", *argv]) for _ in repeats)
            alone = min(seconds(argv) for _ in repeats)
            print(
                f"{name}: {alone:.2f} s alone, {memcheck:.2f} s under memcheck, {traced:.2f} s under footprint "
                f"({traced / memcheck:.2f}x memcheck), and {export:.2f} s for the recording",
                flush=True,
            )


if __name__ == "__main__":
    main()
