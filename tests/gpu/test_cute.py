"""CuTe DSL on a real GPU. The Python that runs the tests needs nvidia-cutlass-dsl."""

import sys
from importlib.util import find_spec

import pytest

from support import EXAMPLES

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not find_spec("cutlass"), reason="needs nvidia-cutlass-dsl")]

PYTHON = ("--python", sys.executable)
MAIN = """import torch, cute_swish
x = torch.randn(1 << 24, device="cuda")
for _ in range(20):
    cute_swish.swish_launch(x)
"""


@pytest.fixture
def cute(gpu):
    gpu.write({"main.py": MAIN, "cute_swish.py": (EXAMPLES / "bench/cute_swish.py").read_text()})
    return gpu


def test_a_profile_has_counters_and_python_lines(cute):
    run = cute.json("profile", "-f", "main.py", *PYTHON)
    [kernel] = [kernel for kernel in run["kernels"] if "swish_kernel" in kernel["name"]]
    shown = cute.chisel("show").stdout
    print(shown)
    assert kernel["launches"] == 20 and kernel["counted_launches"] > 0
    assert "cute_swish.py:" in shown and "swish_kernel<" in shown and "tensorptr" not in shown


def test_its_sass_is_shown_beside_its_python(cute):
    [kernel] = cute.json("disasm", "main.py", *PYTHON)["kernels"]
    assert kernel["registers"] > 0
    assert {block["file"] for block in kernel["blocks"] if "LDG" in str(block["instructions"])} == {"cute_swish.py"}


def test_tuning_finds_wider_loads_faster(cute):
    print(shown := cute.chisel("optimize", "cute_swish.py", "--tune", "VECTOR=1,4", *PYTHON).stdout)
    assert "VECTOR=4" in shown and "faster" in shown
