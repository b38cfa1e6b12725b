"""Scores the diagnosis on examples/gallery beside ncu's own advice, and times the automatic profile.

    python benchmarks/diagnosis.py --host NAME [-o DIR] [gallery] [others] [speed]

Needs an NVIDIA target with nsys, ncu and, for `speed`, PyTorch and Triton; ncu on this machine too.
"""

import argparse
import csv
import io
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chisel

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
OTHERS = EXAMPLES.parent / "tests/gpu/programs/other_kernels.cu"
TIMELINE = ("launch_bound", "transfer_bound", "allocation_in_loop", "sync_in_loop", "host_bound")
SAME_LAUNCHES = "--set full --filter-mode per-launch-config --launch-count 1"
# What ncu's advice must mention to count as naming a fault. It is read generously.
MENTIONS = {
    "uncoalesced_loads": r"uncoalesced global|pattern for (global )?loads",
    "uncoalesced_stores": r"uncoalesced global|pattern for (global )?stores",
    "bank_conflicts": r"bank conflict|uncoalesced shared",
    "small_grid": r"grid .*(too small|only \d+ block)",
    "tail_wave": r"partial wave|tail|number of active cycles",
    "low_occupancy": r"theoretical (occupancy|warps)",
    "local_memory": r"local (memory|loads|stores)",
    "divergence": r"threads being active|diverge",
    "atomic_contention": r"atomic",
    "double_precision": r"FP64|64-bit float",
    "barrier_wait": r"barrier",
    "memory_latency": r"scoreboard dependency on a L1TEX",
    "tensor_cores_unused": r"tensor",
}


def step_s(run: chisel.Run, kind: str) -> float:
    return sum(step["wall_s"] for step in run.steps if step["name"] == "ncu" and step["kind"] == kind)


def top_advice(run: chisel.Run) -> tuple[str, str]:
    """The rule with the highest estimated speedup of the whole kernel, and its text. A local one is of one unit."""
    command = ["ncu", "--import", run.directory / "artifacts/ncu.ncu-rep", "--csv", "--page", "details"]
    rows = csv.DictReader(io.StringIO(subprocess.run(command, capture_output=True, text=True, check=True).stdout))
    ranked = [
        row for row in rows if row["Kernel Name"].startswith("before") and row.get("Estimated Speedup Type") == "global"
    ]
    best = max(ranked, key=lambda row: float(row["Estimated Speedup"].replace(",", "")), default={})
    return best.get("Rule Name", "none"), best.get("Rule Description", "")


def play(cause: str, host: str, root: Path) -> dict:
    source = EXAMPLES / "gallery" / f"{cause}.cu"
    options = {"files": source.name, "cwd": source.parent, "host": host}
    marked = [number for number, line in enumerate(source.read_text().splitlines(), 1) if line.endswith("// fault")]
    if cause in TIMELINE:
        before, after = (
            chisel.profile(f"{source.name} {which}", nsys=True, output_dir=root / f"{cause}-{which}", **options)
            for which in ("before", "after")
        )
        times = [run.steady.end_ns - run.steady.start_ns for run in (before, after)]
        result = {}
    else:
        run = chisel.profile(output_dir=root / cause, **options)
        before, after = (next(k for k in run.kernels if k.name.startswith(name)) for name in ("before", "after"))
        times = [before.median_ns, after.median_ns]
        full = chisel.profile(ncu=SAME_LAUNCHES, output_dir=root / "full", **options)
        rule, advice = top_advice(full)
        result = {"rule": rule, "ncu": bool(re.search(MENTIONS[cause], advice, re.I))}
        result |= {"lean_s": step_s(run, "counters"), "full_s": step_s(full, "program")}
    first = next(iter(before.findings), None)
    return result | {
        "cause": cause,
        "first": first and first.cause,
        "line": bool(first and first.source and first.source.line in marked),
        "twin": [finding.cause for finding in after.findings],
        "speed_up": times[0] / times[1],
    }


def gallery(host: str, root: Path) -> None:
    # The jobs take turns on the GPU, so only the compiling overlaps.
    with ThreadPoolExecutor(3) as pool:
        rows = list(pool.map(lambda cause: play(cause, host, root), [*MENTIONS, *TIMELINE]))
    for row in rows:
        ncu = (
            f"ncu: {row['rule']} ({'yes' if row['ncu'] else 'no'}), {row['lean_s']:.1f} s against {row['full_s']:.1f} s"
            if "ncu" in row
            else ""
        )
        print(
            f"{row['cause']:20} first: {row['first']}, line: {row['line']}, "
            f"twin: {row['twin']} {row['speed_up']:.1f}x  {ncu}"
        )
    kernels = [row for row in rows if "ncu" in row]
    print(f"named first: {sum(row['first'] == row['cause'] for row in rows)} of {len(rows)}")
    print(f"with its line: {sum(row['first'] == row['cause'] and row['line'] for row in rows)}")
    print(f"twin cleared and faster: {sum(row['cause'] not in row['twin'] and row['speed_up'] > 1.1 for row in rows)}")
    print(f"ncu's top advice: {sum(row['ncu'] for row in kernels)} of {len(kernels)}")
    lean_s, full_s = (sum(row[name] for row in kernels) for name in ("lean_s", "full_s"))
    print(f"counter stage: {lean_s:.1f} s against {full_s:.1f} s for --set full, {full_s / lean_s:.2f}x")


def others(host: str, root: Path) -> None:
    """Kernels outside the gallery; and the counter stage at its default of five kernels, beside --set full."""
    options = {"files": OTHERS.name, "cwd": OTHERS.parent, "host": host}
    run = chisel.profile(top=99, output_dir=root / "others", **options)
    firsts = {kernel.name: kernel.findings[0].cause if kernel.findings else "nothing" for kernel in run.kernels}
    wrong = {name: first for name, first in firsts.items() if not name.startswith(first)}
    print(f"other kernels: {len(firsts) - len(wrong)} of {len(firsts)} named first; {wrong}")
    lean = chisel.profile(output_dir=root / "full", **options)
    names = "|".join(kernel.name.partition("(")[0] for kernel in lean.kernels if kernel.counted_launches)
    full = chisel.profile(ncu=f"{SAME_LAUNCHES} --kernel-name 'regex:^({names})$'", output_dir=root / "full", **options)
    lean_s, full_s = step_s(lean, "counters"), step_s(full, "program")
    print(f"counter stage, {len(full.kernels)} kernels: {lean_s:.1f} s against {full_s:.1f} s, {full_s / lean_s:.2f}x")


def speed(host: str, root: Path) -> None:
    for name in ("triton_autotune.py", "torch_transformer.py"):
        began = time.monotonic()
        run = chisel.profile(files=name, cwd=EXAMPLES, host=host, output_dir=root / Path(name).stem)
        steps = ", ".join(f"{step['name']} {step['kind']} {step['wall_s']:.1f}" for step in run.steps)
        print(f"{name} on {run.gpu.name}: {run.status} in {time.monotonic() - began:.1f} s ({steps})")
        print(f"  counters cover {run.counted_pct}% of the steady time; {run.autotuned}; {run.warnings}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", required=True)
    parser.add_argument("-o", default="chisel-results", type=Path, help="where the runs are kept")
    parser.add_argument("parts", nargs="*", default=["gallery", "others", "speed"])
    arguments = parser.parse_args()
    for part in arguments.parts:
        {"gallery": gallery, "others": others, "speed": speed}[part](arguments.host, arguments.o.resolve())


if __name__ == "__main__":
    main()
