"""Problems that are too large for the device, or whose calls are costly."""

import re

PROBLEM = """
import time, torch
width = 4096
batch_size = {batch}
class Model(torch.nn.Module):
    def forward(self, x):
        time.sleep({seconds})
        return x.relu()
def get_inputs():
    return [torch.rand(batch_size, width)]
"""
CANDIDATE = "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return {}\n"


def verify(harness, body, batch=2, seconds=0):
    files = {"candidate.py": CANDIDATE.format(body), "reference.py": PROBLEM.format(batch=batch, seconds=seconds)}
    return harness.bench(files, shapes=[], timed=False)


def test_what_cannot_fit_is_refused_with_the_size_that_would(harness):
    run = verify(harness, "x.relu()", batch=1 << 30)
    assert (run.status, run.verdict) == ("target_failed", None) and "17,592.2 GB" in run.error.message
    batch = int(re.fullmatch(r"Pass --set batch_size=(\d+)\.", run.error.hint)[1])
    free_bytes = 1e9 * float(re.search(r"has (\S+) GB free", run.error.message)[1].replace(",", ""))
    assert free_bytes / 2.2 < 3 * 2 * 4 * 4096 * batch < 1.1 * free_bytes


def test_a_costly_problem_gets_fewer_calls_says_so_and_keeps_both_signs(harness):
    stages = {stage.name: stage for stage in verify(harness, "x.clamp(min=0)", seconds=1).bench.stages}
    assert (stages["extreme"].calls, stages["nan_inf"].calls) == (2, 1) and "left out" in stages["extreme"].note
    assert verify(harness, "x.clone()", seconds=1).verdict == "incorrect"


def test_a_maker_that_keeps_what_it_made_is_not_disturbed_by_the_sizing(harness):
    reference = PROBLEM.format(batch=2, seconds=0).replace("width)]", "width) + table()]")
    reference += "@__import__('functools').cache\ndef table():\n    return torch.arange(width)\n"
    files = {"candidate.py": CANDIDATE.format("x.relu()"), "reference.py": reference}
    assert harness.bench(files, shapes=[], timed=False).verdict == "correct"


def test_a_draw_that_is_not_used_is_freed_before_the_next(harness):
    reference = PROBLEM.format(batch=2, seconds=0).replace("[torch.rand(batch_size, width)]", "[only()]")
    reference += """
import weakref
alive = weakref.WeakValueDictionary()
def only():
    assert not alive
    alive[0] = made = torch.rand(batch_size, width)
    return made
"""
    files = {"candidate.py": CANDIDATE.format("x.relu()"), "reference.py": reference}
    stages = {stage.name: stage.calls for stage in harness.bench(files, shapes=[], timed=False).bench.stages}
    assert (stages["extreme"], stages["nan_inf"]) == (4, 2)


def test_a_reference_that_fails_in_float64_is_not_passed_over_in_silence(harness):
    def failing(error):
        fault = f"if x.dtype == torch.float64: raise {error}"
        reference = PROBLEM.format(batch=2, seconds=0).replace("time.sleep(0)", fault)
        files = {"candidate.py": CANDIDATE.format("x.relu()"), "reference.py": reference}
        return harness.bench(files, shapes=[], timed=False)

    run = failing("torch.cuda.OutOfMemoryError()")
    assert run.warnings == ["In float64 the reference ran out of memory, so lower precision may pass."]
    assert "in float64" in failing("RuntimeError('CUDA error: an illegal memory access')").error.message
