"""Which statements of a file some of its names depend on. It is read, and not run."""

from __future__ import annotations

import ast
from typing import Iterator, Sequence

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_SET_UP = ("sys.path", "os.environ", "torch.set_default_")  # what imports and inputs may depend on


def needed(statements: list[ast.stmt], names: Sequence[str]) -> list[ast.stmt]:
    """Those that make or change these names, and what they use. A change to an imported module is left out."""
    statements = [statement for statement in statements if not _is_main_guard(statement)]
    imported = {name for top in statements for node in _outer(top) if isinstance(node, IMPORTS) for name in bound(node)}
    effects = {one.name: _effects(one) for one in statements if isinstance(one, ast.FunctionDef)}
    wanted = set(names)
    kept: set[int] = set()
    while True:
        before = len(kept)
        for index, statement in enumerate(statements):
            decorators = set(map(_dotted, getattr(statement, "decorator_list", ())))
            touched = _touched(statement) | {name for name in decorators if "." in name}
            for name in decorators | set(map(callee, _outer(statement))):
                touched |= effects.get(name, set())
            changed = {path.partition(".")[0] for path in touched} - imported
            changed |= (
                {"torch.ops"}
                if any("custom_op" in path or "torch.library" in path for path in touched | decorators)
                else set()
            )
            is_set_up = any(path.startswith(_SET_UP) for path in touched) or _is_wholesale(statement)
            if index not in kept and (is_set_up or (bound(statement) | changed) & wanted):
                kept.add(index)
                wanted |= _free(statement) | ({"torch.ops"} & set(map(_dotted, ast.walk(statement))))
        if len(kept) == before:
            return [statements[index] for index in sorted(kept)]


def _effects(function: ast.FunctionDef) -> set[str]:
    """The module's names that a call of it may assign or change."""
    nodes = list(ast.walk(function))
    changed = {
        path.partition(".")[0]
        for node in nodes
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.Expr))
        for path in _touched(node)
    }
    return (changed & _free(function)) | {name for node in nodes if isinstance(node, ast.Global) for name in node.names}


def callee(node: ast.AST | None) -> str:
    return _dotted(node.func) if isinstance(node, ast.Call) else ""


def bound(statement: ast.AST) -> set[str]:
    """The module's names that it assigns."""
    names = set()
    for node in _outer(statement):
        if isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, IMPORTS):
            names |= {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _outer(node: ast.AST) -> Iterator[ast.AST]:
    """Without what has a scope of its own."""
    yield node
    if not isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _outer(child)


def _free(statement: ast.stmt) -> set[str]:
    """A function's own variable is not the module's of the same name."""
    nodes = list(ast.walk(statement))
    used = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    if isinstance(statement, ast.ClassDef):
        head = [*statement.bases, *statement.decorator_list, *(keyword.value for keyword in statement.keywords)]
        return set().union(*map(_free, [*map(ast.Expr, head), *statement.body]))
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
