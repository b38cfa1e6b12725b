"""Proposals that only change the file's own constants."""

import ast
import itertools
import math
import re

from chisel.benchmark import cases
from chisel.errors import UsageError
from chisel.optimize.proposers.base import Brief, Proposal

_MOST_POINTS = 100_000
_VALUE = re.compile(r"(?:\([^()]*\)|\[[^][]*\]|[^,])+")  # a comma inside brackets parts nothing


class Tuner:
    """From a parent, it tries the untried point that differs in the fewest constants, and of those the furthest."""

    name = "--tune"
    writes_code = False

    def __init__(self, options: tuple[str, ...], source: str, fixed: set[str]) -> None:
        """`fixed` are the names that the reference or the inputs depend on, or that --set gives."""
        self._source, self._places = source, _places(source)
        self._choices: dict[str, list[str]] = {}
        for name, _, listed in (option.partition("=") for option in options):
            name, values = (
                name.strip(),
                [cases.as_python(name, word.strip(), "--tune") for word in _VALUE.findall(listed)],
            )
            if not values:
                raise UsageError(f"--tune {name} has no values.", "Write --tune NAME=V1,V2.")
            if name not in self._places:
                hint = f"Those at the top of it are: {', '.join(self._places) or 'none'}."
                raise UsageError(f"--tune {name}: the candidate has no such constant.", hint)
            if name in fixed:
                message = f"--tune {name}: that constant is part of the reference or the inputs, or --set fixes it."
                raise UsageError(message, "Give the kernel a constant of its own.")
            self._choices[name] = list(dict.fromkeys([*self._choices.get(name, []), *values]))
        self.size: int = math.prod(map(len, self._choices.values()))
        if self.size > _MOST_POINTS:
            raise UsageError(f"--tune names {self.size:,} combinations.", f"Keep it under {_MOST_POINTS:,}.")
        self._original = {name: ast.unparse(self._places[name][-1]) for name in self._choices}

    def propose(self, brief: Brief) -> Proposal | None:
        tried = {tuple((variant.constants or self._original).values()) for variant in brief.variants}
        start = brief.parent.constants or self._original
        untried = (point for point in itertools.product(*self._choices.values()) if point not in tried)
        best = min(untried, key=lambda point: self._distance(start, point), default=None)
        if best is None:
            return None
        constants = dict(zip(self._choices, best, strict=True))
        return Proposal(
            self._rewritten(constants), idea=", ".join(map("=".join, constants.items())), constants=constants
        )

    def _distance(self, start: dict[str, str], point: tuple[str, ...]) -> tuple[int, int]:
        steps = [
            abs(values.index(value) - (values.index(start[name]) if start[name] in values else -1))
            for (name, values), value in zip(self._choices.items(), point, strict=True)
        ]
        return sum(map(bool, steps)), -sum(steps)

    def _rewritten(self, constants: dict[str, str]) -> str:
        """Only the values change, so that the winner is the user's file with its comments."""
        data = self._source.encode()  # the parser counts columns in bytes
        starts = [0, *itertools.accumulate(map(len, data.splitlines(keepends=True)))]
        edits = [(node, value) for name, value in constants.items() for node in self._places[name]]
        for node, value in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
            end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
            data = data[: starts[node.lineno - 1] + node.col_offset] + value.encode() + data[end:]
        return data.decode()


def _places(source: str) -> dict[str, list[ast.expr]]:
    found: dict[str, list[ast.expr]] = {}
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            pairs = [(target, statement.value) for target in targets if len(targets) == 1]
            if pairs and isinstance(targets[0], ast.Tuple) and isinstance(statement.value, ast.Tuple):
                pairs = list(zip(targets[0].elts, statement.value.elts, strict=False))
            for target, value in pairs:
                is_wrapped = isinstance(value, ast.Call) and "constexpr" in ast.unparse(value.func) and value.args
                if isinstance(target, ast.Name):
                    found.setdefault(target.id, []).append(value.args[0] if is_wrapped else value)  # type: ignore[attr-defined]
    return found
