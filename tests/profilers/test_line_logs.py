"""Logs of Python lines beside traces: their clocks, their damage, and the real PyTorch on the CPU."""

import random
import shutil
import sqlite3

import pytest

from support import EXAMPLES, FIXTURES, lines
from support.lines import Program
from support.traces import diagnosed

GPT2 = (EXAMPLES / "pytorch/gpt2_train.py").read_text()
COMPILED = """
import time, torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
    def forward(self, x):
        x = self.first(x).sin()
        BREAK
        return self.second(x)
torch.manual_seed(0)
net = torch.compile(Net(), backend="aot_eager", fullgraph=WHOLE)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(10):
    loss = net(torch.ones(4, 8)).sum()
    loss.backward()
    optimizer.step()
    time.sleep(0.1)  # outlasts a pause
counters = torch._dynamo.utils.counters
print(loss.item(), counters["stats"]["unique_graphs"], len(counters["graph_break"]))
"""
LOADER = """
import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 40
    def __getitem__(self, index):
        time.sleep(0.05)
        return torch.ones(8)
net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.LayerNorm(8))
optimizer = torch.optim.AdamW(net.parameters())
loader = torch.utils.data.DataLoader(Slow(), batch_size=4, num_workers=WORKERS)
for batch in loader:
    net(batch).sum().backward()
    optimizer.step()
"""


def by_line(profile):
    return {line.line: line for line in profile.python_lines}


def finding(profile, cause):
    return next(one for one in profile.findings if one.cause == cause)


def test_nsys_marks_put_each_call_on_its_line(tmp_path):
    """The real nsys recorded a program whose line N made an NVTX range called N. Each stands for a launch here."""
    folder = shutil.copytree(FIXTURES / "lines", tmp_path / "artifacts")
    database = sqlite3.connect(folder / "nsys.sqlite")
    database.executescript("""
        CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS
            SELECT start, end, globalTid, rowid AS correlationId, 9000 AS nameId FROM NVTX_EVENTS WHERE end;
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS
            SELECT end AS start, end + 500 AS end, globalTid >> 24 << 24 AS globalPid, rowid AS correlationId,
            9000 + text AS demangledName FROM NVTX_EVENTS WHERE NVTX_EVENTS.end;
        INSERT INTO StringIds SELECT DISTINCT 9000 + text, 'line_' || text FROM NVTX_EVENTS WHERE end;
        INSERT INTO StringIds VALUES (9000, 'cudaLaunchKernel');
    """)
    database.close()
    profile = diagnosed(folder)
    assert (len(profile.kernels), profile.python_lines_pct, profile.warnings) == (3, 100, [])
    for kernel in profile.kernels:
        assert [f"line_{source.line}" for source in kernel.launched_from] == [kernel.name]


@pytest.mark.parametrize("skew_us", [-700, -12, 8, 35, 2500])
def test_a_clock_that_is_off_gives_no_lines_rather_than_wrong_ones(tmp_path, skew_us):
    program = Program()
    program.train()
    profile = program.diagnosed(tmp_path, skew_us=skew_us)
    assert not profile.python_lines and "clock does not agree" in profile.warnings[0]


def test_a_log_that_is_cut_off_or_damaged_never_spoils_the_trace(tmp_path):
    program, chance = Program(), random.Random(0)
    program.train()
    whole = program.diagnosed(tmp_path)
    (path,) = tmp_path.glob("*.pylines")
    content, warned = path.read_bytes(), 0
    for _ in range(60):
        damaged = bytearray(content[: chance.randrange(25, len(content))] if chance.random() < 0.4 else content)
        for _ in range(chance.randrange(4)):
            damaged[chance.randrange(25, min(len(damaged) + 1, chance.choice((2000, 1 << 30)))) - 1] = chance.randrange(
                256
            )
        path.write_bytes(damaged)
        profile = diagnosed(tmp_path)
        warned += any("damaged" in warning for warning in profile.warnings)
        assert (profile.loop.kernel_ns, len(profile.kernels)) == (whole.loop.kernel_ns, len(whole.kernels))
    assert warned


def test_rocprofv3s_calls_get_lines_by_the_clock_since_boot(tmp_path):
    program = Program()
    program.train()
    profile = program.diagnosed(tmp_path, tool="rocprofv3")
    assert (by_line(profile)[12].gpu_ns, by_line(profile)[12].backward_gpu_ns) == (600_000, 1_200_000)


@pytest.fixture
def python(needs_torch):
    return lines.python_with_torch()


def test_gpt2_has_its_lines_forward_and_backward(tmp_path, python):
    profile = lines.profiled(tmp_path, {"gpt2_train.py": GPT2}, python, SMOKE="1", OMP_NUM_THREADS="1")
    found, kernels = by_line(profile), {kernel.name: kernel for kernel in profile.kernels}
    assert (profile.loop.found_by, profile.python_lines_pct) == ("optimizer", 100)
    # Each made-up kernel takes 5 us. There are two layers, and a product's gradient takes two products.
    assert (found[37].text, found[37].module) == ("y = att @ v", "Attention.forward")
    assert (found[37].gpu_ns, found[37].backward_gpu_ns) == (10_000, 20_000)
    assert 89 not in found or found[89].backward_gpu_ns == 0
    for name in ("forward", "backward"):
        assert [one.line for one in kernels[f"void at::native::softmax_warp_{name}<float>(int)"].launched_from] == [36]
    assert found[93].syncs == 1
    assert [one.path for one in profile.modules[:3]] == [["GPT"], ["GPT", "Block"], ["GPT", "Block", "Attention"]]


@pytest.mark.parametrize(("workers", "line", "words"), [(0, 7, "has no workers"), (1, 12, "do not keep up")])
def test_a_loader_is_seen_and_its_workers_are_left_alone(tmp_path, python, workers, line, words):
    program = LOADER.replace("WORKERS", str(workers))
    profile = lines.profiled(tmp_path, {"train.py": program}, python, OMP_NUM_THREADS="1")
    found = finding(profile, "data_loading")
    assert (found.source.line, profile.python_lines[0].line, len(lines.logs(tmp_path))) == (11, line, 1)
    assert words in found.evidence and f"the host is on train.py:{line}" in found.evidence


@pytest.mark.parametrize("is_whole", [True, False])
def test_torch_compile_makes_the_same_graphs_and_results(tmp_path, python, is_whole):
    program = COMPILED.replace("WHOLE", str(is_whole))
    files = {"train.py": program.replace("BREAK", "pass" if is_whole else "torch._dynamo.graph_break()")}
    followed, alone = (lines.run(tmp_path, files, python, **off) for off in ({}, {"CHISEL_LINES": ""}))
    assert (followed.returncode, followed.stdout, followed.stderr) == (0, alone.stdout, alone.stderr)
    (log,) = lines.logs(tmp_path)
    assert "Net.forward" in {function for _, _, function, _ in log.calls.values()}


def test_graph_breaks_and_recompiles_have_their_line_and_reason(tmp_path, python):
    program = """import torch
@torch.compile(backend="eager")
def scale(x, name):
    x = x.sin()
    torch._dynamo.graph_break()
    return x * len(name)
for name in ("a", "a secret"):
    scale(torch.ones(3), name)
"""
    assert lines.run(tmp_path, {"train.py": program}, python).returncode == 0
    (log,) = lines.logs(tmp_path)
    assert [(note.line, "graph_break" in note.reason) for note in log.graph_breaks] == [(5, True)]
    assert log.recompiles[0].file.endswith("/train.py") and log.recompiles[0].reason.endswith("== (a text)")
