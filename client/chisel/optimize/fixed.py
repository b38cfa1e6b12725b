"""The part of a candidate's file that a proposal may not change: its reference, its inputs, and what they use.

The harness takes those from the original in any case. This keeps the winning file true to what was measured.
"""

import ast
import warnings

from chisel.benching.entrants import Entrants
from chisel_probes.bench.pruning import bound, needed

_DECLARED = ("DEFAULT_SHAPE", "DEFAULT_DTYPE")


class Fixed:
    def __init__(self, entrants: Entrants, source: str) -> None:
        reference, is_shared = entrants.sides["reference"], entrants.is_shared
        makers = [name for name, role in entrants.makers.items() if role == "candidate" or is_shared]
        self._roots = [*makers, *[str(reference.entry)] * is_shared, *_DECLARED]
        self._source, self._original = source, self._statements(source)
        self.names: set[str] = set().union(*map(bound, filter(_is_own, self._original)))

    def completed(self, source: str) -> str:
        """A proposal that leaves some of it out gets the original's."""
        present = set().union(*map(bound, _parse(source)))
        missing = [statement for statement in self._original if bound(statement) - present]
        missing = [one for one in missing if not (isinstance(one, ast.ImportFrom) and one.module == "__future__")]
        lines = self._source.splitlines()
        starts = [min(node.lineno for node in (one, *getattr(one, "decorator_list", ()))) for one in missing]
        parts = ["\n".join(lines[start - 1 : one.end_lineno]) for start, one in zip(starts, missing, strict=True)]
        return "\n\n\n".join([source.rstrip("\n"), *dict.fromkeys(parts)]) + "\n" if parts else source

    def changed(self, source: str) -> list[str]:
        """The names whose definitions differ."""
        ours, theirs = (
            {ast.dump(one): one for one in found if _is_own(one)}
            for found in (self._original, self._statements(source))
        )
        differing = [(ours | theirs)[key] for key in ours.keys() ^ theirs.keys()]
        return sorted(set().union(*(bound(one) or self.names & _mentioned(one) for one in differing)))

    def _statements(self, source: str) -> list[ast.stmt]:
        return needed(_parse(source), self._roots)


def fingerprint(source: str) -> str:
    """The same whatever the comments and the layout."""
    return "".join(map(ast.dump, _parse(source)))


def _parse(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source).body


def _mentioned(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _is_own(statement: ast.stmt) -> bool:
    return not isinstance(statement, ast.Import | ast.ImportFrom)
