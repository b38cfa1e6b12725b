"""What a Python file defines, read without running it: the laptop may have no PyTorch, and never runs a candidate."""

import ast
import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from chisel.errors import UsageError

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
_MOST_BYTES = 8 << 20


class SourceError(UsageError):
    """A fault of one file, which is named as it was typed."""

    def __init__(self, typed: str, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.typed = typed


class Source:
    def __init__(self, path: Path, typed: str) -> None:
        self.path, self.typed = path, typed
        if path.suffix.lower() != ".py" or not path.is_file() or path.stat().st_size > _MOST_BYTES:
            hint = "Call CUDA from one with torch.utils.cpp_extension; `chisel new` makes a start."
            raise SourceError(typed, f"{typed} is not a Python source file.", hint)
        data = path.read_bytes()
        if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
            raise SourceError(typed, f"{typed} is saved as UTF-16, which Python cannot run.", "Save it as UTF-8.")
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(data, typed)
        except (SyntaxError, ValueError, RecursionError) as error:
            line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
            message = f"{typed}{line} is not valid Python: {getattr(error, 'msg', error)}."
            raise SourceError(typed, message, "Correct that line.") from error
        nodes = list(_outer(self.tree))
        self.defined = [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        self.assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        aliases = (alias for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names)
        self.names = {*self.defined, *self.assigned, *(alias.asname or alias.name for alias in aliases)}

    def ending_in(self, *suffixes: str) -> list[str]:
        """Returns the public names with these endings.

        Undecorated functions win, since a jitted one is no entry point.
        """
        found = sorted(name for name in self.names if name.endswith(suffixes))
        found = [name for name in found if not name.startswith("_")] or found
        decorated = {node.name for node in self.tree.body if isinstance(node, ast.FunctionDef) and node.decorator_list}
        return [name for name in found if name in self.defined and name not in decorated] or found

    def literal(self, name: str, given: dict[str, str]) -> object:
        """Evaluates a constant, which may use earlier ones that `given` overrides.

        Otherwise this returns its source.
        """
        texts: dict[str, str] = {}
        for node in self.tree.body:
            if isinstance(node, ast.Assign):
                (target, *_), value = node.targets, node.value
                pairs = [(target, value)]
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    pairs = list(zip(target.elts, value.elts, strict=False))
                for one, part in pairs:
                    text = re.sub(
                        r"(?<![\w.'\"])[A-Za-z_]\w*", lambda word: texts.get(word[0], word[0]), ast.unparse(part)
                    )
                    texts[ast.unparse(one)] = given.get(ast.unparse(one), text[:200])
        with contextlib.suppress(KeyError, ValueError, SyntaxError, TypeError):
            return ast.literal_eval(texts[name])
        return texts.get(name)

    def texts(self) -> list[str]:
        nodes = ast.walk(self.tree)
        return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _outer(node: ast.AST) -> Iterator[ast.AST]:
    """Walks the nodes without entering functions or classes."""
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _outer(child)
