"""The lines of the examples, under the real nsys and PyTorch's profiler."""

import importlib.util
import shutil

import pytest

from support import EXAMPLES

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.alone,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch"),
]


def profile(gpu, name, *flags):
    shutil.copy(EXAMPLES / "pytorch" / name, gpu.project)
    run = gpu.json("profile", "-f", name, *flags)
    assert run["python_lines_pct"] > 95, run["warnings"]
    return run, {one["cause"]: one["source"]["line"] for one in run["findings"] if one["source"]}


@pytest.mark.parametrize("flags", [[], ["--torch"]])
def test_gpt2s_causes_and_its_backward_pass_have_their_lines(gpu, flags):
    run, lines = profile(gpu, "gpt2_train.py", *flags)
    assert (lines["full_precision_matmul"], lines["unfused_attention"]) == (87, 34)
    assert any(one["name"] == "aten::mm" and 30 < one["share_of_peak_pct"] < 100 for one in run["operators"])
    backward_ns = {one["line"]: one["backward_gpu_ns"] for one in run["python_lines"]}
    assert backward_ns.get(89, 0) < 0.05 * sum(backward_ns.values())


def test_the_moes_hidden_waits_are_counted_on_their_line(gpu):
    run, lines = profile(gpu, "moe_train.py")
    assert lines["sync_in_loop"] == 29
    assert [one["syncs"] for one in run["python_lines"] if one["line"] == 29] == [128]


def test_a_module_becomes_a_candidate_that_is_the_same_as_its_reference(gpu):
    profile(gpu, "vit_attention.py")
    made = gpu.json("new", "--from", "latest", "--module", "Block")
    assert made["share_pct"] > 20 and gpu.json(*made["next"].split()[1:])["verdict"] in ("same", "inconclusive")
