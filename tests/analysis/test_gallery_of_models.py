"""Recordings of examples/pytorch from an H100, with their logs of lines and of untraced steps."""

import tarfile

import pytest

from chisel.model import ranking
from support import FIXTURES
from support.models import MODELS, PROGRAMS
from support.traces import ADD, Trace, causes, diagnosed


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    folder, profiles = tmp_path_factory.mktemp("gallery"), {}
    with tarfile.open(FIXTURES / "pytorch/gallery.tar.xz") as archive:
        archive.extractall(folder, filter="data")

    def profile(name):
        source = PROGRAMS / f"{name.removesuffix('_fixed')}.py"
        if name not in profiles:
            profiles[name] = diagnosed(folder / name, sources={source.name: source.read_text().split("\n")})
        return profiles[name]

    return profile


@pytest.mark.parametrize(
    "name", ["compile_breaks", "compile_shapes", "healthy_graph", "hf_trainer", "lightning_cache", "odd_vocabulary"]
)
def test_the_first_finding_names_the_cause_and_the_line(gallery, name):
    (_, first), *others = ranking.leading(gallery(name))
    assert (first.cause, first.source and first.source.line) == MODELS[name]
    assert {finding.cause for _, finding in others} <= {"unfused_elementwise"}


# Each program printed this time in the start that chisel timed. generate's includes a prompt for every 48 tokens.
@pytest.mark.parametrize(
    ("name", "own_ms", "within"),
    [
        ("compile_breaks", 0.467, 0.02),
        ("compile_breaks_fixed", 0.227, 0.02),
        ("compile_shapes", 34.145, 0.05),
        ("lightning_cache", 30.769, 0.02),
        ("hf_generate_fixed", 1.703, 0.12),
    ],
)
def test_the_untraced_step_is_the_programs_own(gallery, name, own_ms, within):
    profile = gallery(name)
    loop = profile.loop
    assert loop.untraced_step_ns == pytest.approx(own_ms * 1e6, rel=within) and loop.untraced_step_ns < loop.step_ns
    idle_ns = sum(line.idle_ns for line in profile.python_lines)
    assert loop.kernel_ns + idle_ns == pytest.approx(loop.untraced_step_ns, rel=0.1)
    assert profile.findings[0].saving_ns < loop.untraced_step_ns * loop.steps


def test_a_graphs_kernels_go_to_the_lines_that_captured_them(gallery):
    launches = {line.line: line.launches for line in gallery("healthy_graph").python_lines if line.launches}
    assert launches == {20: 6, 21: 12, 22: 12, 23: 12, 38: 1}


def test_one_steps_operators_name_the_kernels_and_that_step_is_left_out(gallery):
    profile = gallery("odd_vocabulary")
    assert profile.kernels[0].operator == "mm [8192, 1024], [1024, 62423]"
    assert "[1024, 62423]" in profile.findings[0].advice
    assert (profile.are_operators_sampled, profile.operators[0].count, profile.loop.warm_up_steps) == (True, 1, 2)
    assert 5 < profile.operators[0].share_of_peak_pct < 15
    assert not any("aten::" in one.name or "chisel" in one.name for one in profile.ranges)


def test_a_closure_within_the_optimizer_is_the_forward_pass(gallery):
    loop = gallery("lightning_cache").loop
    shares = {phase.name: phase.time_ns / loop.step_ns for phase in loop.phases}
    assert shares["forward"] > 0.3 and shares["optimizer"] < 0.15


def test_advice_is_in_the_librarys_terms_and_never_what_is_done_already(gallery):
    assert "bf16=True to TrainingArguments" in gallery("hf_trainer").findings[0].advice
    assert not any("cache_implementation" in one.advice for one in gallery("hf_generate_fixed").findings)


def test_reading_numbers_one_by_one_is_a_wait_and_no_transfer(tmp_path):
    trace = Trace()
    for _ in range(8):
        trace.model(length=100)
        trace.launch(ADD, 5)
        for _ in range(200):
            trace.launch("Memcpy DtoH (Device -> Pinned)", 2, category="gpu_memcpy", bytes=8)
            trace.wait()
            trace.host += 20
    assert causes(diagnosed(trace.save(tmp_path / "trace.json")))[0] == "sync_in_loop"
