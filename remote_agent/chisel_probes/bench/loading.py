"""Imports the user's files so that every worker sees the same constants, random ones included."""

from __future__ import annotations

import ast
import collections
import hashlib
import importlib.machinery
import importlib.util
import os
import sys
import zlib
from types import ModuleType
from typing import Any, Callable, Iterator, Sequence

from chisel_probes.bench.pruning import DEFINITIONS, IMPORTS, bound, callee, needed

_RESEED = "__chisel_reseed__"


class Importer:
    """It also loads the modules that lie beside the file, so `--set` reaches a reference that is imported."""

    def __init__(self, constants: dict[str, str], reseed: Callable[[int], object], is_pruned: bool) -> None:
        """`is_pruned`: some worker runs only part of a file, so the file's own seed would not keep them in step."""
        self._constants, self._reseed, self._is_pruned = constants, reseed, is_pruned
        self._folder = ""
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        """Of the code that has run, without comments and layout."""
        return self._hash.hexdigest()[:12]

    def load(self, path: str, only: Sequence[str] = ()) -> ModuleType:
        """With `only`, just the statements that those names depend on are run."""
        path = os.path.abspath(path)
        self._folder, name = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0]
        while os.path.isfile(os.path.join(self._folder, "__init__.py")) and self._folder != os.getcwd():
            self._folder, name = os.path.dirname(self._folder), f"{os.path.basename(self._folder)}.{name}"
        sys.path.insert(0, self._folder)
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        name = f"{name}_" if name in sys.modules or _is_installed(name, self._folder) else name
        spec = importlib.util.spec_from_file_location(
            name, path, loader=importlib.machinery.SourceFileLoader(name, path)
        )
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        self._run(module, only)
        return module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        ours = [folder for folder in path or [self._folder] if f"{folder}/".startswith(f"{self._folder}/")]
        is_ours = ours and not any("site-packages" in folder for folder in ours)
        spec: Any = importlib.machinery.PathFinder.find_spec(name, ours) if is_ours else None
        if spec is None or not (spec.origin or "").endswith(".py"):
            return None
        spec.loader.exec_module = self._run
        return spec

    def _run(self, module: ModuleType, only: Sequence[str] = ()) -> None:
        path = str(module.__file__)
        with open(path, "rb") as file:
            tree = ast.parse(file.read(), path)
        tree.body = needed(tree.body, only) if only else tree.body
        given = {name: self._constants[name] for name in sorted(bound(tree) & self._constants.keys())}
        self._hash.update(f"{ast.dump(tree)}{given}".encode())
        tree.body = list(self._prepared(tree.body))
        module.__dict__[_RESEED] = self._reseed
        exec(compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True), module.__dict__)

    def _prepared(self, statements: list[ast.stmt]) -> Iterator[ast.stmt]:
        seen: collections.Counter[str] = collections.Counter()
        seeds_itself = False
        for statement in statements:
            is_plain = not isinstance(statement, (*DEFINITIONS, *IMPORTS))
            called = [callee(node) for node in ast.walk(statement) if isinstance(node, ast.Call) and is_plain]
            # Each statement is seeded by its own text, so it draws the same numbers whatever else was run or left out.
            if called and not seeds_itself:
                text = ast.dump(statement)
                seen[text] += 1
                yield _at(statement, f"{_RESEED}({zlib.crc32(f'{text}{seen[text]}'.encode())})")
            seeds_itself |= not self._is_pruned and any(name.endswith("manual_seed") for name in called)
            yield statement
            if is_plain:
                for name in bound(statement) & self._constants.keys():
                    value = self._constants[name]
                    is_wrapped = "constexpr" in callee(getattr(statement, "value", None))
                    yield _at(statement, f"{name} = type({name})({value})" if is_wrapped else f"{name} = {value}")


def _is_installed(name: str, folder: str) -> bool:
    """A file named triton.py, say, must not take the place of what it imports."""
    others = [path for path in sys.path if path != folder]
    return "." not in name and importlib.machinery.PathFinder.find_spec(name, others) is not None


def _at(statement: ast.stmt, code: str) -> ast.stmt:
    made = ast.parse(code).body[0]
    for node in ast.walk(made):
        ast.copy_location(node, statement)
    return made
