"""Writes a candidate that starts out as a call of a PyTorch function."""

import ast
import keyword
import os
import re
from pathlib import Path

from chisel import project
from chisel.benchmark import cases
from chisel.benchmark.inspect_source import Source
from chisel.errors import UsageError

_TEMPLATE = '''\
"""A faster {name}. Edit `run`, and then: chisel bench {file}"""

import torch
{imports}
DEFAULT_SHAPE = {shape}
DEFAULT_DTYPE = "{dtype}"


def make_inputs(shape, dtype, mode):
    """These are guessed from the names of the arguments. Correct them first."""
    return [
{inputs}
    ]


def reference(inputs):
    {names} = inputs
    return {call}


def run(inputs):
    """Put your kernel here: Triton, CuTe DSL, inline CUDA or plain PyTorch."""
    {names} = inputs
    return {call}
'''
_FULL = "torch.randn(shape, dtype=dtype)"
_GUESSES = (
    (r"eps(ilon)?", "1e-6"),
    (r"dim|axis", "-1"),
    (r"alpha|scale|temperature", "1.0"),
    (r"w|weight|bias|gamma|beta", "torch.randn(shape[-1], dtype=dtype)"),
)
_BY_ANNOTATION = {"int": "1", "float": "1.0", "bool": "True"}
# The laptop may have no PyTorch to ask, so these are the calls that need more than one tensor.
_LIBRARY = (
    (r"(log_)?softmax|logsumexp|cumsum|cumprod|sum|mean|amax|amin|argmax|argmin", "{}(x, dim=-1)", ["x"]),
    (r"layer_norm", "{}(x, x.shape[-1:], weight, bias)", ["x", "weight", "bias"]),
    (r"rms_norm", "{}(x, x.shape[-1:], weight)", ["x", "weight"]),
    (r"matmul|mm|bmm", "{}(x, y.mT)", ["x", "y"]),
    (r"add|sub|mul|div|maximum|minimum|linear|mse_loss|l1_loss|dot", "{}(x, y)", ["x", "y"]),
    (r"scaled_dot_product_attention", "{}(q, k, v)", ["q", "k", "v"]),
    (r".*", "{}(x)", ["x"]),
)
_TAKEN = {"torch", "inputs", "run", "reference", "make_inputs"}


def write(function: str, destination: str | None, shape: str | None, dtype: str | None, cwd: Path) -> Path:
    """`function` is file.py:name, a file with one function, or a name such as torch.softmax. Nothing is overwritten."""
    sizes, dtype = tuple(cases.shape_of(shape or "4096,4096")), cases.dtype_of(dtype or "float32")
    file, _, name = function.rpartition(":") if ".py:" in function else (function, "", "")
    if file.endswith(".py"):
        source = Source(project.existing(cwd, file, "the function's file"), file)
        name, imports, call, arguments = _of_file(source, name)
        folder = source.path.parent
    elif re.fullmatch(r"(torch|F)(\.[A-Za-z_]\w*)+", function, re.ASCII):
        dotted, name = re.sub(r"^F\.", "torch.nn.functional.", function), function.rpartition(".")[2]
        pattern, names = next(entry[1:] for entry in _LIBRARY if re.fullmatch(entry[0], name))
        imports, call, arguments, folder = "", pattern.format(dotted), {one: _guess(one) for one in names}, cwd
    else:
        raise UsageError(f"{function!r} names no function.", "Give one such as model.py:rmsnorm or torch.softmax.")
    path = cwd / Path(destination).expanduser() if destination else folder / f"{name}_kernel.py"
    if path.suffix != ".py" or (imports and path.resolve().parent != folder.resolve()):
        raise UsageError(f"The candidate cannot be {path}.", f"Name a .py file in {folder}, where its import works.")
    text = _TEMPLATE.format(
        name=name,
        file=docstring_safe(path.name),
        imports=imports,
        shape=sizes,
        dtype=dtype,
        inputs="\n".join(f"        {value},  # {argument}" for argument, value in arguments.items()),
        names=", ".join(arguments) if len(arguments) > 1 else f"({next(iter(arguments))},)",
        call=call,
    )
    create(path, text)
    return path


def docstring_safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)


def free_path(destination: str | None, stem: str, cwd: Path) -> Path:
    """Returns where a candidate that imports none of the user's files goes."""
    path = cwd / Path(destination or f"{stem}_kernel.py").expanduser()
    if path.suffix != ".py" or not path.parent.is_dir():
        raise UsageError(f"The candidate cannot be {path}.", "Name a .py file in a folder that exists.")
    if os.path.lexists(path):
        raise _exists(path)
    return path


def _exists(path: Path) -> UsageError:
    return UsageError(f"{path} exists already.", "Name another path for it.")


def create(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as made:
            made.write(text)
    except FileExistsError:
        raise _exists(path) from None


def _of_file(source: Source, name: str) -> tuple[str, str, str, dict[str, str]]:
    functions = {node.name: node for node in source.tree.body if isinstance(node, ast.FunctionDef)}
    public = [one for one in functions if not one.startswith("_")]
    name = name or (public[0] if len(public) == 1 else "")
    if name not in functions:
        hint = (
            f"Name one as in {source.typed}:{public[0]}. It has {', '.join(public)}." if public else "Define one there."
        )
        raise UsageError(f"{source.typed} has no function {name}." if name else "Which function is meant?", hint)
    if not (module := source.path.stem).isidentifier() or keyword.iskeyword(module):
        raise UsageError(f"Python cannot import {source.typed} by that name.", "Use only letters, digits and _ in it.")
    given = functions[name].args
    positional = [*given.posonlyargs, *given.args]
    needed = positional[: len(positional) - len(given.defaults)] or positional[:1]
    named = [argument for argument, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if default is None]
    if not needed + named:
        raise UsageError(f"{name} takes no named argument.", "Give it its tensors as arguments.")
    local = {one.arg: one.arg + ("_" if one.arg in _TAKEN | {name} else "") for one in needed + named}
    alias = f"original_{name}" if name in _TAKEN else name
    words = [*(local[one.arg] for one in needed), *(f"{one.arg}={local[one.arg]}" for one in named)]
    arguments = {local[one.arg]: _guess(one.arg, one.annotation) for one in needed + named}
    imports = f"\nfrom {module} import {name}{f' as {alias}' if alias != name else ''}\n"
    return name, imports, f"{alias}({', '.join(words)})", arguments


def _guess(name: str, annotation: ast.expr | None = None) -> str:
    by_name = next((value for pattern, value in _GUESSES if re.fullmatch(pattern, name.lower())), None)
    by_type = _BY_ANNOTATION.get(ast.unparse(annotation)) if annotation else None
    return by_type if by_type and (by_name is None or "torch" in by_name) else by_name or _FULL
