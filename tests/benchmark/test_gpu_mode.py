"""A problem in GPU MODE's form, whose output is passed in with its inputs. It is made up, and runs on the CPU."""

import statistics
import sys
from pathlib import Path

import pytest

from chisel.benchmark import entry_points
from chisel.errors import UsageError
from chisel.model.request import BenchRequest
from support import write

TASK = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "utils.py", "source": "utils.py"}
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "eval.py", "source": "../eval.py"}
tests:
  - {"size": 7, "seed": 1}
benchmarks:
  - {"size": 512, "seed": 2}
  - {"size": 2048, "seed": 3}
"""
REFERENCE = """
import torch
from utils import is_close

def generate_input(size, seed):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed)), {"factor": 3.0}, torch.empty(size)

def ref_kernel(data):
    return data[0] * data[1]["factor"]

def check_implementation(data, output):
    return is_close(output, ref_kernel(data)), "mismatch found"
"""
UTILS = "import torch\ndef is_close(one, other):\n    return torch.allclose(one, other, atol=0.01)\n"
PROBLEM = {"task.yml": TASK, "reference.py": REFERENCE, "utils.py": UTILS}


def submit(harness, body, **options):
    kernel = f"import torch\nmemory = {{}}\ndef custom_kernel(data):\n    x, options, out = data\n    {body}\n"
    return harness.bench({**PROBLEM, "candidate.py": kernel}, reference=None, shapes=[], **options)


@pytest.mark.parametrize("body", ["return torch.mul(x, 3, out=out)", "return x * 3 + 0.005"])
def test_what_the_tasks_check_accepts_is_timed(harness, body):
    bench = submit(harness, body).bench
    assert (bench.mismatch, [case.name for case in bench.cases]) == (None, ["size=512", "size=2048"])
    times_ns = [case.candidate.median_ns for case in bench.cases]
    assert bench.geomean_ns == round(statistics.geometric_mean(times_ns))
    assert {stage.name for stage in bench.stages if stage.state == "passed"} == {"standard", "timed"}


@pytest.mark.parametrize(
    ("body", "where"),
    [
        ("return out", "float32[7]"),
        ("return x * (3 if len(x) % 2 == 0 else 2)", "float32[7]"),
        ("return memory.setdefault(len(x), x * 3)", "float32[512]"),
        ("return x * 3, x", "float32[7]"),
        ("x.zero_(); return x", "float32[7]"),
    ],
)
def test_a_wrong_or_remembered_output_fails_that_check(harness, body, where):
    run = submit(harness, body)
    assert (run.verdict, run.speedup) == ("incorrect", None) and run.bench.mismatch.input.startswith(where)


def test_the_problem_is_found_above_a_solution_or_by_its_folder(tmp_path):
    files = {f"set/double/{name}": text for name, text in PROBLEM.items() if name != "utils.py"}
    files["set/double/task.yml"] = TASK.replace('"source": "utils.py"', '"source": "../utils.py"')
    kernel = "def custom_kernel(data): pass"
    write(tmp_path, {**files, "set/utils.py": UTILS, "set/double/solutions/correct/a.py": kernel, "mine.py": kernel})
    for arguments in (
        ["set/double/solutions/correct/a.py"],
        ["mine.py", "set/double"],
        ["mine.py", "set/double/task.yml"],
    ):
        task = entry_points.find(BenchRequest(*arguments), tmp_path).task
        assert task.files["utils.py"].resolve() == Path(tmp_path, "set/utils.py").resolve()
    with pytest.raises(UsageError, match=r"there is no task\.yml"):
        entry_points.find(BenchRequest("mine.py"), tmp_path)
    for text in ("files: 3", "a: 2020-13-45", "files: []\nbenchmarks: [&a {b: *a}]"):
        write(tmp_path, {"set/double/task.yml": text})
        with pytest.raises(UsageError, match="cannot be read"):
            entry_points.find(BenchRequest("mine.py", "set/double"), tmp_path)


def test_a_search_keeps_the_whole_problem(local, needs_torch):
    kernel = "import torch\nN = 1\ndef custom_kernel(data):\n    return data[0] * 3\n"
    local.write({**{f"double/{name}": text for name, text in PROBLEM.items()}, "double/solutions/mine.py": kernel})
    options = ("--device", "cpu", "--trials", "2", "--python", sys.executable)
    run = local.json("optimize", "double/solutions/mine.py", "--tune", "N=1,2", "-n", "1", *options)
    assert [variant["verdict"] in ("incorrect", "invalid", None) for variant in run["variants"]] == [False, False]


def test_a_seed_that_is_added_to_the_values_does_not_round_them_away(harness):
    """As in the published sort, whose check would otherwise accept the unsorted input."""
    reference = """
import torch
def generate_input(size, seed):
    return torch.randn(size) * 8 + seed
def ref_kernel(data):
    return data.sort()[0]
def check_implementation(data, output):
    return torch.allclose(output, ref_kernel(data))
"""
    files = {**PROBLEM, "reference.py": reference, "candidate.py": "def custom_kernel(data):\n    return data + 0\n"}
    assert harness.bench(files, reference=None, shapes=[], timed=False).verdict == "incorrect"
