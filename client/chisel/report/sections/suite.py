"""The result of a suite: each problem's verdict, and KernelBench's fast_p."""

from collections.abc import Iterator

from chisel.model import units
from chisel.model.bench import Problem
from chisel.model.run import Run
from chisel.report.blocks import Block, Inline, Points, Section, Text, without_empty_columns


def sections(run: Run, top: int = 0) -> Iterator[Section]:
    if (suite := run.suite) is None:
        return
    decided = [one for one in suite.problems if one.verdict]
    shares = ", ".join(f"fast_{p} {units.percent(share)}" for p, share in suite.fast_p.items())
    headline = f"{len(decided)} of {units.amount(len(suite.problems), 'problem')} decided"
    blocks: list[Block] = [
        Text(f"{headline}: {shares}" if shares else headline, "heading"),
        without_empty_columns(["Problem", "Verdict", "Speedup", "Candidate"], list(map(_row, suite.problems))),
    ]
    if faults := [f"{one.name}: {one.message}" for one in suite.problems if one.message]:
        blocks.append(Points("Why some did not pass", [*faults], "bad"))
    notes = ["fast_0 is the share that is correct, and fast_p the share that is also over p times as fast."]
    if kept := sum(one.run_id is not None for one in decided):
        notes.append(f"{units.amount(kept, 'verdict')} came from the run that was interrupted.")
    if suite.unpaired:
        notes.append(f"Not counted: {units.amount(suite.unpaired, 'reference')} with no candidate.")
    yield Section("suite", "Suite", [*blocks, *(Text(note, "note") for note in notes)])


def _row(problem: Problem) -> list[Inline]:
    speedup = problem.speedup
    shown = f"{units.ratio(1 / speedup)} slower" if speedup and speedup < 0.5 else units.ratio(speedup)
    return [problem.name, problem.verdict or "no verdict", shown, units.duration(problem.time_ns)]
