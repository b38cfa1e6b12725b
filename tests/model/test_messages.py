"""A message keeps its code and its quotation through run.json, and those of format 1 get their quotation back."""

import json

import pytest

from chisel import Failure, Variant
from chisel.model import redact
from chisel.model.message import Message, code_of
from chisel.store import runs


def stored_and_loaded(run, drop=None):
    data = run.to_json()
    data.pop(drop, None)
    (run.directory / "run.json").write_text(json.dumps(data))
    return runs.load(run.directory)


def test_any_wording_keeps_its_code_and_its_quotation(tmp_path):
    message = Message("Words that no pattern knows.", "odd", quote="hunter2", joiner=": ", advice="Try again.")
    run = runs.create(tmp_path, "run")
    run.warnings, run.error = [message, "A plain string."], Failure(message, "A hint.")
    loaded = stored_and_loaded(run)
    assert loaded.warnings == ["Words that no pattern knows: hunter2 Try again.", "A plain string."]
    assert list(map(code_of, loaded.warnings)) == ["odd", None]
    assert redact.left_out(loaded.error.message) == "Words that no pattern knows. Try again."


def test_a_variants_problem_keeps_its_quotation(tmp_path):
    run = runs.create(tmp_path, "optimize")
    run.variants = [Variant("v1", None, 1, "An idea.", None, problem=Message("It crashed.", quote="hunter2"))]
    assert redact.left_out(stored_and_loaded(run).variants[0].problem) == "It crashed."


@pytest.mark.parametrize(
    ("text", "without_quotation"),
    [
        ("The program exited with code 1. hunter2", "The program exited with code 1."),
        (
            "init in chisel.yaml was killed by SIGKILL (exit code 137). hunter2",
            "init in chisel.yaml was killed by SIGKILL (exit code 137).",
        ),
        ("The build failed: hunter2", "The build failed."),
        ("Stage standard, on x: it raised. It said: hunter2", "Stage standard, on x: it raised."),
        ("The reference, or its inputs, raised an error: hunter2", "The reference, or its inputs, raised an error."),
        ("Counters are missing: hunter2.", "Counters are missing."),
        ("Counters are missing: they are in use.", "Counters are missing: they are in use."),
    ],
)
def test_a_run_of_format_1_keeps_its_text_and_hides_its_quotation(tmp_path, text, without_quotation):
    run = runs.create(tmp_path, "run")
    run.warnings = [text]
    for _ in range(2):  # the second time it has been saved in today's form
        run = stored_and_loaded(run, drop="messages" if type(run.warnings[0]) is str else None)
        assert (run.warnings, redact.left_out(run.warnings[0])) == ([text], without_quotation)
