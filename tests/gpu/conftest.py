"""These tests log in to this machine's own GPU through a real sshd, which gives them a bare PATH."""

import os
import shutil
from pathlib import Path

import pytest

KEEP = os.environ.get("CHISEL_TEST_KEEP")  # a folder for the runs, from which fixtures are made


@pytest.fixture(scope="session")
def gpu_host(request, tmp_path_factory):
    missing = [tool for tool in ("nvidia-smi", "nvcc", "nsys", "ncu") if not shutil.which(tool)]
    if missing:
        pytest.skip(f"needs an NVIDIA GPU and its tools; missing: {', '.join(missing)}")
    return request.getfixturevalue("start_sshd")({}), tmp_path_factory.mktemp("remote")


@pytest.fixture
def gpu(gpu_host, laptop, request):
    server, laptop.remote = gpu_host
    laptop.use_ssh(server.client_config("lab"))
    # Only nsys is named. chisel has to find the compiler, ncu and a Python with torch itself.
    laptop.host = {"remote_dir": str(laptop.remote), "path": [str(Path(shutil.which("nsys")).parent)]}
    yield laptop
    if KEEP and (laptop.project / "chisel-results").exists():
        shutil.copytree(laptop.project / "chisel-results", Path(KEEP, request.node.name), dirs_exist_ok=True)
