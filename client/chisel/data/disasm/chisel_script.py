"""Runs a script for `chisel disasm`, and saves what its compilers would not: Triton's constants, CuTe DSL's variants.

It runs on the target, so it keeps to the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import runpy
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _instances(class_name: str) -> list[Any]:
    """Finds objects by class name, since these classes move between Triton's modules from version to version."""
    kinds = {type(found) for found in gc.get_objects()}
    wanted = {
        kind
        for kind in kinds
        if any(base.__name__ == class_name and base.__module__.startswith("triton.") for base in kind.__mro__)
    }
    return [found for found in gc.get_objects() if type(found) in wanted]


def _constants(source: Any) -> dict[str, Any]:
    """Those declared tl.constexpr. Versions key them by name, by position, or by a path that starts with that."""
    parameters = source.fn.params
    declared = {parameter.name for parameter in parameters if parameter.is_constexpr}
    named = {
        key if isinstance(key, str) else parameters[key[0] if isinstance(key, tuple) else key].name: value
        for key, value in source.constants.items()
    }
    return {name: value for name, value in named.items() if name in declared}


def _note(kernel: Any, tuners: list[Any]) -> dict[str, Any]:
    constants = _constants(kernel.src)
    settings = {**constants, **kernel.metadata._asdict()}
    choices = [
        {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
        for tuner in tuners
        if tuner.base_fn is kernel.src.fn.fn
        for config in tuner.cache.values()
    ]
    chosen = any(all(settings.get(name) == value for name, value in choice.items()) for choice in choices)
    return {"constants": {name: str(value) for name, value in constants.items()}, "chosen": chosen if choices else None}


def _write_notes(path: str) -> None:
    triton, notes, tuners = sys.modules.get("triton"), {}, _instances("Autotuner")
    for kernel in _instances("CompiledKernel"):
        # None of this is Triton's public interface, and the listing does without it.
        with contextlib.suppress(Exception):
            notes[kernel.hash] = _note(kernel, tuners)
    folder = os.path.dirname(triton.__file__) if triton and triton.__file__ else None
    with open(path, "w") as file:
        json.dump({"folder": folder, "kernels": notes}, file, indent=1)


class _CuteDumps:
    """Keeps each variant's dump. CuTe DSL writes all under one name, and reads each back at once."""

    def __init__(self, folder: str) -> None:
        self._folder, self._is_copying = Path(folder), False
        self._found: dict[bytes, bytes] = {}  # PTX by cubin

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not self._is_copying and str(arguments[0]).endswith(".cubin"):
            self._copy()

    def _copy(self) -> None:
        self._is_copying = True
        for cubin in sorted(self._folder.glob("*.cubin")):
            with contextlib.suppress(OSError):
                self._found.setdefault(cubin.read_bytes(), cubin.with_suffix(".ptx").read_bytes())
        self._is_copying = False

    def save(self) -> None:
        self._copy()
        self._is_copying = True
        for path in self._folder.glob("*.cubin"):
            path.unlink()
        for number, (cubin, ptx) in enumerate(self._found.items()):
            (self._folder / f"{number:05}.cubin").write_bytes(cubin)
            (self._folder / f"{number:05}.ptx").write_bytes(ptx.rstrip(b"\0"))


def _hide_warnings_about(words: str) -> None:
    """A warning filter would not work, since CuTe DSL puts its own filter first."""
    show = warnings.showwarning

    def show_others(message: Warning | str, *rest: Any, **named: Any) -> None:
        if words not in str(message):
            show(message, *rest, **named)

    setattr(warnings, "showwarning", show_others)  # noqa: B010


def main() -> None:
    path, process = os.environ.pop("CHISEL_DISASM_NOTES"), os.getpid()
    del sys.argv[0]
    dumps = _CuteDumps(os.environ["CUTE_DSL_DUMP_DIR"])
    if find_spec("cutlass"):  # a hook slows the script
        sys.addaudithook(dumps.hear)
    _hide_warnings_about("CUTE_DSL_KEEP_")  # chisel_disasm.sh sets these for older versions
    kept = []  # the script's variables hold its kernels
    try:
        kept.append(runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__"))
    finally:
        if os.getpid() == process:
            dumps.save()
            _write_notes(path)


if __name__ == "__main__":
    main()
