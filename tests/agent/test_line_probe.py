"""The probe that logs Python lines, under each Python that this machine has."""

import sys

import pytest

from support import lines

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot be a target")

# `here` prints the time, and the functions and lines that Python itself says that it was called from.
HERE = """
import sys, time
def here():
    time.sleep(0.0005)
    frame, stack = sys._getframe(1), []
    while frame:
        if "workspaces" in frame.f_code.co_filename and "site-packages" not in frame.f_code.co_filename:
            stack.insert(0, frame.f_lineno)
        frame = frame.f_back
    print(time.perf_counter_ns(), *stack)
"""
AWKWARD = """
import asyncio, contextlib, sys
sys.path.append("site-packages")
from helper import here

def numbers():
    here()
    try:
        yield 1
    except KeyError:
        here()
    yield 2

def fails(depth):
    here()
    return fails(depth - 1) if depth else 1 / 0

@contextlib.contextmanager
def around():
    here()
    yield
    here()

async def waits():
    await asyncio.sleep(0)
    here()

class Model:
    def forward(self):
        return here()

source = numbers()
next(source), here()
source.throw(KeyError()), here()
try:
    fails(3)
except ZeroDivisionError:
    here()
with around():
    [here() for _ in range(2)]
asyncio.run(waits())
(Model().forward(),
 here())
"""


@pytest.fixture(params=["3.9", "3.10", "3.11", "3.12", "3.13"])
def python(request):
    return lines.python_of(request.param)


def run(folder, program, python, **variables):
    done = lines.run(folder, {"main.py": program, "site-packages/helper.py": HERE}, python, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return [list(map(int, line.split())) for line in done.stdout.splitlines()]


def logged_at(log, time_ns, thread=None):
    """The lines of the stack at that time, or None within a pause."""
    events = log.events[thread or log.process, False]
    site = [site for began_ns, site in zip(events[::2], events[1::2], strict=True) if began_ns <= time_ns][-1]
    return None if site < 0 else [frame.line for frame in log.stack(site)]


def test_the_log_has_the_stack_that_python_has(tmp_path, python):
    # The sleep outlasts any pause that the imports began.
    said = run(
        tmp_path, AWKWARD.replace("from helper import here", "from helper import here, time; time.sleep(1)"), python
    )
    (log,) = lines.logs(tmp_path)
    assert len(said) == 16
    assert [logged_at(log, time_ns) for time_ns, *_ in said] == [stack for _, *stack in said]
    assert "Model.forward" in {function for _, _, function, _ in log.calls.values()}


def test_a_loop_of_plain_python_is_mostly_passed_over_and_lines_resume_after_it(tmp_path, python):
    program = "import sys, time\nsys.path.append('site-packages')\nfrom helper import here\ntotal = 0\n"
    program += "for number in range(3_000_000):\n    total += number\ntime.sleep(1)\nhere()\n"
    ((time_ns, line),) = run(tmp_path, program, python)
    (log,) = lines.logs(tmp_path)
    # On a machine so slow that no loop looks dense, the limit on events ends the log instead.
    assert log.ended == "full" or logged_at(log, time_ns) == [line]
    assert len(log.events[log.process, False]) // 2 < 2_100_000


def test_a_program_ends_and_fails_as_it_would_alone(tmp_path, python):
    program = """
import os, sys, weakref
class Tensor: ...
def frees():
    tensor = Tensor()
    alive = weakref.ref(tensor)
    del tensor
    print("freed", alive() is None)
frees()
if not (child := os.fork()):
    frees()
    os._exit(0)
os.waitpid(child, 0)
os.closerange(3, 100)
print([name for name in sys.path if "chisel" in name or "remote_agent" in name])
raise ValueError("its own")
"""
    followed, alone = (lines.run(tmp_path, {"main.py": program}, python, **off) for off in ({}, {"CHISEL_LINES": ""}))
    assert (followed.returncode, followed.stdout, followed.stderr) == (1, alone.stdout, alone.stderr)
    assert len(lines.logs(tmp_path)) == 1 and "freed True" in alone.stdout


def test_a_log_that_cannot_be_written_costs_the_program_nothing(tmp_path, python):
    program = "import time\ntime.sleep(0.2)\nprint(1)\n"
    assert run(tmp_path, program, python, CHISEL_LINES=str(tmp_path / "absent/torch")) == [[1]]


def test_the_programs_own_trace_function_is_left_alone(tmp_path, python):
    program = "import sys, time\ndef own(*_): ...\nfor _ in range(50_000): pass\nsys.settrace(own)\ntime.sleep(0.3)\n"
    assert run(tmp_path, program + "print(int(sys.gettrace() is own))\n", python) == [[1]]


def test_nothing_is_logged_during_a_delay(tmp_path, python):
    program = "import sys, time\nsys.path.append('site-packages')\nfrom helper import here\nhere()\n"
    run(tmp_path, program, python, CHISEL_LINES_DELAY="600")
    assert not lines.logs(tmp_path)
    said = run(tmp_path, program + "time.sleep(1)\nhere()\n", python, CHISEL_LINES_DELAY="0.1")
    assert logged_at(*lines.logs(tmp_path), said[1][0]) == [6]


def test_threads_keep_their_shared_variables(tmp_path, python):
    program = """
import threading
def main():
    count = 0
    def add():
        nonlocal count
        for _ in range(300_000):
            count += 1
    thread = threading.Thread(target=add)
    thread.start()
    while thread.is_alive():
        pass
    print(count)
main()
"""
    assert run(tmp_path, program, python) == [[300_000]]


def test_from_3_12_on_other_threads_are_followed(tmp_path):
    program = "import sys, threading\nsys.path.append('site-packages')\nfrom helper import here\n"
    program += "def work():\n    here()\n    print(threading.get_native_id())\nthreading.Thread(target=work).start()\n"
    (time_ns, line), (thread,) = run(tmp_path, program, lines.python_of("3.12"))
    assert logged_at(*lines.logs(tmp_path), time_ns, thread) == [line]


def test_a_line_does_not_last_on_after_the_hook_is_gone(tmp_path, python):
    program = (
        "import sys, time\nsys.path.append('site-packages')\nfrom helper import here\nsys.settrace(None)\nhere()\n"
    )
    ((time_ns, line),) = run(tmp_path, program, python)
    (log,) = lines.logs(tmp_path)
    assert (logged_at(log, time_ns), log.ended) in (([line], "exit"), (None, "replaced"))


def test_locals_recursion_and_late_finalizers_work_as_they_do_alone(tmp_path, python):
    program = """
import json, os
def settings(rate=1):
    config = locals()
    return len(json.dumps(config))
def leaves(depth):
    if not depth:
        return 1
    left = leaves(depth - 1)
    return left + leaves(depth - 1)
class Late:
    def __del__(self, write=os.write):
        write(1, b"7")
os.late = Late()
print(settings(), leaves(18))
"""
    assert run(tmp_path, program, python) == [[11, 2**18], [7]]
    assert len(lines.logs(tmp_path)[0].calls) < 110_000


def test_a_thread_is_not_taken_for_an_earlier_one_with_its_id(tmp_path):
    program = "import threading\ndef work():\n    print(threading.get_native_id())\n"
    program += "for _ in range(4):\n    thread = threading.Thread(target=work)\n    thread.start()\n    thread.join()\n"
    said = run(tmp_path, program, lines.python_of("3.12"))
    assert {thread for (thread,) in said} < {thread for thread, _ in lines.logs(tmp_path)[0].events}


SAMPLED = """
import contextlib, time, torch
from torch.utils.data import DataLoader

@contextlib.contextmanager
def emit_nvtx(record_shapes):
    print("open")
    yield
    print("close")

class Emitting:
    def __init__(self, **options):
        self.context = emit_nvtx(**options)
    def __enter__(self):
        self.context.__enter__()
        return self
    def __exit__(self, *error):
        self.context.__exit__(*error)

getattr(torch.autograd, "profiler").emit_nvtx = Emitting
torch.cuda.is_initialized, torch.cuda.is_current_stream_capturing = lambda: True, lambda: False
torch.cuda.nvtx.range_start = torch.cuda.nvtx.range_end = id
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
time.sleep(0.5)  # the probe pauses in imports
# As a library's loop would, this fetches the batches and steps the optimizer from one line of the user's.
exec("for batch in DataLoader(torch.ones(3, 2)): print('step'); model(batch).sum().backward(); optimizer.step()")
with torch.no_grad():
    exec("for _ in range(3): print('call'); model(torch.ones(2))")
"""


@pytest.mark.parametrize("is_profiling", [False, True])
def test_operators_are_named_in_the_second_step_and_the_second_call(needs_torch, tmp_path, is_profiling):
    program = SAMPLED + ("# record_function" if is_profiling else "")
    done = lines.run(tmp_path, {"main.py": program}, lines.python_with_torch(), CHISEL_OPERATORS="1")
    wanted = "step open step close step call open call close call".split()  # noqa: SIM905
    assert done.stdout.split() == [word for word in wanted if not is_profiling or word in ("step", "call")], done.stderr
