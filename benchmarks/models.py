"""Scores the diagnosis on the models of examples/pytorch, against their own timing and their fixed twins.

    python benchmarks/models.py [--jobs N] [-o DIR] [NAME...]

Run it on a machine with an NVIDIA GPU, nsys, PyTorch, Transformers, Lightning, timm and JAX.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.models import MODELS, PROGRAMS

TAKE_TURNS = Path(__file__).resolve().parent / "programs/take_turns"


def play(name: str, root: Path) -> str:
    folder = root / name
    folder.mkdir(parents=True)
    shutil.copy(PROGRAMS / f"{name}.py", folder)
    turns = {"PYTHONPATH": str(TAKE_TURNS), "GPU_TURNS": str(root / "lock")}
    env = {**os.environ, "CHISEL_REMOTE_DIR": str(root / "targets" / name), "CHISEL_STANDBY_S": "0"}

    def chisel(*arguments: str) -> dict:
        command = [sys.executable, "-m", "chisel", arguments[0], "--json", *arguments[1:]]
        return json.loads(subprocess.run(command, cwd=folder, env=env, capture_output=True).stdout)

    def measure(*flags: str) -> tuple[float, dict]:
        variables = [f"--env={key}={value}" for key, value in turns.items()]
        run = chisel(
            "profile", "--host=local", f"--file={name}.py", *variables, " ".join([f"python {name}.py", *flags])
        )
        alone = [sys.executable, f"{name}.py", *flags]
        said = subprocess.run(alone, cwd=folder, env=os.environ | turns, capture_output=True, text=True)
        (folder / f"alone{''.join(flags)}.log").write_text(said.stdout + said.stderr)
        return float(re.search(r"STEP_MS (\S+)", said.stdout)[1]), run

    cause, line = MODELS[name]
    (own_ms, run), (fixed_ms, _) = measure(), measure("--fixed") if line else (None, None)
    first, loop = run["leading"][0], run["loop"]
    is_right = (first["cause"], first["source"] and first["source"]["line"]) == (cause, line)
    step_ms = (loop["untraced_step_ns"] or loop["step_ns"]) / 1e6
    row = f"{name:17} {first['cause']:22} {is_right!s:5} own {own_ms:7.2f} chisel {step_ms:7.2f}"
    row += f" ({step_ms / own_ms - 1:+.1%}) traced {loop['step_ns'] / 1e6:7.2f}"
    if line:
        row += f" gain {own_ms / fixed_ms:.2f}x diff {chisel('diff')['step']['speedup']:.2f}x"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--jobs", type=int, default=1, help="programs that start side by side, and take turns on the GPU"
    )
    parser.add_argument("-o", default="chisel-results/models", type=Path, help="where the runs are kept")
    parser.add_argument("names", nargs="*", default=list(MODELS))
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        futures = {pool.submit(play, name, arguments.o.resolve()): name for name in arguments.names}
        for future in as_completed(futures):
            name = futures[future]
            print(f"{name} failed: {future.exception()!r}" if future.exception() else future.result(), flush=True)


if __name__ == "__main__":
    main()
