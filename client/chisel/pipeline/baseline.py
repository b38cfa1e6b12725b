"""Finds the runs to compare: those of one program, on one kind of GPU, measured one way.

A finished profile leaves an empty file in its folder, named after those three. Finding the last one
thus opens no other run, and nothing goes stale when runs are deleted or moved.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from chisel import disk
from chisel.analysis.compare.runs import compare
from chisel.errors import InputError, UsageError
from chisel.model.kernel_names import short_name
from chisel.model.request import RUNNABLE_SUFFIXES
from chisel.model.run import Run
from chisel.store import runs

_NO_PROFILES = ("run", "verify", "bench", "optimize", "try", "new")
_ASSIGNMENTS = re.compile(r"""^(\w+=('[^']*'|"[^"]*"|[^\s'"])*\s+)+""")
_MOST_SEARCHED = 50
_MOST_STORED = 20  # kernels of each list in since_last; `chisel diff` has them all


def note_difference(run: Run) -> None:
    """Sets `since_last`, and marks the run as comparable. A full disk does not fail the run here."""
    with contextlib.suppress(OSError):
        (run.directory / identity(run)).touch()
        if earlier := previous(run):
            difference = compare(earlier, run).to_json()
            shortened = {key: difference[key][:_MOST_STORED] for key in ("kernels", "added", "removed")}
            run.since_last = difference | shortened


def previous(run: Run) -> Run | None:
    root, mark = run.directory.parent, identity(run)
    older = (name for name in runs.ids(root) if name < run.run_id)
    if run.kind == "profile":
        older = (name for name in older if os.path.exists(os.path.join(root, name, mark)))
    found = (other for other in _readable(root, older) if other.status == "ok" and other.kernels)
    batch = _batch(run)
    alike = (other for other in found if identity(other) == mark and not (batch and _batch(other) == batch))
    last = next(alike, None)
    if last and _batch(last) and last.host != run.host:  # of several targets, this very one is the best match
        siblings = itertools.takewhile(lambda other: _batch(other) == _batch(last), alike)
        return next((other for other in siblings if other.host == run.host), last)
    return last


def _with_other_arguments(run: Run) -> Run | None:
    """Returns the last run of the same script, on the same GPU and under the same profilers."""
    if run.kind != "profile" or not (script := _script(run)):
        return None
    root, mark = run.directory.parent, identity(replace(run, command=None))
    older = _readable(root, itertools.islice((name for name in runs.ids(root) if name < run.run_id), _MOST_SEARCHED))
    measured = (other for other in older if other.status == "ok" and other.kernels)
    return next(
        (one for one in measured if _script(one) == script and identity(replace(one, command=None)) == mark), None
    )


def _script(run: Run) -> str | None:
    """Returns the name of the first source file in its command, or else the command's first word."""
    words = _ASSIGNMENTS.sub("", run.command or "").split()
    sources = (word for word in words if word.strip("'\"").endswith((*RUNNABLE_SUFFIXES, ".sh")))
    module = words[words.index("-m") + 1 :][:1] if "-m" in words else []
    return next((os.path.basename(word.strip("'\"")) for word in (*module, *sources, *words[:1])), None)


def is_one_program(before: Run, after: Run) -> bool:
    """Reports from elsewhere have no command, so only their kernels can tell. Any two models share a few."""
    old, new = _kernel_names(before), _kernel_names(after)
    return _is_one_script(before, after) or 2 * len(old & new) >= len(old | new)


def _is_one_script(before: Run, after: Run) -> bool:
    return bool(before.command) and _script(before) == _script(after)


def _kernel_names(run: Run) -> set[str]:
    return {short_name(kernel.name) for kernel in run.kernels}


def program_warnings(before: Run, after: Run) -> list[str]:
    is_one_command = before.command and identity(before) == identity(after)
    if not is_one_command and _kernel_names(before).isdisjoint(_kernel_names(after)):
        return ["These runs share no kernel. Make sure that they do the same work."]
    if before.command == after.command or not _is_one_script(before, after):
        return []
    return [f"Run {before.run_id} is of the same program with other arguments. `chisel history` shows both commands."]


def _batch(run: Run) -> str | None:
    """Returns the id that the runs of one side-by-side command share. They are not compared with each other."""
    return (run.request or {}).get("batch")


def choose(root: Path, before: Run | str | None, after: Run | str | None) -> tuple[Run | Path, Run | Path]:
    """Returns the two sides of a comparison. A path stands for a report that has not been analysed yet."""
    first = None if before is None else _named(root, before)
    if after is not None:
        second = _named(root, after)
    elif isinstance(first, Path):
        raise UsageError(f"There is nothing to compare {first} with.", "Name a second report or run.")
    else:
        second = _latest(root)
        if first and first.directory == second.directory:
            first = None
    if first is None and isinstance(second, Run):
        check_measured(second)
        first = previous(second) or _with_other_arguments(second)
    if first is None:
        name = second.run_id if isinstance(second, Run) else second
        raise UsageError(
            f"No earlier run has the program, GPU and profilers of {name}.",
            "Make one with `chisel rerun`, or name any two from `chisel history`, as in `chisel diff A B`.",
        )
    if _place(first) == _place(second):
        name = f"run {first.run_id}" if isinstance(first, Run) else first
        raise UsageError(f"Both sides are {name}.", "Name two different runs; `chisel history` lists them.")
    return first, second


def _place(side: Run | Path) -> str:
    return os.path.realpath(side.directory if isinstance(side, Run) else side)


def check_measured(*both: Run) -> None:
    for run in both:
        if run.job is not None:
            hint = f"`chisel attach {run.reference}` collects it."
            raise InputError(f"Run {run.run_id} is not collected yet, so it has nothing to compare.", hint)
        if run.analyses and not run.is_measured:
            hint = "Add --nsys or --rocprofv3 to its command for times, or name another run."
            raise InputError(f"Run {run.run_id} has no times to compare.", hint)
        if not run.kernels:
            why = "ran without a profiler" if run.kind == "run" else f"has the status {run.status}"
            if run.bench:
                hint = "`chisel history CANDIDATE` compares its versions, and --baseline times two side by side."
                raise InputError(f"Run {run.run_id} is of `chisel {run.kind}`, and has no profile to compare.", hint)
            hint = "Name a profile that has kernels; `chisel history` lists them."
            raise InputError(f"Run {run.run_id} {why}, and has no kernels to compare.", hint)


def _named(root: Path, side: Run | str) -> Run | Path:
    if isinstance(side, Run):
        return side
    if not side:
        raise UsageError("A run's name is empty.", "Give an id from `chisel history`, a run's folder or a report.")
    path = Path(os.path.expanduser(side))
    if os.path.exists(path) and path.name != "run.json" and not os.path.isfile(path / "run.json") and side != "latest":
        return path
    return runs.find(root, side)


def _latest(root: Path) -> Run:
    """Returns the latest profile, even a failed one. Comparing two older runs would let a broken build pass."""
    demo = None
    for name in runs.ids(root):
        if os.path.isfile(root / name / "run.json") and (run := runs.load(root / name)).kind not in _NO_PROFILES:
            if run.kind != "demo":
                return run
            demo = demo or run
    if demo:
        return demo
    hint = "Make two with `chisel profile`, or pass -o. Versions of a kernel are compared by `chisel bench --baseline`."
    raise UsageError(f"There are no profiles in {root}.", hint)


def _readable(root: Path, names: Iterator[str]) -> Iterator[Run]:
    for name in names:
        with contextlib.suppress(InputError):
            yield runs.load(root / name)


def identity(run: Run) -> str:
    """Returns a name for the run's program, GPU and profilers."""
    gpu = run.gpu.name or run.host
    if run.request is None:
        return ".comparable-" + disk.key_of(run.kind, gpu, sorted(run.tools), *filter(None, [run.command]))
    # Paths count from the results folder of that time, so that a project that has moved keeps its history.
    root, cwd = Path(run.request.get("directory", run.directory)).parent, run.request.get("cwd", ".")
    paths = [cwd, *(os.path.join(cwd, path) for path in run.inputs if path.endswith(RUNNABLE_SUFFIXES))]
    with contextlib.suppress(ValueError):  # on another drive
        paths = [Path(os.path.relpath(path, root)).as_posix() for path in paths]
    focus = run.request.get("focus", {})
    window = [focus.get(name) for name in ("delay_s", "duration_s")]
    return ".comparable-" + disk.key_of(run.kind, gpu, run.command, sorted(paths), run.request.get("profilers"), window)
