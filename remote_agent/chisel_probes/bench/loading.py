"""Imports the user's files so that every worker sees the same constants, random ones included."""

from __future__ import annotations

import ast
import hashlib
import importlib.machinery
import importlib.util
import os
import sys
import zlib
from types import ModuleType
from typing import Any, Callable, Iterator, Sequence

_RESEED = "__chisel_reseed__"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_SET_UP = ("sys.path", "os.environ")  # what imports may depend on


class Importer:
    """It also loads the modules that lie beside the file, so `--set` reaches a reference that is imported."""

    def __init__(self, constants: dict[str, str], reseed: Callable[[int], object]) -> None:
        self._constants, self._reseed = constants, reseed
        self._folder = ""
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        """Of the code that has run, without comments and layout."""
        return self._hash.hexdigest()[:12]

    def load(self, path: str, only: Sequence[str] = ()) -> ModuleType:
        """With `only`, just the statements that those names depend on are run."""
        path = os.path.abspath(path)
        self._folder = os.path.dirname(path)
        sys.path.insert(0, self._folder)
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        name = os.path.splitext(os.path.basename(path))[0]
        name = f"{name}_" if name in sys.modules or _is_installed(name, self._folder) else name
        spec = importlib.util.spec_from_file_location(
            name, path, loader=importlib.machinery.SourceFileLoader(name, path)
        )
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        self._run(module, only)
        return module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, [self._folder]) if path is None else None
        if spec is None or not (spec.origin or "").endswith(".py"):
            return None
        spec.loader.exec_module = self._run
        return spec

    def _run(self, module: ModuleType, only: Sequence[str] = ()) -> None:
        path = str(module.__file__)
        with open(path, "rb") as file:
            tree = ast.parse(file.read(), path)
        tree.body = needed(tree.body, only) if only else tree.body
        self._hash.update(ast.dump(tree).encode())
        tree.body = [made for statement in tree.body for made in self._prepared(statement)]
        module.__dict__[_RESEED] = self._reseed
        exec(compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True), module.__dict__)

    def _prepared(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        # By its own text, so that it draws the same numbers whatever else was run or left out.
        if not isinstance(statement, (*_DEFINITIONS, *_IMPORTS)) and any(map(_is_call, ast.walk(statement))):
            yield _at(statement, f"{_RESEED}({zlib.crc32(ast.dump(statement).encode())})")
        yield statement
        if not isinstance(statement, (*_DEFINITIONS, *_IMPORTS)):
            for name in bound(statement) & self._constants.keys():
                value = self._constants[name]
                is_wrapped = "constexpr" in _callee(getattr(statement, "value", None))
                yield _at(statement, f"{name} = type({name})({value})" if is_wrapped else f"{name} = {value}")


def _is_installed(name: str, folder: str) -> bool:
    """A file named triton.py, say, must not take the place of what it imports."""
    return importlib.machinery.PathFinder.find_spec(name, [path for path in sys.path if path != folder]) is not None


def _is_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call)


def _callee(node: ast.AST | None) -> str:
    return _dotted(node.func) if isinstance(node, ast.Call) else ""


def _at(statement: ast.stmt, code: str) -> ast.stmt:
    made = ast.parse(code).body[0]
    for node in ast.walk(made):
        ast.copy_location(node, statement)
    return made


def needed(statements: list[ast.stmt], names: Sequence[str]) -> list[ast.stmt]:
    """Those that make or change these names, and what they use. A change to an imported module is left out."""
    statements = [statement for statement in statements if not _is_main_guard(statement)]
    imported = {
        name for top in statements for node in _outer(top) if isinstance(node, _IMPORTS) for name in bound(node)
    }
    wanted = set(names)
    kept: set[int] = set()
    while True:
        before = len(kept)
        for index, statement in enumerate(statements):
            touched = _touched(statement)
            changed = {path.partition(".")[0] for path in touched} - imported
            is_set_up = any(path.startswith(_SET_UP) for path in touched) or _is_wholesale(statement)
            if index not in kept and (is_set_up or (bound(statement) | changed) & wanted):
                kept.add(index)
                wanted |= _free(statement)
        if len(kept) == before:
            return [statements[index] for index in sorted(kept)]


def bound(statement: ast.AST) -> set[str]:
    """The module's names that it assigns."""
    names = set()
    for node in _outer(statement):
        if isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, _IMPORTS):
            names |= {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _outer(node: ast.AST) -> Iterator[ast.AST]:
    """Without what has a scope of its own."""
    yield node
    if not isinstance(node, (*_DEFINITIONS, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _outer(child)


def _free(statement: ast.stmt) -> set[str]:
    """A function's own variable is not the module's of the same name."""
    nodes = list(ast.walk(statement))
    used = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    if not isinstance(statement, ast.FunctionDef):
        return used
    own = {node.arg for node in ast.walk(statement.args) if isinstance(node, ast.arg)}
    own |= {name for inner in statement.body for name in bound(inner)}
    own -= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    own -= {node.id for node in ast.walk(statement.args) if isinstance(node, ast.Name)}
    return used - own


def _touched(statement: ast.stmt) -> set[str]:
    """What it may change in place: `a.b = 1`, `a[0] = 1`, `a.fill_(1)`, `init(a)`, or a bare `set_up()`."""
    found = set()
    for node in _outer(statement):
        if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store):
            found.add(_dotted(node))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            called = _dotted(node.value.func)
            in_place = node.value.args[:1] if called.endswith("_") else []
            found |= {called, *map(_dotted, in_place)}
    return found


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, (ast.Subscript, ast.Call)):
        return _dotted(node.value if isinstance(node, ast.Subscript) else node.func)
    return node.id if isinstance(node, ast.Name) else ""


def _is_wholesale(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and (
        statement.module == "__future__" or statement.names[0].name == "*"
    )


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "'__main__'" in ast.dump(statement.test)
