"""Checks the options of a benchmark, and turns its shapes and dtypes into cases."""

import ast
import itertools
import math
import re

from chisel.benchmark.entry_points import EntryPoints
from chisel.errors import UsageError
from chisel.model.bench import STAGES
from chisel.model.codec import Json
from chisel.model.request import BenchRequest

_DTYPES = {
    "float32": "fp32 f32 float",
    "float16": "fp16 f16 half",
    "bfloat16": "bf16",
    "float64": "fp64 f64 double",
    "float8_e4m3fn": "fp8 e4m3",
    "float8_e5m2": "e5m2",
    **dict.fromkeys(("int8", "uint8", "int16", "int32", "int64", "complex64"), ""),
}
_USUAL_SHAPE = {"cuda": "4096,4096", "cpu": "512,512"}
_GRID_SHAPES = {
    "cuda": ("1024,1024", "4096,1024", "2048,4096", "4096,8192"),
    "cpu": ("64,256", "256,256", "256,1024", "1024,1024"),
}
_GRID_DTYPES = ("float32", "float16", "bfloat16")
_SKIPPABLE = STAGES[1:-1]
_MOST_TRIALS, _MOST_CASES, _MOST_ELEMENTS = 10_000, 1000, 1 << 40


def check(bench_request: BenchRequest) -> None:
    if bench_request.device not in _USUAL_SHAPE:
        raise UsageError(
            f"There is no device {bench_request.device!r}.", "Give cuda, which means AMD's GPUs too, or cpu."
        )
    if not 1 <= bench_request.trials <= _MOST_TRIALS:
        raise UsageError(f"--trials {bench_request.trials} is out of range.", f"Give 1 to {_MOST_TRIALS:,}.")
    limits = (
        ("--atol", bench_request.atol),
        ("--rtol", bench_request.rtol),
        ("--fail-if-slower", bench_request.fail_if_slower_pct),
    )
    for flag, value in (*limits, ("--seed", bench_request.seed)):
        if value is not None and not 0 <= value < 1e30:
            raise UsageError(f"{flag} is {value}.", "Give a number from 0 up.")
    for stage in set(bench_request.skip) - set(_SKIPPABLE):
        raise UsageError(f"The stage {stage!r} cannot be skipped.", f"Those that can are {', '.join(_SKIPPABLE)}.")
    if bench_request.explain and bench_request.device == "cpu":
        raise UsageError("--explain reads a GPU's counters.", "Leave out that, or --device cpu.")


def of(bench_request: BenchRequest, points: EntryPoints) -> list[Json]:
    if points.form == "script":
        given: tuple[object, ...] = (
            bench_request.shapes,
            bench_request.dtypes,
            bench_request.constants,
            bench_request.explain,
            bench_request.grid,
        )
        if any(given) or bench_request.atol is not None or bench_request.rtol is not None:
            hint = "Leave out the options for inputs and tolerances, or give it run(inputs) and reference(inputs)."
            raise UsageError(f"{bench_request.candidate} is taken for a script that times and checks itself.", hint)
        return []
    if points.task:
        given = (bench_request.shapes, bench_request.dtypes, bench_request.grid)
        if any(given) or bench_request.atol is not None or bench_request.rtol is not None:
            hint = "Leave out the options for inputs and tolerances."
            raise UsageError("A problem of GPU MODE has its cases in task.yml, and its own check.", hint)
        return points.task.benchmarks
    shapes: list[list[int] | None] = [None]
    dtypes: list[str | None] = [*map(dtype_of, bench_request.dtypes or _GRID_DTYPES * bench_request.grid)]
    if points.form == "run":
        own_shape, own_dtype = (
            bench_request.constants.get(name) or _declared(points, name, bench_request.constants)
            for name in ("DEFAULT_SHAPE", "DEFAULT_DTYPE")
        )
        usual = (own_shape or _USUAL_SHAPE[bench_request.device],)
        shapes = [
            *map(
                shape_of, bench_request.shapes or (_GRID_SHAPES[bench_request.device] if bench_request.grid else usual)
            )
        ]
        dtypes = dtypes or [dtype_of(own_dtype or "float32")]
    elif bench_request.shapes:
        hint = "Change its size constants with --set NAME=VALUE."
        raise UsageError(f"--shape cannot apply: {points.sides['reference'].source.typed} makes its own inputs.", hint)
    if len(shapes) * len(dtypes) > _MOST_CASES:
        raise UsageError(f"That is over {_MOST_CASES:,} cases.", "Give fewer shapes or dtypes.")
    cases = {
        " ".join(filter(None, [shape and "x".join(map(str, shape)), dtype])) or "its own inputs": (shape, dtype)  # type: ignore[list-item]
        for shape, dtype in itertools.product(shapes, dtypes or [None])
    }
    return [{"name": name, "shape": shape, "dtype": dtype} for name, (shape, dtype) in cases.items()]


def _declared(points: EntryPoints, name: str, given: dict[str, str]) -> str | None:
    found = (points.sides[role].source.literal(name, given) for role in ("reference", points.owner))
    return next((str(value) for value in found if value is not None), None)


def shape_of(text: str) -> list[int]:
    words = re.split(r"[x,\u00d7]", re.sub(r"[\s()\[\]]", "", text.lower()).removesuffix(","))
    sizes = [int(word) if word.isascii() and word.isdigit() and len(word) < 14 else 0 for word in words]
    if not 0 < math.prod(sizes) < _MOST_ELEMENTS or len(sizes) > 16 or re.search(r"\d\s+\d", text):
        raise UsageError(f"{text!r} is not a shape that fits a GPU.", "Give positive sizes, as in --shape 4096,1024.")
    return sizes


def dtype_of(text: str) -> str:
    word = text.strip().lower().removeprefix("torch.")
    for name, others in _DTYPES.items():
        if word in (name, *others.split()):
            return name
    raise UsageError(f"There is no dtype {text!r}.", f"Give one of {', '.join(_DTYPES)}; repeat --dtype for several.")


def constants(bench_request: BenchRequest, known: set[str], *, are_optional: bool = False) -> dict[str, str]:
    """Returns each --set value as Python source. A bare word that is not a literal becomes a string."""
    found = {}
    for name, value in bench_request.constants.items():
        if name not in known and are_optional:
            continue
        if name not in known:
            import difflib

            close = difflib.get_close_matches(name, known, n=1) or [one for one in known if one.lower() == name.lower()]
            hint = f"Did you mean {close[0]}?" if close else "It changes names that are assigned at the top of a file."
            raise UsageError(f"--set {name}: no file has that constant.", hint)
        found[name] = as_python(name, value.strip(), "--set")
    return found


def as_python(name: str, value: str, flag: str) -> str:
    is_sum = re.fullmatch(r"\d+(\s*(\*\*|\*|\+|<<)\s*\d+)+", value)
    if is_sum or re.fullmatch(r"torch\.\w+", value, re.ASCII):
        return value
    try:
        return repr(ast.literal_eval(value))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        if not value.isidentifier():
            raise UsageError(
                f"{flag} {name}={value} has no plain value.", "Give a number, a tuple or a word."
            ) from None
        return repr(value)
