"""The Python that waits for the next run. Most of these use a PyTorch that only says that it was imported."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from chisel.pipeline.warm.standby import first_imports
from support import processes, wait_for, wait_until, write
from support.laptop import NVIDIA_TOOLS, finish

pytestmark = pytest.mark.slow

TORCH = """
import os, sys, types
try:
    import extra
except ImportError:
    extra = None
print("torch warns", file=sys.stderr)
seen = os.environ.get("KNOB")
cuda = types.SimpleNamespace(is_initialized=lambda: "USES_GPU" in os.environ)
version = 1
class Registry: pass
"""
ALL_ABOUT_ITSELF = """'''A docstring.'''
import multiprocessing, os, sys
import torch
unclosed = open("unclosed", "w")
unclosed.write("flushed at exit")
print(sorted(globals()), __doc__, __file__, __loader__.path, __spec__, __package__, sys.argv, sys.orig_argv[1:])
print(sys.path, sys.flags, os.getcwd(), sys.stdin.read(), os.umask(0), sys.modules["__mp_main__"].__file__)
print({name: value for name, value in sorted(os.environ.items()) if name not in ("TMPDIR", "CHISEL_JOB", "PATH")})
print(os.path.isdir(os.environ.get("TMPDIR", "/")), sorted(os.listdir("/dev/fd")), [type(one) for one in sys.meta_path])
def fail():
    raise ValueError(1)
fail()
"""
REAL = """
import multiprocessing
import torch
from torch.utils.data import DataLoader

class Sum(int):
    pass

def total(values):
    return Sum(values.sum())

if __name__ == "__main__":
    torch.manual_seed(0)
    print([int(batch.sum()) for batch in DataLoader(range(20), batch_size=5, shuffle=True, num_workers=2)])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(total, [torch.arange(4)]))
"""


@pytest.fixture
def lab(local):
    if sys.platform != "linux":
        pytest.skip("finds the standby through /proc")
    write(local.folder, {"site/torch.py": TORCH})
    local.env.update(CHISEL_STANDBY_S="60", PYTHONPATH=str(local.folder / "site"), OWNER=str(local.folder))
    return local


def run(lab, program, *options, command="run", expect=0):
    lab.write({"main.py": program})
    done = lab.json(command, "-f", "main.py", *options, expect=expect)
    return {**done, **{name: Path(done["directory"], f"{name}.log").read_text() for name in ("stdout", "stderr")}}


def waiting(lab):
    """The standbys that have made their imports."""
    found = [pid for pid in processes.carrying("OWNER", lab.folder) if "standby.py" in str(processes.command_of(pid))]
    return [
        pid for pid in found if any("bell.pipe" in os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").glob("*"))
    ]


def is_all_gone(lab):
    return not (processes.carrying("OWNER", lab.folder) or list(lab.remote.glob("jobs/standby-*")))


def test_an_edited_script_cannot_tell_it_from_a_fresh_python(lab):
    assert not run(lab, "import multiprocessing, os, sys\nimport torch", "python main.py other")["standby"]
    options = ("--pull", "unclosed", "python main.py 'a b'")
    warm = run(lab, ALL_ABOUT_ITSELF, *options, expect=1)
    cold = run(lab, ALL_ABOUT_ITSELF, "--cold", *options, expect=1)
    assert (warm["standby"], cold["standby"]) == (True, False)
    assert "Using a standby" in Path(warm["directory"], "chisel.log").read_text()
    assert all(warm[key] == cold[key] for key in ("stdout", "stderr", "exit_code", "error", "artifacts"))
    assert Path(warm["directory"], "artifacts/unclosed").read_text() == "flushed at exit"
    wait_until(lambda: is_all_gone(lab))  # --cold ended one, and left none


@pytest.mark.parametrize(
    ("files", "options", "printed"),
    [
        ({}, ["-e", "KNOB=2"], "1 2 None"),
        ({"site/torch.py": TORCH + "version = 22"}, [], "22 None None"),
        ({"site/extra.py": "name = 'installed'"}, [], "1 None installed"),
        ({"project/extra.py": "name = 'beside'"}, ["-f", "extra.py", "main.py"], "1 None beside"),
    ],
    ids=["variable", "changed package", "new package", "module beside the script"],
)
def test_a_change_discards_it(lab, files, options, printed):
    program = "import torch\nprint(torch.version, torch.seen, torch.extra and torch.extra.name)"
    run(lab, program)
    (pid,) = wait_until(lambda: waiting(lab))
    write(lab.folder, files)
    done = run(lab, program, *options)
    assert (done["standby"], done["stdout"], done["stderr"]) == (False, printed + "\n", "torch warns\n")
    wait_until(lambda: pid not in waiting(lab))


def test_what_only_a_destructor_writes_is_written_though_an_earlier_import_holds_it(lab):
    program = (
        "import torch, sqlite3\ndb = torch.Registry.db = sqlite3.connect('db')\n"
        "db.executescript('pragma journal_mode = wal; create table if not exists t(x); insert into t values (1)')"
    )
    warm = [run(lab, program, "--pull", "db*") for _ in range(2)][1]
    assert (warm["standby"], warm["artifacts"]) == (True, ["artifacts/db"])


AT_THE_VERY_END = """import torch, ctypes, os, sys
libc, memory = ctypes.CDLL(None), b"x" * 50_000_000
libc.strdup.restype = ctypes.c_void_p
getattr(libc, "__cxa_atexit")(libc.{}, ctypes.c_void_p(libc.strdup(b"last words")), None)
"""


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        (AT_THE_VERY_END.format("puts"), (0, "last words\n")),
        (AT_THE_VERY_END.format("abort"), (134, "")),
        (AT_THE_VERY_END.format("getpid") + "import atexit\natexit.register(os._exit, 3)", (3, "")),
    ],
    ids=["prints", "crashes", "fails"],
)
def test_what_happens_after_the_script_has_ended_well_still_counts(lab, program, ending):
    run(lab, "import torch, ctypes, os, sys")
    warm = run(lab, program, expect=int(ending[0] != 0))
    assert warm["standby"] and (warm["exit_code"], warm["stdout"]) == ending


TEE = """class Tee:
    write = sys.stdout.write
    def flush(self):
        import torch
sys.stdout = Tee()"""


@pytest.mark.parametrize(
    ("site", "program"),
    [
        ("", TEE),
        ("import atexit\natexit.register(__import__, 'torch')", ""),
        (
            "",
            "torch.held = torch.Registry()\nsys.kept = weakref.ref(torch.held, lambda _, say=os.write: say(1, b'freed'))",
        ),
    ],
    ids=["a stream's flush", "an earlier handler", "a weak reference"],
)
def test_code_that_runs_at_exit_finds_the_imports_as_it_would_have(lab, site, program):
    write(lab.folder, {"site/sitecustomize.py": site})
    cold, warm = (run(lab, "import torch, os, sys, weakref\n" + program) for _ in range(2))
    assert warm["standby"] and (warm["stdout"], warm["stderr"]) == (cold["stdout"], "torch warns\n")


def test_a_cycle_that_an_import_holds_is_finalised_at_exit(lab):
    program = "import torch, os\nclass Log:\n    def __del__(self, say=os.write): say(1, b'closed')\ntorch.Registry.log = Log()"
    cold, warm = (run(lab, program) for _ in range(2))
    assert warm["standby"] and warm["stdout"] == cold["stdout"] == "closed"


@pytest.mark.parametrize("change", ["umask 027", "ulimit -n 500"])
def test_what_a_process_inherits_discards_it(lab, change):
    run(lab, "import torch")
    lab.prefix = ["/bin/sh", "-c", f'{change}; exec "$@"', "sh"]
    assert not run(lab, "import torch")["standby"]


def test_the_first_package_of_the_users_own_discards_it(lab):
    lab.env["PYTHONUSERBASE"] = str(lab.folder / "user")
    run(lab, "import torch")
    wait_until(lambda: waiting(lab))
    write(lab.folder, {"user/lib/python{}.{}/site-packages/new.py".format(*sys.version_info): ""})
    assert not run(lab, "import torch")["standby"]


def test_an_import_that_warns_about_its_line_runs_cold(lab):
    write(lab.folder, {"site/torch.py": TORCH + "import warnings\nwarnings.warn('old', DeprecationWarning, 2)"})
    again = [run(lab, "import torch") for _ in range(2)][1]
    assert not again["standby"] and "main.py:1: DeprecationWarning" in again["stderr"]


@pytest.mark.parametrize(
    ("program", "imports"),
    [
        ("'doc'\nfrom __future__ import annotations\nimport os, torch.nn as nn\nimport mine\nimport triton", 2),
        ("import os\nos.environ['A'] = '1'\nimport torch", 0),
        ("import mine\nimport torch", 0),
        ("import torch, mine", 0),
        ("from . import torch", 0),
        ("try:\n    import torch\nexcept ImportError:\n    pass", 0),
        ("import numpy", 0),
        ("import torch\nprint(", 0),
        ("import torch, time\ntorch.optim.SGD", 2),
        ("import torch\n@torch.compile\ndef f(): pass", 2),
        ("import torch\ntorch.optim.SGD\ndef f():\n    import os", 1),
        ("import torch.multiprocessing\nfrom torch import optim", 2),
        ("import torch\n# optim", 1),
        ("import torch\ntorch.optim, model.eval()", 2),
        ("import torch\ntorch.optim, eval(text)", 1),
        ("import torch\ntorch.distributed.fsdp, torch.optim", 1),
    ],
)
def test_only_imports_that_come_before_all_else_are_made_ahead(tmp_path, program, imports):
    write(tmp_path, {"main.py": program})
    assert len(first_imports(tmp_path / "main.py")) == imports


@pytest.mark.parametrize("command", ["echo >> count; python main.py", "python main.py $(echo >> count)"])
def test_nothing_of_the_users_runs_ahead_of_time(lab, command):
    run(lab, "import torch", command)
    assert not list(lab.remote.glob("jobs/standby-*"))


@pytest.mark.parametrize("env", [{"CHISEL_STANDBY_S": "0.5"}, {"USES_GPU": "1"}], ids=["unused", "holds the GPU"])
def test_it_leaves_by_itself(lab, env):
    lab.env.update(env)
    run(lab, "import torch\nopen('count', 'a').write('.')")
    wait_until(lambda: is_all_gone(lab), 30)
    assert next(lab.remote.glob("workspaces/*/0/count")).read_text() == "."


def test_a_limit_counts_from_the_run_and_ctrl_c_reaches_the_script(lab):
    program = "import torch, time\nprint('began')\ntime.sleep(60)"
    run(lab, "import torch, time")
    wait_until(lambda: waiting(lab))
    done = run(lab, program, "--timeout", "1", expect=1)
    assert (done["standby"], done["status"], done["stdout"]) == (True, "timed_out", "began\n")
    client = lab.start("run", "-f", "main.py")
    assert client.stdout.readline() == "began\n"
    client.send_signal(signal.SIGINT)
    said = finish(client, 130).stderr
    assert "Using a standby" in said and "KeyboardInterrupt" in said and "standby.py" not in said


def test_under_nsys_the_report_comes_home_and_a_new_flag_discards_it(lab):
    lab.install(*NVIDIA_TOOLS)
    cold, warm = (run(lab, "import torch\nprint(1)", "--nsys", command="profile") for _ in range(2))
    assert (cold["standby"], warm["standby"]) == (False, True)
    for one in (cold, warm):  # a log of Python lines is named after its process
        one["artifacts"] = [Path(name).suffix if name.endswith(".pylines") else name for name in one["artifacts"]]
    assert warm["kernels"] and all(warm[key] == cold[key] for key in ("kernels", "stdout", "stderr", "artifacts"))
    assert not run(lab, "import torch", "--nsys=-t cuda", command="profile")["standby"]
    assert not run(lab, "import torch", "--nsys=-t cuda,osrt", command="profile")["standby"]
    wait_until(lambda: is_all_gone(lab))  # osrt would record the wait


def test_it_holds_neither_the_workspace_nor_the_gpu_and_ends_with_its_supervisor(lab):
    lab.install("nvidia-smi")
    program = "import os, sys, torch\nprint(os.getpid(), os.getcwd())\nos.system(sys.argv[1])"
    first = run(lab, program, "--", "main.py", "true")
    client = lab.start("run", "-f", "main.py", "--", "main.py", wait_for(lab.folder / "never"))
    pid, cwd = client.stdout.readline().split()
    assert cwd == first["stdout"].split()[1]
    (job,) = (path for path in lab.remote.glob("jobs/*/supervisor.json") if "standby-" not in path.parent.name)
    os.kill(json.loads(job.read_text())["pid"], signal.SIGKILL)
    assert "Using a standby" in finish(client, 3).stderr
    wait_until(lambda: not processes.command_of(int(pid)))


@pytest.mark.usefixtures("needs_torch")
def test_real_pytorch_and_its_workers_behave(local):
    local.env["CHISEL_STANDBY_S"] = "60"
    cold, warm = (run(local, REAL, "--python", sys.executable) for _ in range(2))
    assert (cold["standby"], warm["standby"]) == (False, True)
    assert (warm["stdout"], warm["stderr"]) == (cold["stdout"], cold["stderr"]) and "[6]" in warm["stdout"]
