"""A made-up run that fills every part of a report."""

from chisel.model.profile import Configuration, Copies, Finding, Kernel, Line, Operator, Range, Roofline, Source, Steady
from chisel.model.run import Gpu, Rented
from chisel.model.timeline import Label, Shape, Timeline
from chisel.report import run_files
from chisel.store import runs
from support import write

EPOCH_NS = 1_790_000_000_000_000_123  # more digits than a browser's numbers hold
STEP_NS = 1_000_000
HOSTILE = "</script><img src=x onerror=document.title='hit'>\"'&amp;<!--\x1b\u202e"
CODE = "".join(f"// line {number}\n" for number in range(1, 20)) + "out[i] = in[i * stride];\n}\n"


def make_run(root, word="gather", launch_ns=600_000, steps=10, gpu="NVIDIA H100", code=CODE):
    """`word` goes into every name."""
    run = runs.create(root, "profile")
    write(run.directory, {"sources/src/copy.cu": code, "stdout.log": f"log of {word}\n"})
    run.status, run.host, run.command, run.gpu = "ok", word, f"API_KEY='hunter 2' ./{word} --size=3", Gpu(gpu)
    run.kernels = [_kernel(word, launch_ns, steps), Kernel("scale(float*)", 3 * steps, 90_000 * steps, 30_000)]
    run.timeline = _timeline(word, launch_ns, steps)
    run.steady = Steady(EPOCH_NS + 2 * STEP_NS, EPOCH_NS + steps * STEP_NS, 700, 300, 0, 8)
    run.gpu_busy_ns, run.gpu_span_ns, run.counted_pct = launch_ns * steps, STEP_NS * steps, 87.0
    run.copies, run.warnings = [Copies("host_to_device", steps, 50_000 * steps, 4096 * steps)], [f"About {word}."]
    run.ranges = [Range(f"step {word}", steps, STEP_NS * steps, launch_ns * steps, 4 * steps)]
    run.operators = [Operator(f"aten::{word}", f"[{word}]", steps, 9000, launch_ns, {run.kernels[0].name: launch_ns})]
    run.autotuned = [
        {"kernel": word, "winner": f"BLOCK={word}", "winner_ns": 5, "runner_up": None, "runner_up_ns": None, "tried": 9}
    ]
    run.droplet = Rented(word, 1, "gpu-h100x1-80gb", "nyc2", 3.39, run.started_at, run.started_at, 0.12)
    return run


def _kernel(word, launch_ns, steps):
    shape, total_ns = ((4096, 1, 1), (256, 1, 1), 32, 0), launch_ns * steps
    kernel = Kernel(f"{word}(float*)", steps, total_ns, launch_ns, launch_ns, launch_ns, *shape, memory_pct=40.0)
    kernel.steady_launches, kernel.steady_total_ns = steps, total_ns
    kernel.configurations = [Configuration(*shape, steps, total_ns, steps, total_ns, launch_ns, launch_ns, launch_ns)]
    kernel.counters = {"load_efficiency_pct": 7.5e6 / launch_ns, "dram_bytes": 8e8}
    kernel.roofline = Roofline(4e8, 8e8, launch_ns, "fp32", 67e12, 3.35e12, 238_806, "memory", 39.8)
    kernel.lines = [Line("/work/src/copy.cu", 20, "out[i] = in[i * stride];", 93.0, 1000, f"memory of {word}")]
    where = Source("/work/src/copy.cu", 20)
    kernel.findings = [Finding("uncoalesced_loads", f"Evidence of {word}.", f"Fix {word}.", total_ns // 2, where)]
    return kernel


def _timeline(word, launch_ns, steps):
    timeline = Timeline()
    slow = timeline.label(Label(f"{word}(float*)", Shape((4096, 1, 1), (256, 1, 1), 32, 0)))
    small, launch, step = (
        timeline.label(Label(name)) for name in ("scale(float*)", "cudaLaunchKernel", f"step {word}")
    )
    copy = timeline.label(Label("host_to_device", size_bytes=4096))
    kernels, copies = (timeline.track(kind, "GPU 0, stream 7") for kind in ("kernel", "copy"))
    calls, ranges = (timeline.track(kind, "Thread 1", thread=1) for kind in ("call", "range"))
    for index in reversed(range(steps)):
        now = EPOCH_NS + index * STEP_NS
        ranges.add(now, now + STEP_NS, step)
        calls.add(now + 1000, now + 9000, launch, index)
        copies.add(now + 10_000, now + 60_000, copy)
        kernels.add(now + 100_000, now + 100_000 + launch_ns, slow, index)
        for offset in (800_000, 850_000, 900_000):
            kernels.add(now + offset, now + offset + 30_000, small)
    return timeline


def saved(run):
    """Returns the address of its page."""
    run_files.save(run)
    return (run.directory / runs.REPORT).as_uri()
