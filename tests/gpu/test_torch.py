import gzip
import importlib.util
import json
import signal
from pathlib import Path

import pytest

from support import EXAMPLES
from support.laptop import finish

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")]

ENDLESS = """
import time, torch
x = torch.ones(1024, 1024, device="cuda", requires_grad=True)
x.cos()
for step in range(10**9):
    (x @ x).sum().backward()
    if step == 3:
        print("looping", flush=True)
    time.sleep(0.01)
"""
FAMILY = """
import multiprocessing, threading, torch
from torch.utils.data import DataLoader

def work(name):
    getattr(torch.ones(64, device="cuda"), name)()
    torch.cuda.synchronize()

def in_a_thread():
    thread = threading.Thread(target=work, args=("tan",))
    thread.start()
    thread.join()

for target in (lambda: work("sin"), in_a_thread):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
    assert child.exitcode == 0
with multiprocessing.get_context("fork").Pool(1) as pool:  # ends its worker with SIGTERM
    pool.map(work, ["cos"])
work("exp")
for batch in DataLoader(torch.ones(4, 8), batch_size=2, num_workers=1):
    batch.cuda().log()
with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True) as theirs:
    work("sqrt")
theirs.export_chrome_trace("theirs.json")
assert "aten::sqrt" in theirs.key_averages().table()
"""


def operators(run):
    return {operator["name"]: operator for operator in run["operators"]}


def launches(run):
    return sum(kernel["launches"] for kernel in run["kernels"])


def test_operators_join_nsyss_times(gpu):
    run = gpu.json("profile", "-f", EXAMPLES / "torch_train.py", "--torch", "--nsys", "-e", "KEY=canary-41")
    artifacts = Path(run["directory"], "artifacts")
    by_nsys, by_torch = (gpu.json("analyze", artifacts / name) for name in ("nsys.sqlite", "torch"))
    assert [kernel["total_ns"] for kernel in run["kernels"]] == [kernel["total_ns"] for kernel in by_nsys["kernels"]]
    assert launches(by_torch) == launches(by_nsys)
    assert {name for entry in run["operators"] for name in entry["kernels"]} == {k["name"] for k in run["kernels"]}
    shapes = {entry["shapes"]: entry["count"] for entry in run["operators"] if entry["name"] == "aten::addmm"}
    assert shapes["float[4096], float[512, 1024], float[1024, 4096]"] == 5
    (trace,) = (artifacts / "torch").iterdir()
    assert b"canary-41" not in gzip.decompress(trace.read_bytes())


def test_an_endless_loop_ends_after_its_duration(gpu):
    gpu.write({"endless.py": ENDLESS})
    run = gpu.json("profile", "-f", "endless.py", "--torch", "--duration", "2")
    assert (run["status"], run["warnings"]) == ("ok", [])
    assert {"aten::cos", "aten::mm"} <= set(operators(run))


def test_a_cancel_keeps_the_trace(gpu):
    gpu.write({"endless.py": ENDLESS})
    process = gpu.start("profile", "--json", "-f", "endless.py", "--torch")
    assert any("looping" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert operators(finish(process, 130).json)["aten::mm"]["count"] >= 9


def test_workers_threads_and_the_programs_own_profiler(gpu):
    gpu.write({"family.py": FAMILY})
    run = gpu.json("profile", "-f", "family.py", "--torch", "--pull", "theirs.json")
    counts = {name: operator["count"] for name, operator in operators(run).items()}
    assert [counts.get(f"aten::{name}") for name in ("sin", "tan", "cos", "exp", "log", "sqrt")] == [1, 1, 1, 1, 2, 1]
    its_own, windows = run["warnings"]
    assert "profiler itself" in its_own and "2 separate profiler windows" in windows
    theirs = json.loads(Path(run["directory"], "artifacts", "theirs.json").read_text())
    assert "aten::sqrt" in {event["name"] for event in theirs["traceEvents"]}


@pytest.mark.parametrize("profilers", [[], ["--torch"]])
@pytest.mark.alone
def test_torchrun_gives_one_profile_with_every_rank(gpu, profilers):
    torchrun = "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 ranks.py"
    gpu.write({"ranks.py": (Path(__file__).with_name("programs") / "ranks.py").read_text()})
    run = gpu.json("profile", "-f", "ranks.py", *profilers, torchrun)
    counts = [sum(k["launches"] for k in run["kernels"] if f"{name}_kernel" in k["name"]) for name in ("sin", "cos")]
    assert counts == [3, 4]
