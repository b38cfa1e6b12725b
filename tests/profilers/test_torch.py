"""--torch, with a stand-in for PyTorch. tests/gpu has the real one."""

import signal

import pytest

from support.laptop import AMD_TOOLS, STANDINS, finish

ENDLESS = """
import time, torch
torch.launch("first")
while True:
    torch.launch("step")
    print("looping")
    time.sleep(0.02)
"""
FAMILY = """
import multiprocessing, subprocess, sys, torch
forks = multiprocessing.get_context("fork")
child = forks.Process(target=torch.launch, args=["forked"])
child.start()
child.join()
with forks.Pool(1) as pool:
    pool.map(torch.launch, ["terminated"])
subprocess.run([sys.executable, "-c", "import torch; torch.launch('started')"], check=True)
subprocess.run([sys.executable, "-c", "import os, torch; torch.launch('killed'); os.kill(os.getpid(), 9)"])
torch.launch("parent")
print(sys.customised)
"""
OWN_PROFILER = """
import json, torch
torch.launch("before")
with torch.autograd.profiler.profile() as theirs:
    torch.launch("inside")
theirs.kineto_results.save("theirs.json")
assert list(json.load(open("theirs.json"))) == ["traceEvents"]
"""


@pytest.fixture
def arguments(local):
    local.install("nvidia-smi")

    def of(program):
        site = {"site/torch.py": (STANDINS / "torch_module.py").read_text()}
        local.write({"main.py": program, **site, "site/sitecustomize.py": "import sys; sys.customised = 'by the user'"})
        return ["--torch", "-f", "main.py", "-f", "site", "-e", "PYTHONPATH=site", "python3 main.py"]

    return of


def names(run, key="kernels"):
    return {entry["name"] for entry in run[key]}


def test_children_are_followed_and_the_users_sitecustomize_runs(local, arguments):
    result = local.chisel("profile", "--json", *arguments(FAMILY))
    assert names(result.json) == names(result.json, "operators") == {"forked", "terminated", "started", "parent"}
    assert ["killed or crashed" in warning for warning in result.json["warnings"]] == [True]
    assert "by the user" in result.stderr


def test_a_program_keeps_its_own_profiler_also_on_amd(local, arguments):
    given = arguments(OWN_PROFILER)
    (local.bin / "nvidia-smi").unlink()
    local.install(*AMD_TOOLS)
    run = local.json("profile", *given)
    assert (names(run), run["gpu"]["vendor"], list(run["tools"])) == ({"before", "inside"}, "amd", ["torch"])
    assert "profiler itself" in run["warnings"][0]


def test_a_duration_ends_an_endless_loop(local, arguments):
    run = local.json("profile", "--duration=0.3", *arguments(ENDLESS))
    assert (run["status"], run["exit_code"], "first" in names(run)) == ("ok", None, True)


def test_a_delay_that_outlasts_the_program_records_nothing(local, arguments):
    run = local.json("profile", "--delay=1000", *arguments("import torch; torch.launch('early')"), expect=3)
    assert "--delay" in run["error"]["hint"]


def test_a_cancel_keeps_the_trace(local, arguments):
    process = local.start("profile", "--json", *arguments(ENDLESS))
    assert any("looping" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert names(finish(process, 130).json) == {"first", "step"}


def test_a_failing_program_keeps_its_trace_and_its_code(local, arguments):
    run = local.json("profile", *arguments("import torch; torch.launch('once'); exit(7)"), expect=1)
    assert (run["exit_code"], names(run)) == (7, {"once"})


def test_lines_are_logged_under_each_tracer_unless_that_is_declined(local, arguments):
    program = "import os, time, torch\ntorch.launch('first')\nprint(os.environ['PYTHONPATH'])\n"

    def logs(*more):
        result = local.chisel("profile", "--json", *arguments(program)[1:], *more)
        assert ":site\n" in result.stderr
        return [name.rpartition("/")[2].split(".")[0] for name in result.json["artifacts"] if name.endswith(".pylines")]

    local.install("nsys")
    assert (sorted(logs("--nsys", "--torch")), logs("--nsys", "--torch", "--no-lines")) == (["nsys", "torch"], [])
