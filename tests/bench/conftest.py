import sys

import pytest

from support.harness import Harness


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
