"""An option that is declared once reaches every way of giving it."""

from pathlib import Path

import numpy as np
import pytest

from chisel import api, project
from chisel.errors import UsageError
from chisel.model.option_fields import merge, options_of
from chisel.model.request import BenchRequest, GateOptions, Options, Request
from support import write


def test_the_types_for_type_checkers_name_every_option():
    assert Options.__annotations__.keys() == {"files", "host", "gpu_type", "cwd", *options_of(Request)}
    only_bench = {"baseline", "trials", "explain", "fail_if_slower_pct"}
    assert (
        GateOptions.__annotations__.keys() - Options.__annotations__.keys()
        == options_of(BenchRequest).keys() - only_bench
    )


def test_lists_and_mappings_add_up_and_other_values_replace():
    earlier = Request(".", packages=("a", "b"), env={"A": "1", "B": "1"}, cflags="-O2", down=True, gpus=2, timeout_s=5)
    merged = Request(".", **merge(vars(earlier), Request(".", packages=("b", "c"), env={"B": "2"}, cflags="", gpus=0)))
    assert merged == Request(
        ".", packages=("a", "b", "c"), env={"A": "1", "B": "2"}, cflags="", down=True, gpus=0, timeout_s=5
    )


def test_each_yaml_key_fills_its_option():
    write(".", {"chisel.yaml": "timeout: 3\npython: p\nwith: w\nenv: {A: 1}\ncflags: c\nbuild: b\npull: [x, y]\n"})
    request = project.find(Path.cwd()).complete(Request("."))
    keyed = {option.yaml_key: getattr(request, name) for name, option in options_of(Request).items() if option.yaml_key}
    assert keyed == {
        "timeout": 3,
        "python": "p",
        "with": ("w",),
        "env": {"A": "1"},
        "cflags": "c",
        "build": "b",
        "pull": ("x", "y"),
    }


def test_python_arguments_may_be_paths_single_items_and_numpy_floats():
    request = api._request(None, {"files": Path("a.py"), "pull": iter("xy"), "timeout_s": np.float64(2), "gpus": "all"})
    assert (request.files, request.pull, request.timeout_s, request.gpus) == (("a.py",), ("x", "y"), 2, 0)


@pytest.mark.parametrize(
    "given", [{"timeout_s": True}, {"timeout_s": 10**400}, {"host": ""}, {"env": "A=secret"}, {"files": [1]}]
)
def test_a_wrong_python_argument_is_named_without_its_value(given):
    with pytest.raises(UsageError, match=next(iter(given))) as caught:
        api.run("true", **given)
    assert "secret" not in caught.value.message
