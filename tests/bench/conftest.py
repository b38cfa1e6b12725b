import importlib.util
import os
import sys

import pytest

from support.harness import Harness


@pytest.fixture(scope="session")
def needs_torch():
    if sys.platform == "win32":
        pytest.skip("a target needs Linux or macOS")
    if importlib.util.find_spec("torch") is None:
        assert not os.environ.get("NEEDS_TORCH"), "PyTorch is not installed"
        pytest.skip("needs PyTorch; its CPU build will do")


@pytest.fixture(scope="session")
def harness(needs_torch):
    started = Harness()
    yield started
    started.close()


@pytest.fixture
def bencher(laptop, needs_torch):
    """A laptop whose target is the same machine, with this Python."""
    laptop.name, laptop.host["python"] = "local", sys.executable
    laptop.env["OMP_NUM_THREADS"] = "1"
    return laptop
