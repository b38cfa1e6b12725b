"""The message and the hint of a rejected candidate, from today's harness and from that of the first release."""

import json

import pytest

from chisel.benchmark import verdict
from chisel.store import runs

REFERENCE = "def reference(inputs):\n    return inputs[0] * 2"
MISSING_MODULE = "The candidate raised ModuleNotFoundError while it was imported. It said: No module named 'absent'"
STANDARD = "Stage standard, on float32[96,256]: the "


def apply(tmp_path, found):
    run = runs.create(tmp_path, "bench")
    run.request = {"contest": {"candidate": "candidate.py"}}
    verdict.apply(run, found)
    return run


@pytest.mark.parametrize(
    ("candidate", "reference", "message", "hint"),
    [
        ("import absent\nrun = None", REFERENCE, MISSING_MODULE, "Add --with PACKAGE"),
        ("import time\nrun = lambda i: time.sleep(999)", REFERENCE, STANDARD + "candidate gave no", "raise --timeout"),
        ("run = lambda i: i[0].new_ones(3)", "reference = lambda i: i[0].new_ones(3)", STANDARD, "depends on"),
    ],
)
def test_a_rejection_gets_its_hint_with_or_without_a_code(harness, tmp_path, candidate, reference, message, hint):
    run = harness.bench({"candidate.py": candidate, "reference.py": reference}, timeout_s=5)
    assert run.verdict == "invalid" and run.error.message.startswith(message) and hint in run.error.hint
    found = json.loads((run.directory / "bench.json").read_text())

    reworded = {**found, "said": "", "mismatch": {**found["mismatch"], "input": "other", "problem": "Other words"}}
    assert apply(tmp_path, reworded).error.hint == run.error.hint

    del found["mismatch"]["code"], found["mismatch"]["during"]  # as the first release wrote it
    old = apply(tmp_path, found)
    assert (old.status, old.verdict, old.error) == ("rejected", "invalid", run.error)


def test_the_words_of_a_candidates_exception_do_not_choose_the_hint(harness):
    candidate = "def run(inputs):\n    raise type('gave no answer', (Exception,), {})('so')"
    run = harness.bench({"candidate.py": candidate, "reference.py": REFERENCE})
    assert run.error.hint.startswith("stderr.log has the traceback.")
