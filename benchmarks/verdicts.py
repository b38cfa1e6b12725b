"""How far `chisel bench` can be trusted on this machine's GPU, and how long a sweep takes.

    python benchmarks/verdicts.py [sweep] [nsys] [itself] [difference] [--repeats N]

The sweep is a whole `chisel.bench` on `local`. The rest skip the link and the import of PyTorch, but each verdict
has the default options, new processes and new inputs. It needs PyTorch, Triton and nsys.
"""

import argparse
import contextlib
import functools
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import chisel
from chisel.model.request import BenchRequest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.harness import Harness

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "bench" / "rmsnorm.py"
MATMUL = """
import torch
def make_inputs(shape, dtype, mode):
    return [torch.randn(shape, dtype=dtype), torch.randn(shape[-1], shape[-1], dtype=dtype)]
def reference(inputs):
    return inputs[0] @ inputs[1]
run = reference
"""
# Each call in a range of its own, after a read that empties L2. It shares no code with the harness.
UNDER_NSYS = """
import importlib, sys, torch
module, shape, dtype = importlib.import_module(sys.argv[1]), eval(sys.argv[2]), getattr(torch, sys.argv[3])
filler = torch.zeros(1 << 26, device="cuda")
with torch.device("cuda"):
    for _ in range(105):
        inputs = module.make_inputs(shape, dtype, "standard")
        filler.max(), torch.cuda.synchronize()
        with torch.cuda.nvtx.range("call"):
            module.run(inputs), torch.cuda.synchronize()
"""
KERNELS = (
    ("rmsnorm", (2048, 4096), "bfloat16"),
    ("rmsnorm", (4096, 4096), "float32"),
    ("matmul", (2048, 2048), "bfloat16"),
    ("rmsnorm", (512, 1024), "float16"),
    ("matmul", (1024, 1024), "float32"),
)


def write_kernels(folder: Path) -> None:
    """`longer` is the example, doing 3% of its rows twice."""
    text = EXAMPLE.read_text()
    wrapped = text.replace("width, epsilon, BLOCK", "width, rows, epsilon, BLOCK").replace(
        "tl.program_id(0).to", "(tl.program_id(0) % rows).to"
    )
    wrapped = wrapped.replace("out, width, EPSILON", "out, width, x.numel() // width, EPSILON")
    longer = wrapped.replace("[(x.numel() // width,)]", "[(round(x.numel() // width * 1.03),)]")
    for name, source in {
        "rmsnorm": text,
        "matmul": MATMUL,
        "shorter": wrapped,
        "longer": longer,
        "loop": UNDER_NSYS,
    }.items():
        (folder / f"{name}.py").write_text(source)


@functools.cache
def harness() -> Harness:
    return Harness()


def bench(name: str, shape: tuple[int, int], dtype: str, baseline: str | None = None) -> chisel.Run:
    case = {"shapes": [str(shape)], "dtypes": [dtype], "baseline": baseline and f"{baseline}.py"}
    run = harness().bench({}, f"{name}.py", device="cuda", trials=BenchRequest.trials, **case)
    assert run.status == "ok", run.error
    return run


def nsys_ns(name: str, shape: tuple[int, int], dtype: str) -> float:
    command = ["nsys", "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-f", "true"]
    program = [sys.executable, "loop.py", name, str(shape), dtype]
    subprocess.run([*command, "-o", "trace", *program], check=True, capture_output=True)
    query = """SELECT sum(k.end - k.start) FROM NVTX_EVENTS n
        JOIN CUPTI_ACTIVITY_KIND_RUNTIME r ON r.start BETWEEN n.start AND n.end
        JOIN CUPTI_ACTIVITY_KIND_KERNEL k USING (correlationId) WHERE n.text = 'call' GROUP BY n.start"""
    return statistics.median(row[0] for row in sqlite3.connect("trace.sqlite").execute(query).fetchall()[5:])


def sweep(_: int) -> None:
    for title in ("first", "compiled"):
        began = time.monotonic()
        run = chisel.bench("rmsnorm.py", host="local", python=sys.executable, grid=True)
        print(
            f"sweep, {title}: {time.monotonic() - began:.1f} s, {run.verdict} {run.speedup:.2f} on {run.bench.device}"
        )


def nsys(_: int) -> None:
    for name, shape, dtype in KERNELS:
        ours = bench(name, shape, dtype).bench.cases[0].candidate.median_ns
        theirs = nsys_ns(name, shape, dtype)
        print(f"{name} {shape} {dtype}: {ours} ns, nsys {theirs:.0f} ns, {100 * (ours / theirs - 1):+.1f}%")


def itself(repeats: int) -> None:
    for name, shape, dtype in KERNELS:
        runs = [bench(name, shape, dtype, baseline=name) for _ in range(repeats)]
        report(f"{name} {shape} {dtype} against itself", runs)


def difference(repeats: int) -> None:
    shape, dtype = (8192, 4096), "bfloat16"
    true = nsys_ns("longer", shape, dtype) / nsys_ns("shorter", shape, dtype)
    runs = [bench("shorter", shape, dtype, baseline="longer") for _ in range(repeats)]
    report(f"3% less work, {true:.3f}x by nsys", runs)


def report(title: str, runs: list[chisel.Run]) -> None:
    ratios = sorted(run.speedup for run in runs if run.speedup)
    print(f"{title}: {dict(Counter(run.verdict for run in runs))}, {ratios[0]:.4f} to {ratios[-1]:.4f}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (sweep, nsys, itself, difference)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--repeats", type=int, default=20, help="of each comparison; `itself` has five")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        write_kernels(Path(name))
        for part in arguments.parts:
            parts[part](arguments.repeats)


if __name__ == "__main__":
    main()
