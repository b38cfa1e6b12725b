"""Runs `chisel try` on the models of examples/pytorch, and checks its gain against each program's own timing.

The gain of the program's rewritten twin stands beside it.

    python benchmarks/fixes.py [--budget SECONDS] [--runs N] [--device cpu] [-o DIR] [NAME...]

Run it on a machine with an NVIDIA GPU that nothing else uses, and with PyTorch, Transformers, Lightning and timm.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import chisel

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.models import MODELS, PROGRAMS

# Workers need more steps than these programs take by default.
LONGER = {"resnet_loader": ["--steps", "200"], "gpt2_train": ["--steps", "40"]}


def own_step_ms(folder: Path, *words: str) -> float:
    said = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True, check=True)
    return float(re.search(r"STEP_MS (\S+)", said.stdout)[1])


def play(name: str, folder: Path, budget_s: float, device: str, runs: int) -> None:
    original, longer = PROGRAMS / f"{name}.py", LONGER.get(name, ())
    folder.mkdir(parents=True)
    shutil.copy(original, folder)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)  # so that the patch's paths start here

    began = time.monotonic()
    options = {"files": original.name, "cwd": folder, "host": "local", "budget_s": budget_s, "device": device}
    run = chisel.try_fixes(" ".join(["python", original.name, *longer]), **options)
    print(f"{name}: {time.monotonic() - began:.0f} s", flush=True)
    if "--fixed" in original.read_text():
        twin = own_step_ms(folder, str(original)) / own_step_ms(folder, str(original), "--fixed")
        print(f"  twin   {twin:.2f}x", flush=True)
    if not run.patch:
        print(f"  no patch: {run.error.message if run.error else [(fix.name, fix.remark) for fix in run.fixes]}")
        return
    kept = ", ".join(fix.name for fix in run.fixes if fix.is_kept)
    steps = f"{run.trials.step_ns / 1e6:.3g} to {run.trials.patched_step_ns / 1e6:.3g} ms"
    print(f"  chisel {run.speedup:.2f}x, {steps}, with {kept}{'' if run.trials.is_confirmed else ', not confirmed'}")

    subprocess.run(["git", "apply", run.patch], cwd=folder, check=True)
    pairs = [(own_step_ms(folder, str(original)), own_step_ms(folder, original.name, *longer)) for _ in range(runs)]
    before_ms, after_ms = map(statistics.median, zip(*pairs, strict=True))
    own = before_ms / after_ms
    print(f"  own    {own:.2f}x, from {pairs} ms; chisel is {run.speedup / own - 1:+.1%} off", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--runs", type=int, default=3, help="of each version, for the program's own timing")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("-o", default="chisel-results/fixes", type=Path, help="where the runs are kept")
    parser.add_argument("names", nargs="*", default=[name for name in MODELS if not name.startswith("jax")])
    arguments = parser.parse_args()
    root = arguments.o.resolve()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(root / "compiled")  # the patched program then need not compile again
    for name in arguments.names:
        play(name, root / name, arguments.budget, arguments.device, arguments.runs)


if __name__ == "__main__":
    main()
