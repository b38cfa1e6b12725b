"""The wheel holds everything, and the agent runs on the oldest Python that we promise."""

import ast
import compileall
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import ROOT
from support.laptop import NVIDIA_TOOLS


@pytest.fixture
def installed(laptop):
    """Puts an unpacked wheel ahead of the checkout."""
    pytest.importorskip("hatchling")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", laptop.folder], cwd=ROOT, check=True
    )
    site = laptop.folder / "site"
    zipfile.ZipFile(next(laptop.folder.glob("chisel_gpu-*.whl"))).extractall(site)
    laptop.env["PYTHONPATH"] = str(site)
    return site


def test_the_wheel_has_every_file_and_its_demo_runs(installed, laptop):
    for package in ("client/chisel", "remote_agent/chisel_agent", "remote_agent/chisel_probes"):
        files = [path for path in (ROOT / package).rglob("*") if path.is_file() and path.suffix != ".pyc"]
        assert all((installed / path.relative_to((ROOT / package).parent)).is_file() for path in files)
    compileall.compile_dir(installed / "chisel/data", quiet=1)  # as pip does, even to the demo's sources
    assert Path(laptop.json("demo")["inputs"][0]).is_relative_to(installed)
    assert re.findall(r"(?m)^--- a/(.*)", laptop.chisel("demo").stdout) == ["transpose.cu"]


def test_the_agent_parses_as_python_3_8_and_imports_only_the_standard_library():
    for path in (ROOT / "remote_agent").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [name.name for name in node.names]
                assert {module.split(".")[0] for module in modules} <= {
                    *sys.stdlib_module_names,
                    "chisel_agent",
                    "chisel_probes",
                    *["torch"] * (path.parent.name in ("bench", "capture") and path.stem != "watch"),
                }


def find_old_python():
    candidates = [
        os.environ.get("OLDEST_PYTHON"),
        shutil.which("python3.8"),
        *Path.home().glob(".pyenv/versions/3.8*/bin/python"),
    ]
    return next(
        (path for path in candidates if path and not subprocess.run([path, "-V"], capture_output=True).returncode), None
    )


@pytest.mark.skipif(not (OLD := find_old_python()), reason="needs Python 3.8; OLDEST_PYTHON names one")
def test_a_whole_profile_with_the_agent_on_python_3_8(local):
    local.install(*NVIDIA_TOOLS, "sudo")
    local.write({"chisel.yaml": "init: export A=1\nsetup: 'true'\n", "p.py": "import sys; print(sys.version_info[:2])"})
    start = f"import sys; sys.executable = {str(OLD)!r}; from chisel.cli import main; main()"
    local.chisel("version")
    arguments = ["profile", "-f", "p.py", "--nsys", "--ncu", "--sudo", "--pull", "x", "--python", OLD]
    env = {**os.environ, **local.env, "CHISEL_CONFIG": str(local.folder / "config.toml")}
    result = subprocess.run(
        [sys.executable, "-c", start, *arguments], cwd=local.project, env=env, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout[:14]) == (0, "(3, 8)\n(3, 8)\n"), result.stderr
