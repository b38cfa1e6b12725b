"""Neither the permissions that a program leaves nor a scratch cleaner keeps a project from running."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from support import wait_until
from support.laptop import NVIDIA_TOOLS

pytestmark = pytest.mark.slow

# Without these capabilities, permissions bind root as they do any owner of a file.
AS_ORDINARY_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner", "--inh-caps=-all"]


@pytest.fixture
def ordinary(local):
    if os.geteuid() == 0:
        tool = shutil.which("setpriv")
        if tool is None or subprocess.run([*AS_ORDINARY_USER, "true"], capture_output=True).returncode:
            pytest.skip("root needs setpriv to give up its power over permissions")
        local.prefix = [tool, *AS_ORDINARY_USER[1:]]
    return local


@pytest.mark.parametrize("locking", ["chmod -R a-w .", "chmod 0 out/deep out data/* data ."])
def test_a_sync_gets_past_folders_and_files_that_a_program_locked(ordinary, locking):
    ordinary.write({"data/a.txt": "a", "data/b.txt": "b", "data/m.py": "", "data/log": "head"})
    leave = "mkdir -p out/deep data/__pycache__; touch data/__pycache__/m.x.pyc; echo x > out/deep/x; echo y > data/log"
    assert ordinary.out("-f", ".", f"{leave}; {locking}; touch data/refused || echo locked") == "locked\n"
    (ordinary.project / "data/m.py").unlink()
    ordinary.write({"data/a.txt": "A", "data/new/c.txt": "c", "out": "a file"})
    assert ordinary.out("-f", ".", "cat data/*.txt data/new/* data/log out; ls data").split() == [
        "Abcheada",
        "filea.txt",
        *("b.txt", "log", "new"),
    ]
    assert [Path(file).read_text() for file in ordinary.json("fetch")["files"]] == ["y\n", "x\n"]


def test_a_compile_gets_past_a_locked_output_folder(ordinary):
    ordinary.install(*NVIDIA_TOOLS)
    ordinary.write({"kernel.cu": "int main() {}"})
    ordinary.chisel("run", "-f", "kernel.cu")
    ordinary.chisel("run", "chmod -R a-w .")
    assert ordinary.json("run", "-f", "kernel.cu")["status"] == "ok"


def clean(laptop, pattern):
    """As a scratch cleaner does, it leaves the folders."""
    wait_until(lambda: not list(laptop.remote.glob("jobs/*/*.json")))
    files = [path for path in laptop.remote.glob(pattern) if path.is_file() or path.is_symlink()]
    assert files
    for path in files:
        path.unlink()


def test_runs_and_doctor_work_after_a_cleaner(local):
    local.write({"data/a.txt": "a"})
    checks = local.json("doctor", expect=3)["checks"]  # this target has no GPU
    local.chisel("run", "-f", ".", "true")
    for pattern in ("**/*", "agents/*/chisel_agent/launchers/relay.py", "workspaces/*/*.json"):
        clean(local, pattern)
        result = local.chisel("run", "-f", ".", "cat data/a.txt")
        assert (result.stdout, "warning" in result.stderr) == ("a", False)
        assert list(local.remote.glob("agents/*/chisel_agent/launchers/relay.py"))
    clean(local, "**/*")
    assert [check["name"] for check in local.json("doctor", expect=3)["checks"]] == [check["name"] for check in checks]


def test_so_does_a_compile_behind_a_launcher(local):
    local.install(*NVIDIA_TOOLS)
    local.host["launcher"] = ["env"]
    local.write({"kernel.cu": "int main() {}"})
    local.chisel("run", "-f", "kernel.cu")
    clean(local, "**/*")
    assert local.json("run", "-f", "kernel.cu")["status"] == "ok"


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_a_python_environment_that_lost_files_is_made_again(local):
    wheel = local.project / "alpha-1.0-py3-none-any.whl"
    files = {
        "alpha/__init__.py": "VALUE = 7",
        "alpha-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: alpha\nVersion: 1.0\n",
        "alpha-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "alpha-1.0.dist-info/RECORD": "alpha/__init__.py,,\n",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    local.write({"main.py": "import alpha; print(alpha.VALUE)"})

    def was_made():
        result = local.chisel("run", "-f", "main.py", "--with", f"./{wheel.name}")
        assert result.stdout == "7\n"
        return "Making a Python environment" in result.stderr

    assert (was_made(), was_made()) == (True, False)
    for patterns in (["**/alpha/*.py"], ["**/alpha/*.py", "*/*/ready"], ["environments/*/bin/python"], ["**/*"]):
        for pattern in patterns:
            clean(local, pattern)
        assert was_made()
    assert not was_made()
