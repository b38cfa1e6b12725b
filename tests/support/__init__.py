"""Servers, targets and paths that the tests share."""

import contextlib
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
FIXTURES = ROOT / "tests" / "fixtures"
NVIDIA = FIXTURES / "nvidia"


def shared_sample(name):
    """Other people's data, which lies beside the checkout and is never committed."""
    path = ROOT.parent / "shared" / "samples" / name
    if not path.exists():
        pytest.skip(f"../shared/samples/{name} is not beside this checkout")
    return path


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def wait_until(condition, seconds=60, pause_s=0.02):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(pause_s)
    return value


def wait_for(path):
    """A shell command that waits until the file exists."""
    return f"while [ ! -e {path} ]; do sleep 0.05; done"


def is_running(pid):
    if Path("/proc/self").exists():
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")
