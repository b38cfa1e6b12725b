"""Checks a search's options before anything is spent, and starts or resumes it."""

import contextlib
import hashlib
import shlex
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from chisel import disk, pipeline, project
from chisel.benchmark import cases, entry_points
from chisel.cloud.keep_awake import signals_as_interrupts, staying_awake
from chisel.errors import ChiselError, UsageError
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.model.search import Search
from chisel.model.status import Failure, Interrupted
from chisel.optimize import cancel, principles, prompt, trials
from chisel.optimize.proposers.base import Proposer
from chisel.optimize.proposers.claude import Claude
from chisel.optimize.proposers.command import Command
from chisel.optimize.proposers.tune import Tuner
from chisel.optimize.protected_code import ProtectedCode
from chisel.optimize.search import Limits, Loop
from chisel.optimize.search_dir import Frozen, SearchDir, read_source
from chisel.pipeline import choose_target
from chisel.remote import targets
from chisel.store import runs

_USUAL_PROPOSALS, _MOST_TUNED, _USUAL_PATIENCE = 5, 30, 3
_RECENT_RUNS = 500
_RESUME = "Run the same command again to go on."


@dataclass(frozen=True)
class Options:
    proposals: int | None = None
    beam_width: int = 2
    patience: int | None = None
    minutes: float | None = None
    tokens: int | None = None
    principles: str | None = None
    model: str | None = None
    command: str | None = None
    tune: tuple[str, ...] = ()
    explain: bool | None = None
    allow_main_token: bool = False
    fresh: bool = False


def check(request: Request, options: Options, progress: Progress) -> Callable[[], Run]:
    """Returns the search. Once that has started, it returns its run whatever the status."""
    cwd, bench_request = Path(request.cwd), request.bench_request
    assert bench_request
    cases.check(bench_request)
    found = entry_points.find(bench_request, cwd)
    if found.form == "script":
        raise UsageError(
            f"{bench_request.candidate} times itself, so no gain could be trusted.", "Give it run and reference."
        )
    cases.of(bench_request, found)
    source = read_source(found.sides["candidate"].source.path)
    fixed = ProtectedCode(found, source)
    proposer = _proposer(options, request, source, fixed.names | bench_request.constants.keys())
    known, warnings = principles.load(
        cwd / Path(options.principles).expanduser() if options.principles else principles.OURS
    )
    complete = pipeline.check(request)
    target = choose_target.choose(complete.host, complete.gpu_type)
    if proposer.writes_code:
        trials.check_secrets(complete, allow_main_token=options.allow_main_token)
        if target.name == targets.LOCAL:
            progress.warn("The target is `local`, so generated code runs on this machine, with your rights.")
    explain = bench_request.device != "cpu" and (proposer.writes_code if options.explain is None else options.explain)
    request = replace(request, bench_request=replace(bench_request, explain=explain))
    candidate, reference = (Frozen.of(found.sides[role].source, cwd) for role in ("candidate", "reference"))
    if found.task:
        reference = Frozen(reference.main, found.task.flattened())
    key = _key(request, target, options, [candidate, reference])
    root = project.find(cwd).results_root(cwd, request.output_dir)
    for warning in warnings:
        progress.warn(warning)

    def search() -> Run:
        with _opened(root, Search(bench_request.candidate, proposer.name, key), options.fresh, progress) as run:
            assert run.search
            run.inputs, run.command = (
                [bench_request.candidate],
                shlex.join(["chisel", "optimize", bench_request.candidate]),
            )
            run.warnings += [warning for warning in warnings if warning not in run.warnings]
            folder = SearchDir(run.directory, candidate, None if found.is_shared else reference)
            measuring = trials.Trials(request, folder, progress, run.search.droplets)
            instructions, limits = prompt.instructions(source, bench_request.device), _limits(options, proposer)
            return _supervised(Loop(run, folder, measuring, proposer, fixed, known, instructions, limits, progress))

    return search


def _proposer(options: Options, request: Request, source: str, fixed: set[str]) -> Proposer:
    given = {"--tune": options.tune or None, "--proposer": options.command, "--model": options.model}
    if len(named := [flag for flag, value in given.items() if value is not None]) > 1:
        raise UsageError(f"{named[0]} and {named[1]} each name a proposer.", "Leave one of them out.")
    if options.tune:
        return Tuner(options.tune, source, fixed)
    if options.command is not None:
        return Command(options.command, request.cwd)
    return Claude(options.model)


def _limits(options: Options, proposer: Proposer) -> Limits:
    """A tuner's next point may be good however bad the last ones were, so it needs no patience."""
    is_tuner = isinstance(proposer, Tuner)
    proposals = options.proposals or (_MOST_TUNED if is_tuner else _USUAL_PROPOSALS)
    patience = options.patience or (None if is_tuner else _USUAL_PATIENCE)
    return Limits(proposals, options.beam_width, patience, options.minutes, options.tokens)


def _key(request: Request, target: object, options: Options, frozen: list[Frozen]) -> str:
    """Hashes what makes measurements comparable. Limits and the proposer may change when a search is resumed."""
    assert request.bench_request
    hashes = [{name: hashlib.sha256(data).hexdigest() for name, data in one.files.items()} for one in frozen]
    surroundings = (request.files, request.python, request.packages, sorted(request.env))
    where = getattr(target, "name", None) or getattr(target, "gpu_type", None)
    return disk.key_of(
        request.cwd, asdict(request.bench_request), where, hashes, surroundings, options.tune, options.beam_width
    )


@contextlib.contextmanager
def _opened(root: Path, search: Search, fresh: bool, progress: Progress) -> Iterator[Run]:
    run = None if fresh else _unfinished(root, search.key)
    run = run or runs.create(root, "optimize")
    with disk.try_lock(run.directory / cancel.LOCK) as is_ours:
        if not is_ours:
            raise UsageError(f"The same search is going on in {run.directory}.", "Wait for it, or pass --fresh.")
        if run.search:
            progress.note(
                f"Going on with {run.run_id}, which has {len(run.variants[1:])} variants; --fresh starts anew"
            )
        run.search = replace(run.search, proposer=search.proposer, stopped_by=None) if run.search else search
        run.status, run.error = "running", None
        yield run


def _unfinished(root: Path, key: str) -> Run | None:
    for directory in runs.directories(root)[:_RECENT_RUNS]:
        if (directory / cancel.LOCK).exists():
            with contextlib.suppress(ChiselError):
                run = runs.load(directory)
                if run.search and run.search.key == key:
                    return None if run.status in ("ok", "rejected") else run
    return None


def _supervised(loop: Loop) -> Run:
    run, interrupted = loop.run, False
    with staying_awake("a search for a faster kernel is going on"), signals_as_interrupts():
        try:
            with cancel.obeyed(run):
                loop.go()
        except KeyboardInterrupt:
            run.status, run.error, interrupted = "cancelled", Failure("The search was interrupted.", _RESUME), True
        except ChiselError as error:
            hint = error.hint if _RESUME in error.hint else f"{error.hint} {_RESUME}"
            run.status, run.error = error.status, Failure(error.message, hint)
        finally:
            if run.status not in ("ok", "rejected"):
                run.best = run.verdict = run.speedup = None  # nothing is claimed that was not measured twice
            if problem := loop.trials.finish():
                run.status, run.error = (
                    "target_failed",
                    Failure(f"--down did not work. {problem}", "Run `chisel down`."),
                )
            loop.save()
    if interrupted:
        raise Interrupted(run)
    return run
