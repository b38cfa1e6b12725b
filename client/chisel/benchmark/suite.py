"""A suite: a folder of candidates and one of references, paired and run in one job."""

import dataclasses
import itertools
import re
from collections import defaultdict
from pathlib import Path

from chisel import disk, project
from chisel.benchmark import cases, harness_spec
from chisel.benchmark.harness_spec import HarnessProgram
from chisel.benchmark.inspect_source import SourceError
from chisel.errors import UsageError
from chisel.model.bench import Problem
from chisel.model.codec import RESULTS_NAME, Json
from chisel.model.request import BenchRequest, Request
from chisel.model.run import Run
from chisel.remote.sync.selection import Selection
from chisel.store import runs

# As in KernelBench's 19_ReLU.py and level_1_problem_19_sample_0_kernel.py.
_NUMBER = re.compile(r"(?:level_?\d+_)?(?:problem_?)?(\d{1,9})(?:_|$)")
_RECENT_RUNS = 50
_FINISHED = ("ok", "rejected", "regressed", "program_failed")


def is_suite(bench_request: BenchRequest, cwd: Path) -> bool:
    return bool(bench_request.candidate) and (cwd / Path(bench_request.candidate).expanduser()).is_dir()


def program(request: Request, bench_request: BenchRequest, selection: Selection) -> HarnessProgram:
    """Its spec lists every problem. One has either a spec of its own, or a result already."""
    cwd = Path(request.cwd)
    cases.check(bench_request)
    if bench_request.baseline or bench_request.explain:
        raise UsageError("--baseline and --explain are for one kernel, and not for a folder.", "Name one file.")
    pairs, unpaired = _pairs(bench_request, cwd)
    whole = HarnessProgram(harness_spec.described(bench_request), uses_python=True)
    earlier, problems = _interrupted(request, bench_request), []
    for name, candidate, reference in pairs:
        own = dataclasses.replace(bench_request, candidate=candidate, reference=reference)
        entry: Json = {"result": Problem(name, candidate, reference)}
        try:
            made = harness_spec.program(request, own, selection, is_one_of_many=True)
        except UsageError as error:
            entry["result"] = Problem(name, candidate, reference, _verdict_of(error, candidate), message=error.message)
        else:
            key = disk.key_of(made.digest, dataclasses.asdict(own), request.python, request.files, sorted(request.env))
            entry["result"] = earlier.get(key) or Problem(name, candidate, reference, key=key)
            entry["spec"] = None if key in earlier else made.spec
            whole.imported |= made.imported
            whole.script = whole.script or made.script
        problems.append({**entry, "result": dataclasses.asdict(entry["result"])})
    whole.spec = {"problems": problems, "unpaired": unpaired}
    return whole


def _verdict_of(error: UsageError, candidate: str) -> str | None:
    return "invalid" if isinstance(error, SourceError) and error.typed == candidate else None


def _pairs(bench_request: BenchRequest, cwd: Path) -> tuple[list[tuple[str, str, str | None]], int]:
    """Returns each problem's name, candidate and reference, and how many references have no candidate."""
    candidates = _files(bench_request.candidate, cwd)
    if bench_request.reference is None:
        return [(_name(path), _typed(bench_request.candidate, path), None) for path in candidates], 0
    references = _files(bench_request.reference, cwd)
    by_number = defaultdict(list)
    for path in references:
        by_number[_number(path)].append(path)
    found = {}
    for path in candidates:
        alike = by_number[_number(path)] if _number(path) else []
        if reference := path if path in references else alike[0] if len(alike) == 1 else None:
            found[path] = reference
    if not found:
        hint = "Give a pair one name, or one number at its start, as in 19_ReLU.py."
        raise UsageError(f"No file in {bench_request.candidate} has a reference in {bench_request.reference}.", hint)
    if unmatched := [path for path in candidates if path not in found and _number(path)]:
        hint = "Give it a reference of the same name or number, or move it away."
        raise UsageError(f"{unmatched[0]} has no one reference in {bench_request.reference}.", hint)
    is_sampled = len(set(found.values())) < len(found)
    pairs: list[tuple[str, str, str | None]] = [
        (
            _name(path if is_sampled else other),
            _typed(bench_request.candidate, path),
            _typed(bench_request.reference, other),
        )
        for path, other in found.items()
    ]
    return pairs, len(set(references) - set(found.values()))


def _files(typed: str, cwd: Path) -> list[Path]:
    """Returns them from the folder down, in the order of their numbers."""
    folder = project.existing(cwd, typed, "a folder of the suite")
    if not folder.is_dir():
        raise UsageError(f"{typed} is a file, and the candidates are a folder.", "Name two folders, or two files.")
    paths = (path.relative_to(folder) for path in folder.rglob("*.py") if path.is_file())
    own = [path for path in paths if not any(part[0] in "._" or part == RESULTS_NAME for part in path.parts)]
    if not own:
        raise UsageError(f"{typed} holds no Python file.", "Name a folder of kernels, or one kernel.")
    return sorted(own, key=lambda path: (path.parent, _number(path) or (path.parent, 0), path))


def _number(path: Path) -> tuple[Path, int] | None:
    found = _NUMBER.match(path.stem)
    return (path.parent, int(found[1])) if found else None


def _name(path: Path) -> str:
    return path.with_suffix("").as_posix()


def _typed(folder: str, path: Path) -> str:
    return (Path(folder) / path).as_posix()


def _interrupted(request: Request, bench_request: BenchRequest) -> dict[str, Problem]:
    """Returns the verdicts that the last run of this folder reached, if it did not finish."""
    cwd = Path(request.cwd)
    for run in itertools.islice(runs.history(project.find(cwd).results_root(cwd, request.output_dir)), _RECENT_RUNS):
        if not (isinstance(run, Run) and run.suite and run.request):
            continue
        if (run.request["contest"]["candidate"], run.request["cwd"]) == (bench_request.candidate, request.cwd):
            is_alike = all(getattr(request, key) in (None, run.request.get(key)) for key in ("host", "gpu_type"))
            # An invalid one may have lacked only a package or time.
            kept = run.suite.problems if is_alike and run.status not in _FINISHED else []
            decided = [one for one in kept if one.verdict not in (None, "invalid")]
            return {one.key: dataclasses.replace(one, run_id=one.run_id or run.run_id) for one in decided if one.key}
    return {}
