"""One of the user's Python files: where its calls are, and edits of it that leave every other byte as it is."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import CodePosition, MetadataWrapper, PositionProvider

_BOM = b"\xef\xbb\xbf"
_FUNCTIONS = (cst.FunctionDef, cst.Lambda, cst.ClassDef)
_SIDE_EFFECTS = (cst.Call, cst.NamedExpr, cst.Await, cst.Yield)  # the expressions that can have one


class Edit(NamedTuple):
    """Replaces a file's bytes from `start` to `end`. Edits of different fixes do not overlap, so they can be joined."""

    start: int
    end: int
    text: str  # bytes, as Latin-1. The target fills in {workers}


@dataclass(frozen=True)
class Call:
    node: cst.Call
    typed: str  # what is called, as it is written
    name: str  # the same, with the aliases of imports resolved
    first: int  # line
    last: int
    parents: tuple[cst.CSTNode, ...]  # from the module inwards

    @property
    def statement(self) -> cst.SimpleStatementLine | None:
        """The statement around it, if that has its lines to itself."""
        inner = next(one for one in reversed(self.parents) if isinstance(one, cst.BaseStatement | cst.BaseSuite))
        return inner if isinstance(inner, cst.SimpleStatementLine) and len(inner.body) == 1 else None

    @property
    def parameters(self) -> set[str]:
        """The names of those of the function that it is in."""
        own = next(
            (one.params for one in reversed(self.parents) if isinstance(one, cst.FunctionDef | cst.Lambda)), None
        )
        return {one.name.value for one in (*own.posonly_params, *own.params, *own.kwonly_params)} if own else set()

    @property
    def outermost_loop(self) -> cst.For | cst.While | None:
        """Within its own function."""
        own = itertools.takewhile(lambda one: not isinstance(one, _FUNCTIONS), reversed(self.parents))
        return next((one for one in reversed(list(own)) if isinstance(one, cst.For | cst.While)), None)


class PythonFile:
    def __init__(self, path: str, content: bytes, *, is_script: bool = False) -> None:
        """`path` is from the workspace's root. Raises ValueError for a file that is not Python."""
        try:
            wrapper = MetadataWrapper(cst.parse_module(content), unsafe_skip_copy=True)
        except (cst.ParserSyntaxError, SyntaxError, RecursionError) as error:
            raise ValueError(str(error)) from error
        self.path, self.is_script, self._module = path, is_script, wrapper.module
        self._ranges = wrapper.resolve(PositionProvider)
        self.text = wrapper.module.code
        self._encoding, self._newline = self._module.encoding.removesuffix("-sig"), self._module.default_newline
        self._lines = content.removeprefix(_BOM).splitlines(keepends=True)
        self._offsets = list(itertools.accumulate(map(len, self._lines), initial=3 if content.startswith(_BOM) else 0))
        self._nodes = list(_walk(self._module, ()))
        self.imports = dict(pair for node, _ in self._nodes for pair in _imported(node))
        self.calls = [self._call(node, parents) for node, parents in self._nodes if isinstance(node, cst.Call)]

    def _call(self, node: cst.Call, parents: tuple[cst.CSTNode, ...]) -> Call:
        typed = self.code(node.func)
        head, dot, rest = typed.partition(".")
        place = self._ranges[node]
        return Call(node, typed, self.imports.get(head, head) + dot + rest, place.start.line, place.end.line, parents)

    def code(self, node: cst.CSTNode) -> str:
        return self._module.code_for_node(node)

    def calls_of(self, *names: str) -> list[Call]:
        """Returns the calls of functions, classes or methods with these names, whatever their module."""
        return [call for call in self.calls if call.name.rpartition(".")[2] in names]

    def assignments_of(self, target: str) -> list[cst.SimpleStatementLine]:
        return [
            parents[-1]
            for node, parents in self._nodes
            if isinstance(node, cst.Assign) and isinstance(parents[-1], cst.SimpleStatementLine)
            if any(self.code(one.target) == target for one in node.targets)
        ]

    def last_of(self, statements: Sequence[cst.SimpleStatementLine]) -> cst.SimpleStatementLine | None:
        """Returns the last one, if the others lie within its block, so that it always runs after them."""
        around = [parents for node, parents in self._nodes if node in statements]
        return statements[-1] if around and all(around[-1][-1] in parents for parents in around) else None

    def passes_on(self, assignment: cst.SimpleStatementLine, name: str) -> bool:
        """Whether the rest of an assignment's block gives that variable to a function or method of this file."""
        block = next(parents[-1] for node, parents in self._nodes if node is assignment)
        own = {node.name.value for node, _ in self._nodes if isinstance(node, cst.FunctionDef)}
        return any(
            self.code(argument.value) == name
            for call in self.calls
            if call.typed.removeprefix("self.") in own
            if block in call.parents and call.first > self._ranges[assignment].end.line
            for argument in call.node.args
        )

    def line_of(self, edit: Edit) -> tuple[int, str]:
        """Returns the number and the text of the line at which an edit begins, or the call that it ends."""
        number = max(1, sum(offset <= edit.start for offset in self._offsets[:-1]))
        number = min((call.first for call in self.calls if call.last == number), default=number)
        return number, b"".join(self._lines[number - 1 : number]).decode(self._encoding).strip()

    def with_keywords(self, call: Call, values: Mapping[str, str], positional: int = 1) -> list[Edit] | None:
        """Sets keyword arguments. `positional` is how many may be given by position without being among these.

        In a value, {old} stands for an expression that the call has there already, and what follows | for the value
        where it has none, or only a constant.
        """
        arguments = call.node.args
        plain, spread = (
            [one for one in arguments if not one.keyword and one.star != "**"],
            [one for one in arguments if one.star == "**"],
        )
        if len(plain) > positional or any(one.star or _is_bare_generator(one.value) for one in plain):
            return None
        given = {one.keyword.value: one.value for one in arguments if one.keyword}
        edits = [edit for name, value in values.items() if name in given for edit in self._replace(given[name], value)]
        new = {name: value.rpartition("|")[2] for name, value in values.items() if name not in given}
        if not new:
            return edits
        if spread:  # the dictionary may hold any of them
            if len(spread) > 1 or not isinstance(spread[0].value, cst.Name | cst.Attribute | cst.Call | cst.Subscript):
                return None
            entries = "".join(f', "{name}": {value}' for name, value in new.items())
            return [*edits, *self._around(spread[0].value, "{**", entries + "}")]
        return [*edits, self._append(call, [f"{name}={value}" for name, value in new.items()])]

    def _replace(self, old: cst.BaseExpression, value: str) -> list[Edit]:
        keeping, _, constant = value.rpartition("|")
        if keeping and not (isinstance(old, cst.BaseNumber) or self.code(old) == "None"):
            return self._around(old, *keeping.split("{old}"))
        place = self._ranges[old]
        return [self._edit(self._offset(place.start), constant, self._offset(place.end))]

    def following(self, call: Call, code: str) -> Edit:
        return self._edit(self._offset(self._ranges[call.node].end), code)

    def _around(self, node: cst.CSTNode, before: str, after: str) -> list[Edit]:
        place = self._ranges[node]
        return [self._edit(self._offset(place.start), before), self._edit(self._offset(place.end), after)]

    def _append(self, call: Call, words: list[str]) -> Edit:
        """Where the arguments have a line each, so do the new ones. The target drops a comma that follows a bracket."""
        closing = self._ranges[call.node].end
        if not call.node.args:
            return self._edit(self._offset(closing) - 1, "".join(f", {word}" for word in words))
        last = call.node.args[-1]
        value = self._ranges[last.value.rpar[-1] if last.value.rpar else last.value]
        line, gap = self._ranges[last].start.line, " "
        if line > call.first:
            if isinstance(last.comma, cst.Comma) and self._ranges[last.comma].start.line < closing.line:
                lines = "".join(f"{self._indent(line)}{word},{self._newline}" for word in words)
                return self._edit(self._offsets[closing.line - 1], lines)
            rest = self._lines[value.end.line - 1].decode(self._encoding)[value.end.column :]
            if not rest.strip():  # a comment there stays beside its own argument
                gap = self._newline + self._indent(line)
        return self._edit(self._offset(value.end), "".join(f",{gap}{word}" for word in words))

    def before(self, statement: cst.CSTNode, code: str) -> Edit:
        """Adds a statement. A comment that directly precedes the other one stays with that."""
        first = self._ranges[statement].start.line
        line = first
        while line > 1 and self._lines[line - 2].lstrip().startswith(b"#"):
            line -= 1
        return self._edit(self._offsets[line - 1], f"{self._indent(first)}{code}{self._newline}")

    def after(self, statement: cst.CSTNode, code: str) -> Edit:
        place = self._ranges[statement]
        text = f"{self._indent(place.start.line)}{code}{self._newline}"
        is_ended = self._lines[place.end.line - 1].endswith((b"\n", b"\r"))
        return self._edit(self._offsets[place.end.line], text if is_ended else self._newline + text)

    def within(self, statements: Sequence[cst.CSTNode], header: str) -> list[Edit] | None:
        """Puts neighbouring statements into a new block, unless indenting them would change a string."""
        first, last = self._ranges[statements[0]].start.line, self._ranges[statements[-1]].end.line
        strings = (node for one in statements for node, _ in _walk(one, ()) if isinstance(node, cst.BaseString))
        if any("\n" in self.code(node) for node in strings if not isinstance(node, cst.ConcatenatedString)):
            return None
        unit = self._module.default_indent
        opening = self._edit(self._offsets[first - 1], f"{self._indent(first)}{header}{self._newline}{unit}")
        return [opening, *(self._edit(self._offsets[n], unit) for n in range(first, last) if self._lines[n].strip())]

    def without(self, call: Call) -> list[Edit] | None:
        """Removes a call that is a statement of its own, and an `if` that has no other purpose."""
        if not isinstance(call.parents[-1], cst.Expr):
            return None
        statement = self._guard_of(call) or call.statement
        block = call.parents[call.parents.index(statement) - 1] if statement else None
        siblings = block.body if isinstance(block, cst.IndentedBlock | cst.Module) else ()
        # Other calls of the same function may go too, and a block cannot be empty.
        may_go = {self._guard_of(one) or one.statement for one in self.calls_of(call.name.rpartition(".")[2])}
        if statement and any(one not in may_go for one in siblings):
            place = self._ranges[statement]
            return [Edit(self._offsets[place.start.line - 1], self._offsets[place.end.line], "")]
        return self._replace(call.node, "pass")

    def _guard_of(self, call: Call) -> cst.If | None:
        """Returns the `if` that holds only this call, unless its condition might have a side effect."""
        *around, body = call.parents[:-2] if call.statement else call.parents[:-1]
        guard = around[-1] if around else None
        if not isinstance(guard, cst.If) or guard.orelse or body is not guard.body or len(guard.body.body) > 1:
            return None
        if getattr(guard.body, "footer", ()):  # a comment after the call needs its block
            return None
        effects = (node for node, _ in _walk(guard.test, ()) if isinstance(node, _SIDE_EFFECTS))
        is_pure = all(isinstance(node, cst.Call) and self.code(node.func).endswith(".is_available") for node in effects)
        return guard if is_pure else None

    def at_the_top(self, code: str) -> list[Edit] | None:
        """Adds a statement after the first imports. In it, `torch` stands for that module."""
        imports = self._first_imports()
        if not imports:
            return None
        name, edits = self.torch()
        return [*edits, self.after(imports[-1], self._newline + code.replace("torch", name, 1))]

    def torch(self) -> tuple[str, list[Edit]]:
        """Returns the name under which the first imports give PyTorch, and the edit that imports it if they do not."""
        imports = self._first_imports()
        bound = dict(pair for line in imports for node in line.body for pair in _imported(node))
        if name := next((name for name, module in bound.items() if module == "torch"), None):
            return name, []
        return "torch", [self.after(imports[-1], "import torch")] if imports else []

    def _first_imports(self) -> list[cst.SimpleStatementLine]:
        """Returns the top-level imports, up to the first that loads PyTorch and those that follow it directly.

        What comes before that one may set variables that PyTorch reads as it loads.
        """
        found, has_torch = [], False
        for line in self._module.body:
            if isinstance(line, cst.SimpleStatementLine) and isinstance(line.body[0], cst.Import | cst.ImportFrom):
                found.append(line)
                has_torch |= any("torch" in module for node in line.body for _, module in _imported(node))
            elif has_torch:
                break
        return found

    def _indent(self, line: int) -> str:
        text = self._lines[line - 1].decode(self._encoding)
        return text[: len(text) - len(text.lstrip(" \t"))]

    def _offset(self, position: CodePosition) -> int:
        start = self._lines[position.line - 1].decode(self._encoding)[: position.column]
        return self._offsets[position.line - 1] + len(start.encode(self._encoding))

    def _edit(self, start: int, text: str, end: int | None = None) -> Edit:
        return Edit(start, start if end is None else end, text.encode(self._encoding).decode("latin-1"))


def _walk(node: cst.CSTNode, parents: tuple[cst.CSTNode, ...]) -> Iterator[tuple[cst.CSTNode, tuple[cst.CSTNode, ...]]]:
    pending = [(node, parents)]
    while pending:
        node, parents = pending.pop()
        yield node, parents
        inner = (*parents, node)
        pending += [(child, inner) for child in reversed(node.children)]


def _imported(node: cst.CSTNode) -> Iterator[tuple[str, str]]:
    """Yields each name that an import binds, with what it stands for."""
    if isinstance(node, cst.Import):
        for alias in node.names:
            package = alias.evaluated_name.partition(".")[0]
            yield (alias.evaluated_alias, alias.evaluated_name) if alias.evaluated_alias else (package, package)
    elif isinstance(node, cst.ImportFrom) and not isinstance(node.names, cst.ImportStar):
        module = get_full_name_for_node(node.module) if node.module else ""
        for alias in node.names:
            yield alias.evaluated_alias or alias.evaluated_name, f"{module}.{alias.evaluated_name}"


def _is_bare_generator(value: cst.BaseExpression) -> bool:
    return isinstance(value, cst.GeneratorExp) and not value.lpar
