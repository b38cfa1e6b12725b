"""On CPU tensors, with real PyTorch. tests/gpu has the same on a GPU, and more."""

import pytest

from support.candidates import files_and_options
from support.cheats import CHEATS, check_cheat
from support.honest import HONEST, check_honest


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_gets_no_speedup(harness, name):
    files, options = files_and_options(*CHEATS[name][1:])
    check_cheat(harness.bench(files, **{"trials": 6, **options}), CHEATS[name][0])


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_kernel_passes(harness, name):
    files, options = files_and_options(*HONEST[name])
    check_honest(harness.bench(files, trials=2, **options))
