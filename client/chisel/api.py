"""The Python API: the command line's work, returned as records and without printing."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from chisel import pipeline, project
from chisel.errors import UsageError
from chisel.model import validate
from chisel.model.codec import Json
from chisel.model.option_fields import options_of, types_of
from chisel.model.progress import Progress
from chisel.model.request import BenchRequest, Focus, GateOptions, Options, Request, StrPath, TryRequest, memory_flags
from chisel.model.run import Run
from chisel.store import runs

if TYPE_CHECKING:
    from chisel.analysis.compare.changes import Comparison

Tools = str | Iterable[str] | bool | None
_SHARED = ("files", "host", "gpu_type", "cwd", *options_of(Request))
_MAY_BE_EMPTY = ("cflags", "build", "python", "cwd", "output_dir")


def profile(
    command: str | Sequence[str] | None = None,
    *,
    nsys: str | bool | None = None,
    ncu: str | bool | None = None,
    rocprofv3: str | bool | None = None,
    torch: bool = False,
    memory: Tools = None,
    plugins: Mapping[str, str] | None = None,
    kernel: str | None = None,
    top: int | None = None,
    range: str | None = None,
    delay_s: float | None = None,
    duration_s: float | None = None,
    budget_s: float | None = None,
    no_lines: bool = False,
    launches: int | None = None,
    sample: int | None = None,
    block: Sequence[int] | None = None,
    accesses: int | None = None,
    **options: Unpack[Options],
) -> Run:
    """Profile a program. Give a profiler True, or its raw flags; with none named, trace and then count.

    `kernel`, `top`, `range`, `delay_s`, `duration_s` and `budget_s` steer that automatic profile.
    `memory` is True or its tools' names, and `launches`, `sample`, `block` and `accesses` bound it.
    `plugins` gives the flags of each plug-in's profiler, by its name.
    A run that started is returned whatever its `status`. What stops one from starting raises ChiselError.
    """
    chosen = {}
    for name, flags in {"nsys": nsys, "ncu": ncu, "rocprofv3": rocprofv3}.items():
        if validate.setting(flags, str | bool | None, name) not in (None, False):
            chosen[name] = flags if isinstance(flags, str) else ""
    chosen |= {name: str(flags) for name, flags in _mapping("plugins", {} if plugins is None else plugins).items()}
    block_text = _checked("block", block, list[Any] | None) and ",".join(map(str, block or ()))
    limits = {"launches": launches, "sample": sample, "block": block_text, "accesses": accesses}
    chosen |= memory_flags(_tools(memory), limits)
    if _checked("torch", torch, bool | None):
        chosen["torch"] = ""
    focus = dict(kernel=kernel, top=top, range=range, delay_s=delay_s, duration_s=duration_s, budget_s=budget_s)
    focus["no_lines"] = no_lines
    request = _request(command, options)
    request = replace(request, profile=True, profilers=chosen, focus=Focus(**_fields(Focus, focus)))
    return pipeline.execute(request, Progress())


def run(command: str | Sequence[str] | None = None, **options: Unpack[Options]) -> Run:
    """The same as `profile`, with no profiler."""
    return pipeline.execute(_request(command, options), Progress())


def try_fixes(
    command: str | Sequence[str] | None = None,
    *,
    only: str | Iterable[str] | None = None,
    exact: bool = False,
    budget_s: float | None = None,
    device: str = TryRequest.device,
    **options: Unpack[Options],
) -> Run:
    """Measure known fixes on a copy of a PyTorch program. `patch` is the path of a diff of the kept ones."""
    wanted = TryRequest(**_fields(TryRequest, dict(only=only, exact=exact, budget_s=budget_s, device=device)))
    return pipeline.execute(replace(_request(command, options), try_request=wanted), Progress())


def verify(candidate: StrPath, reference: StrPath | None = None, **options: Unpack[GateOptions]) -> Run:
    """Check a kernel against its reference. `verdict` is `correct`, `incorrect` or `invalid`, and `bench` says why."""
    return _benchmark(dict(candidate=candidate, reference=reference, timed=False), options)


def bench(
    candidate: StrPath,
    reference: StrPath | None = None,
    *,
    baseline: StrPath | None = None,
    trials: int = BenchRequest.trials,
    grid: bool = False,
    explain: bool = False,
    fail_if_slower_pct: float | None = None,
    **options: Unpack[GateOptions],
) -> Run:
    """Verify a kernel, and then time it. `speedup` is None unless it was right. With `grid`, it is `chisel sweep`."""
    timing = dict(baseline=baseline, trials=trials, grid=grid, explain=explain, fail_if_slower_pct=fail_if_slower_pct)
    return _benchmark(dict(candidate=candidate, reference=reference, **timing), options)


def _benchmark(arguments: Json, options: Mapping[str, object]) -> Run:
    from chisel.benchmark import workload

    own = {name: value for name, value in options.items() if name in GateOptions.__annotations__.keys() - _SHARED}
    request = _request(None, {name: value for name, value in options.items() if name not in own})
    values = _fields(BenchRequest, {**arguments, **own, "candidate": arguments["candidate"] or ""})
    return pipeline.execute(workload.with_candidate(request, BenchRequest(**values)), Progress())


def _several(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _shapes(value: object) -> tuple[str, ...]:
    """One shape, or several."""
    given = _several(value)
    shapes = [given] if given and all(isinstance(size, int) for size in given) else given
    return tuple(",".join(map(str, _several(shape))) for shape in shapes)


def analyze(*paths: StrPath | Iterable[StrPath], output_dir: StrPath | None = None, memory: Tools = None) -> Run:
    """Read reports that were made elsewhere, and keep the result as a run. `memory` names tools for a recording."""
    from chisel.pipeline.analyze import analyze, report_paths

    typed = [path for given in paths for path in _checked("paths", given, tuple[str, ...])]
    return analyze(report_paths(typed), _root(output_dir), memory=_tools(memory))


def load_run(reference: StrPath | None = None, *, output_dir: StrPath | None = None) -> Run:
    """A stored run, by its id or directory. The default is the latest."""
    return pipeline.up_to_date(runs.find(_root(output_dir), _checked("reference", reference, str | None)))


def diff(
    before: Run | StrPath | None = None,
    after: Run | StrPath | None = None,
    *,
    fail_if_slower_pct: float | None = None,
    output_dir: StrPath | None = None,
) -> "Comparison":
    """Compare two runs, each given as a Run, an id, a directory or a report's path.

    `after` defaults to the latest profile, and `before` to the last one that is comparable with it.
    With a limit, the result's `status` is `regressed` if a kernel or the steady state is slower by more than that.
    """
    from chisel.pipeline.analyze import diff

    first = before if isinstance(before, Run) else _checked("before", before, str | None)
    second = after if isinstance(after, Run) else _checked("after", after, str | None)
    return diff(_root(output_dir), first, second, _checked("fail_if_slower_pct", fail_if_slower_pct, float | None))


def _tools(memory: Tools) -> str | None:
    if memory is None or isinstance(memory, bool):
        return "" if memory else None
    return ",".join(_checked("memory", memory, tuple[str, ...]))


def _root(output_dir: StrPath | None) -> Path:
    return project.results_root(_checked("output_dir", output_dir, str | None))


def _request(command: str | Sequence[str] | None, options: Mapping[str, object]) -> Request:
    if unknown := options.keys() - _SHARED:
        raise UsageError(f"Unknown option {min(unknown)!r}.", f"The options are: {', '.join(_SHARED)}.")
    values = _fields(Request, options)
    cwd = Path(values.pop("cwd", ".")).resolve()
    if not cwd.is_dir():
        raise UsageError(f"There is no folder {cwd}.", "Check cwd.")
    if command is None or isinstance(command, str):
        return Request(str(cwd), command=command, **values)
    return Request(str(cwd), command=_checked("command", command, tuple[str, ...]), **values)


def _fields(record: type, arguments: Mapping[str, object]) -> Json:
    """Returns Python arguments as a record's fields. One that is None keeps its default."""
    types = types_of(record)
    return {
        name: _CONVERTERS[name](value) if name in _CONVERTERS else _checked(name, value, types[name])
        for name, value in arguments.items()
        if value is not None
    }


def _checked(name: str, value: object, kind: Any) -> Any:
    """A path may stand for text, and one item for a list of them."""
    if kind == tuple[str, ...]:
        value = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in _several(value)]
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, float):
        value = float(value)  # it may be NumPy's
    elif isinstance(value, str) and not value and name not in _MAY_BE_EMPTY:
        raise UsageError(f"{name} is empty.", "Give a value, or leave it out.")
    return validate.setting(value, kind, name)


def _mapping(name: str, value: object) -> Json:
    checked: Json = validate.setting(dict(value) if isinstance(value, Mapping) else value, Json, name)
    return checked


def _gpu_count(value: object) -> int:
    if value == "all":
        return 0
    if type(value) is not int or value < 1:
        raise UsageError(f"gpus is {value!r}.", 'Give 1 or more, or "all".')
    return value


# For the options that take other values in Python than the request holds.
_CONVERTERS: dict[str, Callable[[object], object]] = {
    "gpus": _gpu_count,
    "env": lambda env: {name: str(value) for name, value in _mapping("env", env).items()},
    "constants": lambda constants: {name: repr(value) for name, value in _mapping("constants", constants).items()},
    "shapes": lambda shapes: _shapes(shapes or ()),
    "dtypes": lambda dtypes: tuple(map(str, _several(dtypes or ()))),
    "skip": lambda stages: _checked("skip", stages or (), tuple[str, ...]),
}
