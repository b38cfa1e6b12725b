"""What a Python project says that it needs."""

import pytest

from chisel.errors import UsageError
from chisel.model.request import Request
from chisel.pipeline.build import requirements
from chisel.remote.sync.selection import Selection
from support import write


def read(folder, files):
    write(folder, {"a.py": "", **files})
    return requirements.read(Request(cwd=str(folder)), folder / "a.py", Selection(""), folder)


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        ('"^1.2"', "x>=1.2,<2"),
        ('"^0.2.3"', "x>=0.2.3,<0.3"),
        ('"~1.2.3"', "x>=1.2.3,<1.3"),
        ('"1.5"', "x==1.5"),
        ('{version = "<20"}', "x<20"),
        ('"*"', "x"),
    ],
)
def test_poetrys_ranges(tmp_path, rule, line):
    found = read(tmp_path, {"pyproject.toml": f'[tool.poetry.dependencies]\npython = "^3.10"\nx = {rule}\n'})
    assert (found.lines, found.python) == ([line], ">=3.10,<4")


def test_inline_metadata_wins_also_as_notepad_saves_it(tmp_path):
    script = '# /// script\r\n# dependencies = ["x"]\r\n# ///\r\n'.encode("utf-8-sig")
    assert read(tmp_path, {"a.py": script, "requirements.txt": "y"}).lines == ["x"]


def test_requires_python_counts_beside_requirements(tmp_path):
    found = read(tmp_path, {"pyproject.toml": '[project]\nrequires-python = ">=3.12"', "requirements.txt": "y"})
    assert (found.lines, found.python) == (["y"], ">=3.12")


def test_a_git_source_is_never_swapped_for_the_indexs_package(tmp_path):
    project = '[project]\ndependencies = ["x"]\n[tool.uv.sources]\nx = { git = "https://git.invalid/x", tag = "v1" }'
    assert read(tmp_path, {"pyproject.toml": project}).lines == ["x @ git+https://git.invalid/x@v1"]


@pytest.mark.parametrize(
    "line",
    ["requires-python = 3.10", "dependencies = [1]", 'dependencies = "numpy"', "dependencies = []\n[tool]\nuv = 1"],
)
def test_a_value_of_the_wrong_type_is_named(tmp_path, line):
    with pytest.raises(UsageError, match=r"pyproject\.toml"):
        read(tmp_path, {"pyproject.toml": f"[project]\n{line}"})


@pytest.mark.parametrize(
    ("line", "wanted", "is_from_conda"),
    [
        ("x @ file:///home/conda/feedstock_root/build_artifacts/x_1707225380409/work", "x", True),
        (
            "x @ file:///C:/b/abs_1a/croot/x_1708638617955/work/dist/x-1.26.4-cp311-cp311-win_amd64.whl#sha256=0",
            "x",
            True,
        ),
        ("x[y] @ file:///build/x_1700000000/src ; os_name == 'posix'", 'x[y]; os_name == "posix"', True),
        ("x @ file:///wheels/x-2.1.0%2Bcu121-py3-none-any.whl", "x==2.1.0", False),
        ("x @ file:///home/me/x", "x", False),
    ],
)
def test_a_frozen_path_counts_by_its_name(tmp_path, line, wanted, is_from_conda):
    found = read(tmp_path, {"requirements.txt": f"{line}\n-c pins.txt", "pins.txt": line})
    assert (found.lines, found.constraints, found.unchecked) == ([wanted], [], False)
    assert found.frozen[0].is_from_conda == is_from_conda
