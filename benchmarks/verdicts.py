"""How far `chisel bench` can be trusted on this machine's GPU, and how long a sweep takes.

    python benchmarks/verdicts.py [sweep] [nsys] [itself] [difference] [--repeats N]

Every verdict comes from a whole `chisel.bench` on `local`, with its defaults. It needs PyTorch, Triton and nsys.
"""

import argparse
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import chisel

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


def bench(folder: Path, name: str, **options: object) -> chisel.Run:
    run = chisel.bench(f"{name}.py", cwd=folder, host="local", python=sys.executable, **options)
    assert run.status == "ok", run.error
    return run


def nsys_ns(folder: Path, name: str, shape: tuple[int, int], dtype: str) -> float:
    command = ["nsys", "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-f", "true"]
    program = [sys.executable, "loop.py", name, str(shape), dtype]
    subprocess.run([*command, "-o", "trace", *program], cwd=folder, check=True, capture_output=True)
    query = """SELECT sum(k.end - k.start) FROM NVTX_EVENTS n
        JOIN CUPTI_ACTIVITY_KIND_RUNTIME r ON r.start BETWEEN n.start AND n.end
        JOIN CUPTI_ACTIVITY_KIND_KERNEL k USING (correlationId) WHERE n.text = 'call' GROUP BY n.start"""
    return statistics.median(row[0] for row in sqlite3.connect(folder / "trace.sqlite").execute(query).fetchall()[5:])


def sweep(folder: Path, _: int) -> None:
    for title in ("first", "compiled"):
        began = time.monotonic()
        run = bench(folder, "rmsnorm", grid=True)
        print(
            f"sweep, {title}: {time.monotonic() - began:.1f} s, {run.verdict} {run.speedup:.2f} on {run.bench.device}"
        )


def nsys(folder: Path, _: int) -> None:
    for name, shape, dtype in KERNELS:
        ours = bench(folder, name, shapes=shape, dtypes=dtype).bench.cases[0].candidate.median_ns
        theirs = nsys_ns(folder, name, shape, dtype)
        print(f"{name} {shape} {dtype}: {ours} ns, nsys {theirs:.0f} ns, {100 * (ours / theirs - 1):+.1f}%")


def itself(folder: Path, repeats: int) -> None:
    for name, shape, dtype in KERNELS:
        runs = [bench(folder, name, baseline=f"{name}.py", shapes=shape, dtypes=dtype) for _ in range(repeats)]
        report(f"{name} {shape} {dtype} against itself", runs)


def difference(folder: Path, repeats: int) -> None:
    shape, dtype = (8192, 4096), "bfloat16"
    true = nsys_ns(folder, "longer", shape, dtype) / nsys_ns(folder, "shorter", shape, dtype)
    runs = [bench(folder, "shorter", baseline="longer.py", shapes=shape, dtypes=dtype) for _ in range(repeats)]
    report(f"3% less work, {true:.3f}x by nsys", runs)


def report(title: str, runs: list[chisel.Run]) -> None:
    ratios = sorted(run.speedup for run in runs if run.speedup)
    print(f"{title}: {dict(Counter(run.verdict for run in runs))}, {ratios[0]:.4f} to {ratios[-1]:.4f}")


def main() -> None:
    parts = {part.__name__: part for part in (sweep, nsys, itself, difference)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--repeats", type=int, default=20, help="of each comparison; `itself` has five")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_kernels(Path(name))
        for part in arguments.parts:
            parts[part](Path(name), arguments.repeats)


if __name__ == "__main__":
    main()
