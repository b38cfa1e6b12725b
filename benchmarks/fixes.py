"""Runs `chisel try` on the models of examples/pytorch, and checks its gain against each program's own timing.

The gain of the program's rewritten twin stands beside it.

    python benchmarks/fixes.py [--budget SECONDS] [--device cpu] [-o DIR] [NAME...]

Run it on a machine with an NVIDIA GPU that nothing else uses, and with PyTorch, Transformers, Lightning and timm.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import chisel

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.models import MODELS, PROGRAMS

# Workers need more steps than these programs take by default.
LONGER = {"resnet_loader": ["--steps", "200"], "gpt2_train": ["--steps", "40"]}


def play(name: str, folder: Path, budget_s: float, device: str) -> str:
    folder.mkdir(parents=True)
    shutil.copy(PROGRAMS / f"{name}.py", folder)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)  # so that the patch's paths start here
    words = [f"{name}.py", *LONGER.get(name, ())]

    def own_ms(*arguments: str) -> float:
        said = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=True)
        return float(re.search(r"STEP_MS (\S+)", said.stdout)[1])

    began = time.monotonic()
    options = {"files": words[0], "cwd": folder, "host": "local", "budget_s": budget_s, "device": device}
    run = chisel.try_fixes(" ".join(["python", *words]), **options)
    row = f"{name:17} {time.monotonic() - began:4.0f} s"
    before_ms = own_ms(words[0])
    if "--fixed" in (folder / words[0]).read_text():
        row += f" (its twin gains {before_ms / own_ms(words[0], '--fixed'):.2f}x)"
    if not run.patch:
        return f"{row} no patch: {run.error.message if run.error else [(fix.name, fix.remark) for fix in run.fixes]}"
    row += f" {run.speedup:.2f}x with {', '.join(fix.name for fix in run.fixes if fix.is_kept)}"
    print(row, flush=True)
    subprocess.run(["git", "apply", run.patch], cwd=folder, check=True)
    own = before_ms / own_ms(*words)
    return f"{name:17} its own timing gains {own:.2f}x, and chisel is {run.speedup / own - 1:+.1%} off"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("-o", default="chisel-results/fixes", type=Path, help="where the runs are kept")
    parser.add_argument("names", nargs="*", default=[name for name in MODELS if not name.startswith("jax")])
    arguments = parser.parse_args()
    root = arguments.o.resolve()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(root / "compiled")  # the patched program then need not compile again
    for name in arguments.names:
        print(play(name, root / name, arguments.budget, arguments.device), flush=True)


if __name__ == "__main__":
    main()
