"""Writes a candidate for one of a profile's costliest operators, with the inputs that the program gave it."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from chisel.benchmark import scaffold
from chisel.errors import UsageError
from chisel.model.loop import Loop
from chisel.model.profile import Operator
from chisel.model.run import Run
from chisel.model.units import percent
from chisel.profilers import operators
from chisel.profilers.formats import chrome_trace

_TEMPLATE = '''\
"""A faster {name}, which takes {stake} in run {run_id}. Edit {stem}_launch, and then: chisel bench {file}"""

import torch


def tensor(shape, strides, dtype):
    """The profile has the layout, and not the values. Correct those first if they are indices or a mask."""
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    values = torch.randn(count) if dtype.is_floating_point else torch.randint(0, 2, (count,))
    return values.to(dtype).as_strided(shape, strides)


def get_test_inputs():
    return [
{inputs}
    ]


def {stem}_ref({names}):
    return {call}


def {stem}_launch({names}):
    """Put your kernel here: Triton, CuTe DSL, inline CUDA or plain PyTorch."""
    return {call}
'''
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "long int": "int64",
    "long": "int64",
    "int": "int32",
    "bool": "bool",
    "unsigned char": "uint8",
    "signed char": "int8",
}
# A trace lists every argument by position, and the last ones of these operators can only be given by name.
_BY_NAME = {
    r"(add|sub|rsub|index_add)_?": ("alpha",),
    r"(addmm|baddbmm|addmv)_?": ("beta", "alpha"),
    r"(addcmul|addcdiv)_?": ("value",),
}
_NAMED_DEFAULTS = re.compile(r"gelu(_backward)?|sum|mean|cumsum|clone|div_?|_scaled_dot_product\w+")
_IGNORES_INPUTS = re.compile(r"aten::(fill_|zero_|uniform_|normal_|bernoulli_|random_|arange)")
_PLAIN_VALUE = re.compile(r"-?\d+(\.\d*)?(e[-+]?\d+)?|True|False|\[(-?\d+|True|False|, )*\]|-?inf")


class _Arguments(msgspec.Struct):
    dimensions: object = msgspec.field(name="Input Dims", default=None)
    types: object = msgspec.field(name="Input type", default=None)
    strides: object = msgspec.field(name="Input Strides", default=None)
    values: object = msgspec.field(name="Concrete Inputs", default=None)


@dataclass(frozen=True)
class Written:
    path: Path
    operator: Operator
    share: float  # of the step, or of the kernels' time if the program has no step
    stake: str  # that in words


def write(run: Run, pick: int, destination: str | None, cwd: Path) -> Written:
    """`pick` counts from 1, through the run's operators by their kernels' time."""
    if not (traces := list(_traces(run))):
        hint = "Profile it with --torch, which records each operator's types and strides, or name a --module."
        raise UsageError(f"Run {run.run_id} has no trace of PyTorch's.", hint)
    shares, whole = _shares(run)
    if pick > len(shares):
        raise UsageError(f"Run {run.run_id} has {len(shares)} operators to pick from.", "Count from 1.")
    share, operator = shares[pick - 1]
    name = operator.name.removeprefix("aten::")
    call = _call(name, _arguments(operator, traces)) if re.fullmatch(r"aten::\w+", operator.name, re.ASCII) else None
    if call is None:
        message = f"The trace does not say enough about the arguments of {operator.name} to call it again."
        raise UsageError(message, f"Choose another with --pick {pick + 1}.")
    stem, stake = name.strip("_"), f"{percent(share)} of {whole}"
    path = scaffold.free_path(destination, stem, cwd)
    inputs, text = call
    content = _TEMPLATE.format(
        name=operator.name,
        stake=stake,
        run_id=scaffold.docstring_safe(run.run_id),
        file=scaffold.docstring_safe(path.name),
        inputs="\n".join(f"        {value}," for value in inputs.values()),
        stem=stem,
        names=", ".join(inputs),
        call=text,
    )
    scaffold.create(path, content)
    return Written(path, operator, share, stake)


def whole_of(run: Run, loop: Loop | None) -> tuple[float, str]:
    """Returns the time that shares are of, and its name."""
    if loop:
        return max(1, loop.true_step_ns), "the step"
    return max(1, sum(kernel.total_ns or 0 for kernel in run.kernels)), "the kernels' time"


def _shares(run: Run) -> tuple[list[tuple[float, Operator]], str]:
    """Returns the operators by their share, and of what that is. Each has its part of its kernels' time in a step."""
    loop = run.loop if run.loop and run.loop.is_of_a_model else None
    whole_ns, whole = whole_of(run, loop)
    times_ns = {kernel.name: (kernel.step_ns if loop else kernel.total_ns) or 0 for kernel in run.kernels}
    launched_ns = sum((Counter(one.kernels) for one in run.operators), Counter[str]())

    def share(one: Operator) -> float:
        parts_ns = (times_ns.get(name, 0) * own_ns / max(1, launched_ns[name]) for name, own_ns in one.kernels.items())
        return sum(parts_ns) / whole_ns

    found = [(share(one), one) for one in run.operators if not _IGNORES_INPUTS.fullmatch(one.name)]
    ranked = sorted((pair for pair in found if pair[0]), key=lambda pair: -pair[0])
    return ranked, whole


def _traces(run: Run) -> Iterator[Path]:
    named = [*(run.directory / name for name in run.artifacts), *map(Path, run.inputs if run.kind == "analyze" else ())]
    for path in (path for one in named for path in (sorted(one.rglob("*")) if one.is_dir() else [one])):
        is_json = path.is_file() and path.name.endswith((".json", ".json.gz"))
        if run.operators and is_json and chrome_trace.beginning(path, _head(path)):
            yield path


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _arguments(operator: Operator, traces: list[Path]) -> _Arguments | None:
    """Calls with equal shapes may differ in their strides. This takes the commonest."""
    seen: dict[bytes, list[_Arguments]] = {}
    for path in traces:
        for event in chrome_trace.Trace(path, _head(path), _Arguments).events():
            given = event.args if event.name == operator.name else None
            if isinstance(given, _Arguments) and operators.shapes(given.dimensions, given.types) == operator.shapes:
                seen.setdefault(msgspec.json.encode(given), []).append(given)
        if seen:
            return max(seen.values(), key=len)[0]
    return None


def _call(name: str, given: _Arguments | None) -> tuple[dict[str, str], str] | None:
    """Returns the source of each tensor by its name, and that of the call."""
    try:
        columns = msgspec.convert(
            given and msgspec.structs.astuple(given), tuple[list[list[int]], list[str], list[list[int]], list[str]]
        )
        arguments = list(zip(*columns, strict=True))
    except (msgspec.ValidationError, ValueError):
        return None  # a list of tensors, or a PyTorch before 2.4
    inputs: dict[str, str] = {}
    words = []
    for shape, kind, strides, value in arguments:
        if kind in _DTYPES and len(shape) == len(strides):
            words.append(f"x{len(inputs)}")
            inputs[words[-1]] = f"tensor({json.dumps(shape)}, {json.dumps(strides)}, torch.{_DTYPES[kind]})"
        elif _PLAIN_VALUE.fullmatch(value):
            words.append(f'float("{value}")' if "inf" in value else value)
        elif kind:
            return None
        else:
            words.append("None")
    if len(words) > 2 and words[-1] in inputs and words[-2] not in inputs and name != "index_select":
        del inputs[words.pop()]  # a tensor after the options is where the result goes
    while _NAMED_DEFAULTS.fullmatch(name) and words[-1:] == ["None"]:
        words.pop()
    keywords = next((names for pattern, names in _BY_NAME.items() if re.fullmatch(pattern, name)), ())
    for place, keyword in enumerate(keywords if len(words) > len(keywords) else (), -len(keywords)):
        words[place] = f"{keyword}={words[place]}"
    return (inputs, f"torch.ops.aten.{name}({', '.join(words)})") if inputs else None
