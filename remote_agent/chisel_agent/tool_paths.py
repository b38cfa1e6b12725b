"""Where tools and Pythons live when they are not on a non-interactive login's PATH."""

from __future__ import annotations

import glob
import os
import re
from typing import Iterable

_TOOL_FOLDERS = (
    "$CUDA_HOME/bin",
    "$ROCM_PATH/bin",
    "/usr/local/cuda/bin",
    "/usr/local/cuda-*/bin",
    "/opt/cuda/bin",
    "/usr/local/nvidia/bin",
    "/usr/lib/wsl/lib",
    "/opt/rocm/bin",
    "/opt/rocm/core-*/bin",
    "/opt/rocm-*/bin",
    "/opt/nvidia/nsight-systems*/*/bin",
    "/opt/nvidia/nsight-compute/*",
    "/opt/nvidia/hpc_sdk/*/*/compilers/bin",
    "/usr/local/NVIDIA-Nsight-Compute*",
    "/usr/local/cuda*/nsight-compute-*",
    "/usr/local/bin",
    "~/.local/bin",
    "~/.cargo/bin",
    # Last, since it is a cut-down copy: Nsight Compute carries an nsys of its own.
    "/opt/nvidia/nsight-compute/*/host/target-linux-*",
    "/usr/local/cuda*/nsight-compute-*/host/target-linux-*",
)
_PYTHON_FOLDERS = (
    "$VIRTUAL_ENV/bin",
    "$CONDA_PREFIX/bin",
    "~/*/bin",
    "~/.venv/bin",
    "~/*/.venv/bin",
    "~/*/venv/bin",
    "~/*/envs/*/bin",
    "~/.conda/envs/*/bin",
    "~/.virtualenvs/*/bin",
    "/opt/*/bin",
    "/opt/*/.venv/bin",
    "/opt/*/venv/bin",
    "/opt/*/envs/*/bin",
    "/venv/bin",
    "/venv/*/bin",
    "~/.pyenv/versions/3.*/bin",
    "/usr/local/bin",
    "/usr/bin",
)


def tool_folders(extra: Iterable[str] = ()) -> list[str]:
    return _folders(extra, _TOOL_FOLDERS)


def pythons(extra: Iterable[str] = ()) -> list[str]:
    """Interpreters in order of preference, one for each folder."""
    found = (which("python3", [folder]) or which("python", [folder]) for folder in _folders(extra, _PYTHON_FOLDERS))
    return list({os.path.realpath(os.path.dirname(path)): path for path in found if path}.values())


def which(name: str, folders: Iterable[str]) -> str | None:
    paths = (os.path.join(folder, name) for folder in folders if folder)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def resolve(name: str, path: str) -> str:
    """A program's absolute path, from PATH or the usual places. Unknown names stay as they are."""
    return name if "/" in name else which(name, path.split(os.pathsep)) or which(name, tool_folders()) or name


def same_python(first: str | None, second: str) -> bool:
    """The same file is not enough: its folder decides which packages it sees."""
    if first is None or os.path.dirname(first) != os.path.dirname(second):
        return False
    return os.path.realpath(first) == os.path.realpath(second)


def _folders(extra: Iterable[str], patterns: Iterable[str]) -> list[str]:
    folders = [*map(os.path.expanduser, extra), *os.environ.get("PATH", os.defpath).split(os.pathsep)]
    # CHISEL_SEARCH=path on the target keeps chisel to PATH and the host's configured folders.
    if os.environ.get("CHISEL_SEARCH") != "path":
        for pattern in patterns:
            folders += sorted(glob.glob(os.path.expanduser(os.path.expandvars(pattern))), key=_version, reverse=True)
    return [folder for folder in dict.fromkeys(folders) if os.path.isabs(folder) and os.path.isdir(folder)]


def _version(path: str) -> tuple[list[int], str]:
    return [int(number) for number in re.findall(r"\d+", path)], path
