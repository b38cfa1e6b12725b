"""Which functions are followed: all of the user's, and the few of libraries that say what a step is doing."""

from __future__ import annotations

import functools
import os
import re
import sys
from types import CodeType
from typing import NamedTuple

FORWARD, BACKWARD, OPTIMIZER = "forward", "backward", "wrapper"
LOADER, LOADER_WORKER, COMPILER = "_next_data", "_worker_loop", "_compile"
_OF_ANY_LIBRARY = {FORWARD, "generate", "_sample", "_beam_search", "training_step", "_inner_training_loop"}
_OF_PYTORCH = {
    BACKWARD: "torch/autograd/__init__.py",
    LOADER_WORKER: "torch/utils/data/_utils/worker.py",
    LOADER: "torch/utils/data/dataloader.py",
    OPTIMIZER: "torch/optim/optimizer.py",  # around every optimizer's step
    COMPILER: "torch/_dynamo/convert_frame.py",
}
NAMES = frozenset({*_OF_ANY_LIBRARY, *_OF_PYTORCH})

_PACKAGES = re.compile(r".*/(?:site|dist)-packages/")
_WORKSPACE = re.compile(r"/workspaces/[^/]+/\d+/")
_GENERATED = re.compile(r"/\.?caches?/|torchinductor|/opt/rocm")
_NOT_THE_USERS = tuple(
    os.path.realpath(folder) + "/" for folder in (os.path.dirname(os.__file__), os.path.dirname(__file__) + "/..")
)


class Function(NamedTuple):
    file: str  # a library's is given from its package down
    name: str  # with its class
    is_users: bool

    @property
    def has_lines(self) -> bool:
        """Of PyTorch's own functions, only the start and the end matter. They are most of the calls."""
        return self.is_users or not self.file.startswith("torch/")


@functools.lru_cache(maxsize=None)
def users_path(file: str) -> str | None:
    """Returns the absolute path, if the file is the user's own."""
    if not file.endswith(".py") or _PACKAGES.match(file):
        return None
    path = os.path.realpath(file)
    if _PACKAGES.match(path) or path.startswith(_NOT_THE_USERS):
        return None
    return path if _WORKSPACE.search(path) or not _GENERATED.search(path) else None


def within_packages(file: str) -> str:
    return _PACKAGES.sub("", file)


def describe(code: CodeType) -> Function | None:
    """Returns None for a function that is not followed."""
    if sys.version_info < (3, 11) and _takes_its_locals(code):
        return None  # tracing would keep refilling the dictionary that it got
    if path := users_path(code.co_filename):
        return Function(path, _name(code), True)
    file = within_packages(code.co_filename)
    if file != code.co_filename and (code.co_name in _OF_ANY_LIBRARY or _OF_PYTORCH.get(code.co_name) == file):
        return Function(file, _name(code), False)
    return None


def _takes_its_locals(code: CodeType) -> bool:
    if code.co_name == "<module>" or {"locals", "vars"}.isdisjoint(code.co_names):
        return False
    return bool(re.search(r"\b(locals|vars)\(\s*\)", _source(code.co_filename)))


def _name(code: CodeType) -> str:
    if sys.version_info >= (3, 11):
        return code.co_qualname
    above = _source(code.co_filename).split("\n")[: code.co_firstlineno]
    depth = len(above[-1]) - len(above[-1].lstrip())
    owners = (re.match(r"( *)(class|def) (\w+)", line) for line in reversed(above))
    owner = next((found for found in owners if found and len(found[1]) < depth), None)
    return f"{owner[3]}.{code.co_name}" if owner and owner[2] == "class" else code.co_name


@functools.lru_cache(maxsize=None)
def shares_variables(path: str) -> bool:
    """Whether threads of this file may assign to each other's local variables."""
    return bool(re.search(r"(?m)^\s*nonlocal\b", _source(path)) and re.search("(?i)thread", _source(path)))


def user_calls_the_profiler() -> bool:
    """Whether any file of the user's that is loaded mentions PyTorch's profiler or its ranges."""
    spaces = (vars(module) for module in list(sys.modules.values()) if type(module) is type(sys))
    paths = filter(None, (users_path(str(space.get("__file__"))) for space in spaces))
    return any(re.search(r"\brecord_function\b|(torch|autograd)\.profiler\b", _source(path)) for path in paths)


@functools.lru_cache(maxsize=8)
def _source(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
