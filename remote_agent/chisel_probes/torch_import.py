"""Calls a hook once an unedited program has imported torch, or before it calls one of torch's functions."""

from __future__ import annotations

import functools
import importlib.util
import sys
from typing import Any, Callable


class _TorchFinder:
    def __init__(self, attach: Callable[[Any], None], title: str) -> None:
        self._attach, self._title, self._is_looking = attach, title, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "torch" or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec and spec.loader:
            spec.loader.exec_module = functools.partial(self._execute, spec.loader.exec_module)
        return spec

    def _execute(self, real: Callable[[Any], None], module: Any) -> None:
        real(module)
        if module.__name__ == "torch" and self in sys.meta_path:
            sys.meta_path.remove(self)
            try:
                self._attach(module)
            except AttributeError as error:
                print(f"chisel: {self._title} failed: {error}", file=sys.stderr)


def after_import(attach: Callable[[Any], None], title: str) -> None:
    sys.meta_path.insert(0, _TorchFinder(attach, title))


def before(owner: Any, name: str, action: Callable[[], None]) -> None:
    real = getattr(owner, name)

    def wrapper(*arguments: Any, **options: Any) -> Any:
        action()
        return real(*arguments, **options)

    setattr(owner, name, wrapper)
