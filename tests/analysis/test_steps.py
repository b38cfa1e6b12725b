"""The repeated step, the causes of a whole program, and the comparison of two steps."""

import random

import numpy as np
import pytest

import chisel
from chisel.model import columns
from chisel.model.kernel_names import short_name
from chisel_agent import pick_kernels, steady_state
from support import EXAMPLES, FIXTURES, NVIDIA
from support.commands import run_command
from support.traces import ADAM, ADD, Trace, causes, diagnosed, recording


@pytest.mark.parametrize(
    ("name", "script", "steps", "step_ms", "expected", "line"),
    [
        ("gpt2", "gpt2_train", 13, 196, ["full_precision_matmul", "unfused_attention"], 87),
        ("gpt2_amp", "gpt2_train", 13, 79, ["unfused_attention", "misaligned_matmul"], 36),
        ("gpt2_fixed", "gpt2_train", 13, 43, ["launch_bound"], None),
        ("moe", "moe_train", 15, 221, ["sync_in_loop"], 29),
        ("moe_fixed", "moe_train", 15, 13, ["gpu_busy"], None),
        ("resnet", "resnet_loader", 13, 489, ["data_loading", "full_precision_matmul", "layout_conversion"], 44),
        ("resnet_fixed", "resnet_loader", 73, 51, ["launch_bound"], None),
    ],
)
def test_recorded_training(tmp_path, name, script, steps, step_ms, expected, line):
    sources = {"train.py": (EXAMPLES / f"pytorch/{script}.py").read_text().splitlines()}
    profile = diagnosed(recording(name, tmp_path), sources=sources)
    loop, first = profile.loop, profile.findings[0]
    assert (loop.steps + loop.warm_up_steps, round(loop.step_ns / 1e6)) == (steps, step_ms)
    assert (causes(profile), first.source and first.source.line) == (expected, line)
    assert [phase.name for phase in loop.phases] == ["data", "forward", "backward", "optimizer"]
    assert sum(phase.time_ns for phase in loop.phases) == pytest.approx(loop.step_ns, rel=0.002)
    assert sum(kernel.step_ns for kernel in profile.kernels) == pytest.approx(loop.kernel_ns, abs=100)
    advice = " ".join(finding.advice for finding in profile.findings)
    assert ("DataLoader" in advice) == (name == "resnet")
    if name == "moe":
        assert loop.syncs == 128 and "torch.where" in advice and "graph" not in advice


@pytest.mark.parametrize(("name", "speedup"), [("gpt2", 4.52), ("moe", 17.3), ("resnet", 9.61)])
def test_a_faster_step_passes_and_a_slower_one_fails(tmp_path, name, speedup):
    slow, fixed = (chisel.analyze(recording(one, tmp_path), output_dir=tmp_path) for one in (name, f"{name}_fixed"))
    result = run_command("diff", slow.directory, fixed.directory, "--fail-if-slower=5", "--json", "-o", tmp_path)
    assert (result.returncode, result.json["step"]["verdict"], result.json["warnings"]) == (0, "faster", [])
    assert result.json["step"]["speedup"] == pytest.approx(speedup, rel=0.01)
    assert (result.json["before_ns"], result.json["after_ns"]) == (slow.loop.kernel_ns, fixed.loop.kernel_ns)
    result = run_command("diff", fixed.directory, slow.directory, "--fail-if-slower=5", "-o", tmp_path)
    assert result.returncode == 5 and result.stdout.lstrip().startswith("Step: ")


def test_a_marked_loader(tmp_path):
    run = run_command("analyze", FIXTURES / "faults/dataloader_wait.json", "--json", "-o", tmp_path).json
    assert (run["loop"]["step_ns"], run["loop"]["phases"][0]) == (10_200_000, {"name": "data", "time_ns": 4_000_000})
    (first,) = run["leading"]
    assert (first["cause"], first["kernel"], "num_workers" in first["advice"]) == ("data_loading", None, True)


def generating(trace):
    for request in range(3):
        for _ in range(3):
            trace.model(length=3000)
        for _ in range(20):
            trace.model(length=100 if request else 120)
            trace.wait()


def accumulating(trace):
    for _ in range(6):
        for _ in range(4):
            trace.model()
        trace.launch(ADAM, 2000)


def logging_rarely(trace):
    for step in range(50):
        trace.model()
        if step % 10 == 0:
            trace.launch("reduce_loss", 2)
            trace.wait()


def saving_once(trace):
    for step in range(20):
        trace.model()
        trace.wait()
        trace.host += 900_000 * (step == 12)


def loading_in_bursts(trace):
    for step in range(60):
        trace.host += 80_000 * (step > 10 and step % 8 == 0)
        trace.model()
        trace.wait()


@pytest.mark.parametrize(
    ("play", "step_ms", "launches"),
    [
        (generating, 1.7, 17),
        (accumulating, 70, 69),
        (logging_rarely, 17, 17),
        (saving_once, 17, 17),
        (loading_in_bursts, 27, 17),
    ],
)
def test_the_step_among_shorter_and_longer_periods(tmp_path, play, step_ms, launches):
    play(trace := Trace())
    loop = diagnosed(trace.save(tmp_path / "trace.json")).loop
    assert (loop.step_ns / 1e6, round(loop.launches)) == (pytest.approx(step_ms, rel=0.01), launches)


def test_layers_and_sweeps_are_not_steps(tmp_path):
    one_pass, sweep = Trace(), Trace()
    one_pass.model(layers=24)
    for size in (10, 100, 1000, 10_000):
        for _ in range(20):
            sweep.launch("kernel", size)
    assert [diagnosed(trace.save(tmp_path / "trace.json")).loop for trace in (one_pass, sweep)] == [None, None]


def test_work_that_is_cut_into_fewer_launches_is_no_slower_step(tmp_path):
    for name, count, length in (("many", 2000, 5), ("few", 8, 1000)):
        trace = Trace()
        for _ in range(count):
            trace.launch("kernel", length, grid=[length, 1, 1], block=[128, 1, 1])
        trace.save(tmp_path / f"{name}.json")
    result = run_command("diff", tmp_path / "many.json", tmp_path / "few.json", "--fail-if-slower=5", "--json")
    assert (result.returncode, result.json["step"]["verdict"]) == (0, "inconclusive")


def test_what_the_host_does_in_a_gap(tmp_path):
    for work, cause in (("tokenize", "host_bound"), ("_compile.compile_inner (dynamo_timed)", "recompilation")):
        trace = Trace()
        for _ in range(8):
            trace.work(work, 100_000)
            trace.model()
        (finding,) = diagnosed(trace.save(tmp_path / "trace.json")).findings
        assert finding.cause == cause and ("the host is in tokenize" in finding.evidence) == (work == "tokenize")


def test_chains_of_elementwise_kernels_and_many_graphs(tmp_path):
    trace = Trace()
    for _ in range(8):
        for graph in range(5):
            trace.event("cpu_op", f"Torch-Compiled Region: {graph}/0", trace.host, 1)
            trace.host += 80
            for name in ("nvjet_gemm", ADD, ADD, ADD, "layer_norm"):
                trace.launch(name, 5)
        trace.launch(ADAM, 5)
    assert set(causes(diagnosed(trace.save(tmp_path / "t.json")))) == {
        "graph_break",
        "unfused_elementwise",
    }


def test_a_products_rate_and_a_library_kernels_name():
    profile = diagnosed(NVIDIA / "torch_train.pt.trace.json.gz")
    product = next(one for one in profile.operators if one.name == "aten::addmm")
    assert product.flops_per_s == pytest.approx(2 * 512 * 4096 * 1024 * 5 / product.gpu_ns * 1e9)
    assert product.share_of_peak_pct == pytest.approx(100 * product.flops_per_s / 66.9e12, abs=0.1)
    assert any(kernel.operator == "gelu float[512, 4096]" for kernel in profile.kernels)
    assert short_name(ADD) == "add<float> [vectorized_elementwise]"
    fill = "distribution_elementwise_grid_stride_kernel<float, (int)4, void cuda::normal_kernel<float>()>(long)"
    assert short_name(f"void at::native::<unnamed>::{fill}") == "normal<float> [distribution]"


@pytest.mark.parametrize(
    ("own_ns", "library_ns", "gap_ns", "reason"),
    [(1, 99, 0, "libraries"), (10, 90, 900, "idle"), (10, 90, 0, None), (90, 10, 9000, None)],
)
def test_counters_are_skipped_where_nothing_could_be_done(own_ns, library_ns, gap_ns, reason):
    configs, launches = [steady_state.Config("mine", 1), steady_state.Config(ADD, 1)], [0, 1] * 20
    starts_ns = [step * (100 + gap_ns) + offset for step in range(20) for offset in (0, own_ns)]
    durations_ns, phases = [own_ns, library_ns] * 20, bytes(40)
    assert pick_kernels.why_not_count(configs, launches, starts_ns, durations_ns, phases) == reason
    chosen = [pick_kernels.choose(configs, launches, durations_ns, phases, range(40), None, top) for top in (None, 2)]
    assert (chosen[0], sorted(chosen[1])) == ([0], [0, 1])


@pytest.mark.parametrize("seed", range(20))
def test_the_innermost_span_is_the_shortest_around_a_moment(seed):
    chance, spans = random.Random(seed), []

    def nest(start, end):
        while start < end - 2 and chance.random() < 0.8:
            first = chance.randrange(start, end - 1)
            start = chance.randrange(first + 1, end)
            spans.append((first, start))
            nest(first, start)

    nest(0, 300)
    chance.shuffle(spans)
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    for moment, found in enumerate(columns.innermost(starts, ends, np.append(np.arange(300), 2**63 - 1))):
        around = [span for span in spans if span[0] <= moment < span[1]]
        assert (spans[found] if found >= 0 else None) == min(around, key=lambda span: span[1] - span[0], default=None)
