"""`analyze` and `diff`, which work on existing reports and runs, with no target."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from chisel.analysis.compare import regression_gate
from chisel.analysis.compare.changes import Comparison
from chisel.analysis.compare.runs import compare
from chisel.errors import UsageError
from chisel.model.run import Run
from chisel.pipeline import baseline
from chisel.report import run_files
from chisel.store import runs, sources


def report_paths(typed: Sequence[str]) -> list[Path]:
    """Refuses empty names, which as paths would mean the working directory."""
    if not (typed and all(typed)):
        raise UsageError("A report's name is empty or missing.", "Give the path of a report, or of a folder of them.")
    return list(map(Path, typed))


def analyze(paths: list[Path], root: Path, *, demo_note: str | None = None, memory: str | None = None) -> Run:
    from chisel.pipeline import diagnose
    from chisel.profilers import read as readers

    profile = readers.read_all(paths)
    if memory is not None:
        from chisel.analysis.memory import choose

        choose(profile.recording, memory)
    run = runs.create(root, "demo" if demo_note else "analyze")
    run.warnings = [demo_note] if demo_note else []
    run.adopt(profile)
    diagnose.of_reports(run, paths)
    run.status, run.inputs = "ok", list(map(str, paths))
    run_files.save(run)
    return run


def diff(root: Path, before: Run | str | None, after: Run | str | None, limit_pct: float | None = None) -> Comparison:
    """Each side is a run, a reference to one, or a report's path, which is analysed first."""
    regression_gate.check_limit(limit_pct)
    # Both are looked up before either report is stored, which would change what `latest` means.
    found = baseline.choose(root, before, after)
    first, second = (analyze([side], root) if isinstance(side, Path) else side for side in found)
    baseline.check_measured(first, second)
    comparison = compare(first, second)
    warnings = baseline.program_warnings(first, second) + comparison.warnings
    comparison = replace(comparison, source_diff=sources.difference(first, second), warnings=warnings)
    return comparison if limit_pct is None else regression_gate.hold(comparison, limit_pct)
