"""A candidate's versions, ranked. Only runs of one problem, on one device, measured one way, share a board."""

import ast
import difflib
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from chisel import disk
from chisel.errors import UsageError
from chisel.model.bench import REJECTED, Bench
from chisel.model.codec import Json
from chisel.model.run import Run
from chisel.store import sources
from chisel.store.safe_paths import Names

_MOST_CONSTANTS = 4


@dataclass(frozen=True)
class Entry:
    run_id: str
    started_at: str
    candidate: str
    verdict: str
    time_ns: int | None  # the geometric mean over the cases
    speedup: float | None  # as that run measured it
    against_baseline: float | None  # the first timed version's time over this one's
    against_previous: float | None
    change: str
    source: str | None  # the copy that the run kept


@dataclass(frozen=True)
class Board:
    device: str
    timer: str
    cases: list[str]
    entries: list[Entry]  # oldest first

    @property
    def ranked(self) -> list[Entry]:
        return sorted((entry for entry in self.entries if entry.time_ns), key=lambda entry: entry.time_ns or 0)

    @property
    def baseline(self) -> Entry:
        return next(entry for entry in self.entries if entry.time_ns)

    def to_json(self) -> Json:
        named = {"baseline": self.baseline, "best": self.ranked[0], "current": self.entries[-1]}
        return {**asdict(self), **{name: asdict(entry) for name, entry in named.items()}}


def boards(runs: Iterable[Run]) -> list[Board]:
    """The one with the latest run comes first."""
    groups: dict[str, list[Run]] = {}
    for run in sorted((run for run in runs if run.bench and run.kind == "bench"), key=lambda run: run.run_id):
        assert run.bench
        if run.verdict in REJECTED:
            # A rejected run stops before its cases are known, so it joins the latest board with the same request.
            alike = (group for group in groups.values() if _request(group[0]) == _request(run))
            max(alike, key=lambda group: group[-1].run_id, default=[]).append(run)
        elif run.speedup is not None or (run.bench.timer and not run.bench.against):
            inputs = [case.inputs for case in run.bench.cases]
            groups.setdefault(disk.key_of(_request(run), run.bench.timer, inputs), []).append(run)
    return [_board(group) for group in sorted(groups.values(), key=lambda group: group[-1].run_id, reverse=True)]


def _request(run: Run) -> list[object]:
    """Returns what identifies the task. That includes the options that make it easier, such as tolerances."""
    assert run.bench
    asked = (run.request or {}).get("contest") or {}
    rules = [asked.get("atol"), asked.get("rtol"), sorted(asked.get("skip", ()))]
    host = run.host if asked.get("device") == "cpu" else None
    return [run.bench.device, host, run.bench.problem or Path(run.bench.candidate).name, *rules]


def _board(runs: list[Run]) -> Board:
    first, entries = runs[0].bench, []
    times: list[int] = []
    assert first
    for earlier, run in zip([None, *runs], runs, strict=False):
        assert run.bench
        time_ns = time_ns_of(run.bench)
        entries.append(
            Entry(
                run_id=run.run_id,
                started_at=run.started_at,
                candidate=run.bench.candidate,
                verdict=str(run.verdict),
                time_ns=time_ns,
                speedup=run.speedup,
                against_baseline=(times[0] if times else time_ns) / time_ns if time_ns else None,
                against_previous=times[-1] / time_ns if time_ns and times else None,
                change=_change(earlier, run),
                source=str(kept) if (kept := _kept(run)) else None,
            )
        )
        times += filter(None, [time_ns])
    return Board(first.device, str(first.timer), [case.name for case in first.cases], entries)


def time_ns_of(bench: Bench) -> int | None:
    medians = [case.candidate.median_ns for case in bench.cases if case.candidate]
    return round(statistics.geometric_mean(medians)) if medians else None


def _kept(run: Run) -> Path | None:
    assert run.bench
    return sources.kept(run).get(Names().local(run.bench.source))


def _change(earlier: Run | None, run: Run) -> str:
    if earlier is None:
        return "the first"
    old, new = _kept(earlier), _kept(run)
    if old is None or new is None:
        return "not known"
    first, second = (path.read_text("utf-8", "replace").splitlines() for path in (old, new))
    marks = [line[0] for line in list(difflib.unified_diff(first, second, n=0, lineterm=""))[2:]]
    before, after = (_constants(one, path) for one, path in ((earlier, old), (run, new)))
    moved = [
        f"{name} {before[name]} -> {after[name]}" for name in after if before.get(name, after[name]) != after[name]
    ]
    counted = [f"+{marks.count('+')} -{marks.count('-')} lines"] if marks else []
    elsewhere = "another file changed" if sources.difference(earlier, run) else "none"
    return "; ".join(counted + moved[:_MOST_CONSTANTS]) or elsewhere


def _constants(run: Run, path: Path) -> dict[str, str]:
    """Numbers that are assigned to a name or passed under one, as in num_warps=4."""
    found: dict[str, str] = {}
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        nodes = []
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.keyword) and isinstance(node.value, ast.Constant):
            target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
            name = node.arg if isinstance(node, ast.keyword) else getattr(target, "id", None)
            if name and type(node.value.value) in (int, float):
                found.setdefault(name, str(node.value.value))
    given: dict[str, str] = ((run.request or {}).get("contest") or {}).get("constants", {})
    return found | given


def restore(found: list[Board], runs: list[Run], path: Path) -> list[str]:
    """Writes the best version of the latest board, and returns warnings. It overwrites only what a run has kept."""
    if not found:
        raise UsageError("No version of that candidate has been timed.", "Run `chisel bench` on it first.")
    best = found[0].ranked[0]
    if best.source is None:
        raise UsageError(f"Run {best.run_id} has no copy of its source.", "A run keeps files of up to 1 MiB.")
    if path.exists():
        held, copies = path.read_bytes(), (_kept(run) for run in runs if run.bench)
        if not any(copy and copy.read_bytes() == held for copy in copies):
            hint = "Name another path, or `chisel verify` it first, which keeps a copy."
            raise UsageError(f"{path} holds a version that no run has kept, and would be lost.", hint)
    disk.write_atomically(path.resolve(), Path(best.source).read_bytes(), durable=True)
    run = next(run for run in runs if run.run_id == best.run_id)
    given = ((run.request or {}).get("contest") or {}).get("constants")
    warnings = (
        [f"It was timed with {' '.join(f'--set {name}={value}' for name, value in given.items())}."] if given else []
    )
    for name, copy in sources.kept(run).items():
        beside = path.parent / name
        if str(copy) != best.source and beside.is_file() and beside.read_bytes() != copy.read_bytes():
            warnings.append(f"{name} has changed since. The one that it ran with is {copy}.")
    return warnings
