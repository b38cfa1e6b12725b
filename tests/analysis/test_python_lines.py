"""Made-up programs, whose time on each line is known."""

import pytest

from chisel.analysis.compare.runs import compare
from chisel.analysis.explain import explain
from chisel.model.run import Run
from chisel.profilers import read as readers
from support.lines import Program
from support.traces import ADD

GENERATE = "transformers/generation/utils.py", "GenerationMixin._sample"
LAYER = "transformers/models/llama/modeling_llama.py", "LlamaAttention.forward"


def by_line(profile):
    return {line.line: line for line in profile.python_lines}


def test_backward_work_of_every_step_goes_to_the_forward_line_from_one_hooked_pass(tmp_path):
    program = Program()
    program.train()
    profile = program.diagnosed(tmp_path)
    found = by_line(profile)
    assert (profile.loop.found_by, profile.python_lines_pct) == ("optimizer", 100)
    assert [(found[n].gpu_ns, found[n].backward_gpu_ns, found[n].launches) for n in (11, 12)] == [
        (200_000, 400_000, 4),
        (600_000, 1_200_000, 4),
    ]
    assert (found[12].file, found[12].module, found[24].syncs) == ("train.py", "Net.forward", 1)
    assert sum(line.gpu_ns + line.backward_gpu_ns for line in profile.python_lines) == profile.loop.kernel_ns
    assert [(one.path, one.gpu_ns, one.backward_gpu_ns) for one in profile.modules] == [(["Net"], 820_000, 1_600_000)]


def test_without_a_hooked_pass_backward_work_stays_on_the_line_that_starts_it(tmp_path):
    program = Program()
    program.train(hooked=())
    found = by_line(program.diagnosed(tmp_path))
    assert (found[22].backward_gpu_ns, found[12].backward_gpu_ns) == (1_600_000, 0)


def test_steps_after_the_log_ends_do_not_thin_the_means(tmp_path):
    program = Program()
    program.train(steps=8)
    program.is_followed = False
    program.train(steps=30)
    profile = program.diagnosed(tmp_path, ended="full")
    assert (by_line(profile)[12].gpu_ns, profile.loop.steps > 30) == (600_000, True)
    assert "log was full" in profile.warnings[0]


def test_host_work_is_blamed_on_its_line(tmp_path):
    program = Program()
    program.train(preparing_us=9000)
    profile = program.diagnosed(tmp_path)
    assert (profile.findings[0].cause, profile.findings[0].source.line) == ("host_bound", 20)
    assert by_line(profile)[20].idle_ns == pytest.approx(9_000_000, rel=0.01)


@pytest.mark.parametrize(("launches", "idle_ns"), [(False, 9_000_000), (True, 0)])
def test_a_pause_counts_for_its_line_only_if_nothing_was_launched_in_it(tmp_path, launches, idle_ns):
    program = Program()
    for _ in range(8):
        program.on(20)
        program.pause()
        program.trace.host += 9000
        if launches:
            program.trace.launch("unseen", 10)
        program.on(20)
        program.step()
    profile = program.diagnosed(tmp_path)
    assert by_line(profile)[20].idle_ns == pytest.approx(idle_ns, abs=100_000)
    assert not any(kernel.launched_from for kernel in profile.kernels if kernel.name == "unseen")


def test_inside_a_library_the_users_call_comes_with_the_module_and_its_frame(tmp_path):
    program = Program()
    for _ in range(20):
        for _ in range(3):
            program.on(5, (*GENERATE, 2800), (*LAYER, 250), ("torch/nn/modules/linear.py", "Linear.forward", 134))
            for name in ("nvjet_gemm", "flash_fwd", "layer_norm", "rotary"):
                program.trace.launch(name, 2)
        program.on(5, (*GENERATE, 2850))
        program.trace.launch("argmax", 2)
        program.trace.wait()
    program.on(6)
    profile = program.diagnosed(tmp_path)
    found = {line.library: line for line in profile.python_lines}
    assert (profile.loop.found_by, profile.loop.launches) == ("module", 13)
    assert {(line.file, line.line) for line in found.values()} == {("train.py", 5)}
    layer, loop = found[f"{LAYER[0]}:250"], found[f"{GENERATE[0]}:2850"]
    assert (layer.module, layer.launches, loop.module, loop.syncs) == (LAYER[1], 12, None, 1)


def test_a_diff_matches_lines_that_moved_by_their_text(tmp_path):
    def run(name, text, **more):
        program = Program()
        program.train(**more)
        made = Run(run_id=name, directory=tmp_path, kind="analyze", started_at="", status="ok")
        made.adopt(program.diagnosed(tmp_path / name, sources={"train.py": text}))
        return made

    text = [f"code {number}" for number in range(1, 30)]
    swapped = [*text[:10], text[11], text[10], *text[12:]]
    changes = compare(run("before", text), run("after", swapped)).python_lines
    assert {(one.name, one.before_ns > one.after_ns) for one in changes} == {
        ("train.py:11  code 12", True),
        ("train.py:12  code 11", False),
    }


def test_a_recompilation_says_what_changed_and_graph_breaks_say_where(tmp_path):
    program = Program()
    for _ in range(12):
        program.on(21, ("torch/_dynamo/convert_frame.py", "_compile", 0))
        program.trace.host += 5000
        program.on(20)
        program.trace.host += 3000
        program.step()
    breaks = [[program.FILE, line, "generic_jump"] for line in (11, 12, 13)]
    profile = program.diagnosed(tmp_path, graph_breaks=breaks, recompiles=[[program.FILE, 10, "step == 3"]])
    found = {one.cause: one for one in profile.findings}
    assert (found["recompilation"].source.line, found["graph_break"].source.line) == (21, 11)
    assert "from train.py:10 on, this check fails: step == 3" in found["recompilation"].evidence
    assert "3 places, beginning with train.py:11 (a condition on a tensor)" in found["graph_break"].evidence


def test_precision_is_blamed_on_the_models_call_and_attention_on_its_first_line(tmp_path):
    program, softmax = Program(), "void at::native::softmax_warp_forward<float>(int)"
    attention = [(34, "ampere_sgemm"), (34, ADD), (35, ADD), (35, ADD), (36, softmax), (37, "ampere_sgemm")]
    for _ in range(8):
        for line, name in attention * 3:
            program.on(87, (program.FILE, "GPT.forward", 62), (program.FILE, "Attention.forward", line))
            program.trace.launch(name, 1000)
        program.step()
    found = {one.cause: one.source for one in program.diagnosed(tmp_path).findings}
    assert (found["full_precision_matmul"].line, found["full_precision_matmul"].module) == (87, None)
    assert (found["unfused_attention"].line, found["unfused_attention"].module) == (34, "Attention.forward")


def test_optimizers_that_one_line_steps_in_a_row_end_one_step(tmp_path):
    program, stepping = Program(), ("torch/optim/optimizer.py", "wrapper", 0)
    for _ in range(12):
        program.on(21)
        program.trace.model(layers=1)
        for _ in range(2):
            program.on(23, stepping)
            program.trace.launch("muon_gemm", 100)
            program.trace.launch(ADD, 100)
            program.on(23)
            program.trace.launch(ADD, 10)
    program.on(24)
    assert program.diagnosed(tmp_path).loop.launches == 11


def test_a_thread_that_only_waits_is_not_blamed_for_anothers_work(tmp_path):
    program = Program()
    program.train(preparing_us=9000)
    for event in program.trace.events:
        event["tid"] = 77
    profile = program.diagnosed(tmp_path)
    assert (profile.python_lines, profile.findings[0].source) == ([], None) and "not followed" in profile.warnings[0]


def test_autograds_thread_is_not_the_main_one_for_launching_more(tmp_path):
    program = Program()
    program.train(preparing_us=9000)
    calls = [event for event in program.trace.events if event["cat"] == "cuda_runtime"]
    for event in calls[::11] + calls[1::11]:
        event["tid"] = 10
    profile = readers.read_all([program.save(tmp_path)])
    (main,) = profile.timeline.of("line")
    profile.timeline.track("line", "Thread 10", main.process, 10).add(
        main.starts_ns[5], main.ends_ns[5], main.labels[5]
    )
    explain(profile, {}, lambda file: None)
    assert by_line(profile)[20].idle_ns == pytest.approx(9_000_000, rel=0.01)
