"""The Python API: the command line's work, returned as records and without printing."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, cast

from chisel import pipeline, project
from chisel.errors import UsageError
from chisel.model.bench import BenchRequest
from chisel.model.progress import Progress
from chisel.model.request import Focus, Request
from chisel.model.run import Run
from chisel.store import runs

if TYPE_CHECKING:
    from chisel.analysis.compare.runs import Comparison

StrPath = str | os.PathLike[str]
Tools = str | Iterable[str] | bool | None


class Options(TypedDict, total=False):
    """The command line's shared options."""

    files: StrPath | Iterable[StrPath]
    host: str
    gpu_type: str
    cwd: StrPath
    output_dir: StrPath
    timeout_s: float
    python: str
    packages: str | Iterable[str]
    env: Mapping[str, str]
    cflags: str
    build: str
    pull: str | Iterable[str]
    sudo: bool
    gpus: int | Literal["all"]
    cold: bool
    detach: bool
    down: bool
    max_cost_usd: float


class GateOptions(Options, total=False):
    """Those of `verify` and `bench`, besides."""

    shapes: Sequence[int] | Iterable[Sequence[int]]
    dtypes: object  # names or torch dtypes; one, or several
    constants: Mapping[str, object]  # as --set
    atol: float
    rtol: float
    device: str
    skip: str | Iterable[str]
    seed: int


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
    named = {"nsys": nsys, "ncu": ncu, "rocprofv3": rocprofv3}
    for name, flags in named.items():
        if not isinstance(flags, str | bool | None):
            raise UsageError(f"{name} is a {type(flags).__name__}.", "Pass True, or its flags as one string.")
    chosen = {name: "" if flags is True else flags for name, flags in named.items() if flags or flags == ""}
    _check_type("torch", torch, bool, "True")
    for name, text in (("kernel", kernel), ("range", range)):
        _check_type(name, text, str, "a string")
    for name, seconds in (("delay_s", delay_s), ("duration_s", duration_s), ("budget_s", budget_s)):
        _check_type(name, seconds, (int, float), "a number")
    _check_type("top", top, int, "a whole number")
    if top is not None and top < 1:
        raise UsageError(f"top is {top}.", "Give 1 or more, or leave it out.")
    _check_type("block", block, (tuple, list), "a tuple")
    _check_type("plugins", plugins, Mapping, "a dict of names and flags")
    limits = {
        "launches": launches,
        "sample": sample,
        "block": block and ",".join(map(str, block)),
        "accesses": accesses,
    }
    chosen |= {name: str(flags) for name, flags in (plugins or {}).items()} | pipeline.memory_flags(
        _tools(memory), dict(limits)
    )
    request = _request(command, chosen | ({"torch": ""} if torch else {}), options)
    focus = Focus(kernel, top, range, delay_s, duration_s, budget_s)
    return pipeline.execute(replace(request, focus=focus), Progress())


def run(command: str | Sequence[str] | None = None, **options: Unpack[Options]) -> Run:
    """The same as `profile`, with no profiler."""
    return pipeline.execute(_request(command, None, options), Progress())


def verify(candidate: StrPath, reference: StrPath | None = None, **options: Unpack[GateOptions]) -> Run:
    """Check a kernel against its reference. `verdict` is `correct`, `incorrect` or `invalid`, and `bench` says why."""
    return _contest(BenchRequest("", timed=False), candidate, reference, options)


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
    _check_type("baseline", baseline, (str, os.PathLike), "a path")
    _check_type("trials", "" if trials is None else trials, int, "a whole number")
    _check_type("fail_if_slower_pct", fail_if_slower_pct, (int, float), "a number")
    for name, flag in (("grid", grid), ("explain", explain)):
        _check_type(name, flag, bool, "True")
    other = None if baseline is None else os.fspath(baseline)
    timing = BenchRequest(
        "", None, other, trials=trials, grid=grid, explain=explain, fail_if_slower_pct=fail_if_slower_pct
    )
    return _contest(timing, candidate, reference, options)


def _contest(bench_request: BenchRequest, candidate: StrPath, reference: StrPath | None, options: GateOptions) -> Run:
    own = GateOptions.__annotations__.keys() - Options.__annotations__.keys()
    shared = cast(Options, {name: value for name, value in options.items() if name not in own})
    _check_type("candidate", candidate or "", (str, os.PathLike), "a path")
    _check_type("reference", reference, (str, os.PathLike), "a path")
    kinds = {"atol": (int, float), "rtol": (int, float), "seed": (int,), "device": (str,), "constants": (Mapping,)}
    for name, kind in kinds.items():
        _check_type(name, options.get(name), kind, f"a {kind[-1].__name__}")
    bench_request = replace(
        bench_request,
        candidate=os.fspath(candidate),
        reference=None if reference is None else os.fspath(reference),
        shapes=_shapes(options.get("shapes") or ()),
        dtypes=tuple(map(str, _several(options.get("dtypes") or ()))),
        constants={str(name): repr(value) for name, value in (options.get("constants") or {}).items()},
        skip=_texts("skip", options.get("skip") or ()),
        device=options.get("device") or bench_request.device,
        atol=options.get("atol"),
        rtol=options.get("rtol"),
        seed=options.get("seed"),
    )
    return pipeline.execute(pipeline.with_bench_request(_request(None, None, shared), bench_request), Progress())


def _several(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _shapes(value: object) -> tuple[str, ...]:
    """One shape, or several."""
    given = _several(value)
    shapes = [given] if given and all(isinstance(size, int) for size in given) else given
    return tuple(",".join(map(str, _several(shape))) for shape in shapes)


def analyze(*paths: StrPath | Iterable[StrPath], output_dir: StrPath | None = None, memory: Tools = None) -> Run:
    """Read reports that were made elsewhere, and keep the result as a run. `memory` names tools for a recording."""
    typed = [path for given in paths for path in _texts("A report's path", given)]
    return pipeline.analyze(pipeline.report_paths(typed), _root(output_dir), memory=_tools(memory))


def load_run(reference: StrPath | None = None, *, output_dir: StrPath | None = None) -> Run:
    """A stored run, by its id or directory. The default is the latest."""
    _check_type("reference", reference, (str, os.PathLike), "a run's id or its directory")
    root = _root(output_dir)
    return pipeline.up_to_date(runs.find(root, None if reference is None else os.fspath(reference)))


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
    _check_type("fail_if_slower_pct", fail_if_slower_pct, (int, float), "a number")
    for name, side in (("before", before), ("after", after)):
        _check_type(name, side, (Run, str, os.PathLike), "a run, its id or a path")
    first, second = (side if side is None or isinstance(side, Run) else os.fspath(side) for side in (before, after))
    return pipeline.diff(_root(output_dir), first, second, fail_if_slower_pct)


def _tools(memory: Tools) -> str | None:
    if memory is None or isinstance(memory, bool):
        return "" if memory else None
    _check_type("memory", memory, Iterable, "True, or the names of tools", may_be_empty=True)
    return memory if isinstance(memory, str) else ",".join(map(str, memory))


def _root(output_dir: StrPath | None) -> Path:
    _check_type("output_dir", output_dir, (str, os.PathLike), "a path", may_be_empty=True)
    return project.results_root(output_dir)


def _check_type(
    name: str, value: object, kind: type | tuple[type, ...], wanted: str, *, may_be_empty: bool = False
) -> None:
    is_wrong = not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool)
    if value is not None and (is_wrong or (value == "" and not may_be_empty)):
        raise UsageError(f"{name} is {value!r}.", f"Give {wanted}, or leave it out.")


def _request(command: str | Sequence[str] | None, profilers: dict[str, str] | None, options: Options) -> Request:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise UsageError(f"Unknown option {min(unknown)!r}.", f"The options are: {', '.join(Options.__annotations__)}.")
    options = cast(Options, {name: value for name, value in options.items() if value is not None})
    for name in ("host", "gpu_type"):
        _check_type(name, options.get(name), str, "a name")
    for name in ("timeout_s", "max_cost_usd"):
        _check_type(name, options.get(name), (int, float), "a number")
    for name in ("cflags", "build", "python"):
        _check_type(name, options.get(name), str, "one string", may_be_empty=True)
    for name in ("cwd", "output_dir"):
        _check_type(name, options.get(name), (str, os.PathLike), "a path", may_be_empty=True)
    for name in ("sudo", "cold", "detach", "down"):
        _check_type(name, options.get(name), bool, "True")
    if (gpus := options.get("gpus")) not in (None, "all") and not (type(gpus) is int and gpus > 0):
        raise UsageError(f"gpus is {gpus!r}.", 'Give 1 or more, or "all".')
    env: object = options.get("env", {})
    if not (isinstance(env, Mapping) and all(isinstance(name, str) for name in env)):  # its values may be secrets
        raise UsageError("env does not map names to values.", 'Give a dictionary, such as {"A": "1"}.')
    output_dir, cwd = options.get("output_dir"), Path(options.get("cwd", ".")).resolve()
    if not cwd.is_dir():
        raise UsageError(f"There is no folder {cwd}.", "Check cwd.")
    return Request(
        cwd=str(cwd),
        files=_texts("files", options.get("files", ())),
        command=command if command is None or isinstance(command, str) else _texts("command", command),
        profile=profilers is not None,
        profilers=profilers or {},
        host=options.get("host"),
        gpu_type=options.get("gpu_type"),
        output_dir=None if output_dir is None else os.fspath(output_dir),
        timeout_s=options.get("timeout_s"),
        python=options.get("python"),
        packages=_texts("packages", options.get("packages", ())),
        env={name: str(value) for name, value in env.items()},
        cflags=options.get("cflags"),
        build=options.get("build"),
        pull=_texts("pull", options.get("pull", ())),
        sudo=options.get("sudo", False),
        gpus=0 if gpus == "all" else gpus,
        cold=options.get("cold", False),
        detach=options.get("detach", False),
        down=options.get("down", False),
        max_cost_usd=options.get("max_cost_usd"),
    )


def _texts(name: str, value: object) -> tuple[str, ...]:
    texts = []
    for item in _several(value):
        if not isinstance(text := os.fspath(item) if isinstance(item, os.PathLike) else item, str):
            raise UsageError(f"{name} cannot be {item!r}.", "Give a string or a path, or a list of them.")
        texts.append(text)
    return tuple(texts)
