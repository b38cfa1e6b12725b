"""The agent finds the values of -e in a job's output, and the client masks them without having been told them."""

import json
import sys

import pytest

from chisel.model.message import Message
from chisel.model.status import Failure
from chisel.pipeline import mask_secrets
from chisel.store import runs
from support import write

if sys.platform == "win32":
    pytest.skip("the journal is the target's side", allow_module_level=True)

from chisel_agent import masking as agent_masking
from chisel_agent.jobs import Job

OPENING = "The program exited with code 1."


@pytest.fixture
def job(tmp_path):
    made = Job(str(tmp_path / "root"), "job")
    made.claim()
    return made


def failed_run(tmp_path, quotation):
    run = runs.create(tmp_path / "results", "run")
    run.error = Failure(Message(OPENING, quote=quotation), "A hint.")
    return run


@pytest.mark.parametrize("record_bytes", [1, 5, 1000])
def test_values_are_found_however_the_output_is_cut_into_records(tmp_path, job, record_bytes):
    said, result = "bad hünter2 and second line 1".encode(), {"artifacts": []}
    for start in range(0, len(said), record_bytes):
        job.log("stderr", said[start : start + record_bytes])
        job.log("stdout", b"noise")
    agent_masking.report(job, {"TOK": "hünter2", "KEY": "first line\n second line\n", "DEBUG": "1"}, result)
    assert "nter2" not in json.dumps(result)
    run = failed_run(tmp_path, said.decode())
    (run.directory / "stderr.log").write_bytes(said)
    mask_secrets.mask(run, result, [])
    assert run.error.message == f"{OPENING} bad $TOK and $KEY 1"


def test_a_value_that_only_the_harness_quotes_is_masked(tmp_path, job):
    value, result = 'pa"ss\\wörd', {"artifacts": [{"name": "bench.json"}]}
    write(job.artifacts, {"bench.json": json.dumps({"said": f"bad {value}"})})
    agent_masking.report(job, {"TOK": value}, result)
    run = failed_run(tmp_path, f"bad {value}")
    mask_secrets.mask(run, result, [tmp_path / "root/jobs/job/artifacts/bench.json"])
    assert run.error.message == f"{OPENING} bad $TOK"


def test_a_value_in_the_name_of_a_file_is_masked(job):
    result = {"not_pulled": {"largest": [{"path": "hunter2.pt"}]}}
    agent_masking.report(job, {"TOK": "hunter2"}, result)
    assert result["not_pulled"]["largest"] == [{"path": "$TOK.pt"}]


def test_the_result_of_an_older_agent_loses_its_quotation(tmp_path):
    run = failed_run(tmp_path, "bad hunter2")
    mask_secrets.mask(run, {"artifacts": []}, [])
    assert run.error == Failure(OPENING, "A hint.")
