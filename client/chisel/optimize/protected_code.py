"""The part of a candidate's file that a proposal may not change: its reference, its inputs, and what they use.

The harness takes those from the original in any case. This keeps the winning file true to what was measured.
"""

import ast
import copy
import warnings

from chisel.benchmark.entry_points import MAKERS, EntryPoints
from chisel_probes.bench.pruning import bound, needed

_DECLARED = ("DEFAULT_SHAPE", "DEFAULT_DTYPE")


class ProtectedCode:
    def __init__(self, entry_points_found: EntryPoints, source: str) -> None:
        reference, is_shared = entry_points_found.sides["reference"], entry_points_found.is_shared
        makers = [
            name
            for name in MAKERS[entry_points_found.form][0]
            if entry_points_found.makers.get(name) != "reference" or is_shared
        ]
        self._roots = [*makers, *([str(reference.entry)] if is_shared else []), *_DECLARED]
        self._source, self._original = source, needed(_parse(source), self._roots)
        self.names: set[str] = set().union(*map(bound, filter(_is_own, self._original)))

    def completed(self, source: str) -> str:
        """Adds the protected code that a proposal left out, as early in the file as its dependencies allow."""
        present, lines = set().union(*map(bound, _parse(source))), self._source.splitlines()
        for missing in (one for one in self._original if bound(one) - present and not _is_first(one)):
            statements = _parse(source)
            earlier = [one for one in statements if _is_first(one) or bound(one) & _mentioned(missing)]
            place = max((one.end_lineno or 0 for one in earlier), default=0)
            start = min(node.lineno for node in (missing, *getattr(missing, "decorator_list", ())))
            theirs = source.splitlines()
            source = "\n".join([*theirs[:place], *lines[start - 1 : missing.end_lineno], *theirs[place:], ""])
        return source

    def changed(self, source: str) -> list[str]:
        """The names whose definitions differ."""
        statements = _parse(source)
        sides = (self._original, needed(statements, self._roots))
        ours, theirs = ({_dump(one): one for one in found if _is_own(one)} for found in sides)
        differing = [(ours | theirs)[key] for key in ours.keys() ^ theirs.keys()]
        used = set().union(*map(_mentioned, ours.values())) | set(self._roots)
        before, after = _imports(self._original), _imports(statements)
        rebound = {name for name in used & before.keys() if after.get(name) != before[name]}
        return sorted(rebound.union(*(bound(one) or self.names & _mentioned(one) for one in differing)))


def fingerprint(source: str) -> str:
    """The same whatever the comments and the layout."""
    return "".join(map(_dump, _parse(source)))


def _dump(statement: ast.stmt) -> str:
    """Without docstrings."""
    statement = copy.deepcopy(statement)
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
    return ast.dump(statement)


def _imports(statements: list[ast.stmt]) -> dict[str, str]:
    """What each imported name stands for."""
    found = {}
    for one in statements:
        if isinstance(one, ast.Import | ast.ImportFrom):
            for alias in one.names:
                if isinstance(one, ast.ImportFrom):
                    found[alias.asname or alias.name] = f"{one.module}.{alias.name}"
                else:
                    top = alias.name.partition(".")[0]
                    found[alias.asname or top] = alias.name if alias.asname else top
    return found


def _is_first(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")


def _parse(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source).body


def _mentioned(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _is_own(statement: ast.stmt) -> bool:
    return not isinstance(statement, ast.Import | ast.ImportFrom)
