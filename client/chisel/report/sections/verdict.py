"""The result of `verify` or `bench`: the verdict, the checks that were made, and the times."""

from collections.abc import Iterator
from dataclasses import replace

from chisel.model import units
from chisel.model.bench import Bench, Case, Launched, Speedup, Timing
from chisel.model.run import Run
from chisel.model.units import amount, ratio
from chisel.report.blocks import Block, Inline, Name, Section, Table, Text, without_empty_columns

_TIMERS = {"device": "device time with a cold L2", "wall": "wall time", "self-reported": "self-reported time"}
_MOST_KERNELS = 5
_MUCH_SLOWER = 0.5
_LEAST_FLOOR_NS = 100  # below it, a launch costs more than the work


def sections(run: Run, top: int = 0) -> Iterator[Section]:
    if bench := run.bench:
        blocks: list[Block] = [Text(_headline(run, bench), "heading"), *map(Text, _stages(bench)), *tables(bench)]
        yield Section("verdict", "Verdict", [*blocks, *(Text(line, "note") for line in _method(bench))])


def _headline(run: Run, bench: Bench) -> str:
    line = f"{bench.candidate} on {bench.device}: {run.verdict}"
    if bench.speedup and bench.speedup.ratio:
        speedup, word = _readable(bench.speedup)
        line += f", {ratio(speedup.ratio)}" + (
            f"{word} than the {bench.against}" if word else f" the {bench.against}'s speed"
        )
        if len(bench.cases) > 1:
            line += f" over {len(bench.cases)} cases"
        if bench.speedup.low:
            line += f" (95% interval {_interval(speedup)}, p {_p(bench.speedup)})"
    return line


def _stages(bench: Bench) -> list[str]:
    lines = []
    for state in ("passed", "failed", "not_reached"):
        if names := [stage.name for stage in bench.stages if stage.state == state]:
            calls = sum(stage.calls for stage in bench.stages)
            lines.append(f"{state.replace('_', ' ').capitalize()}: {', '.join(names)}")
            if state == "passed":
                lines[-1] += f" ({calls:,} calls checked)"
    for note in dict.fromkeys(stage.note for stage in bench.stages if stage.note):
        noted = [stage for stage in bench.stages if stage.note == note]
        names = [stage.name if stage.state == "skipped" else f"part of {stage.name}" for stage in noted]
        lines.append(f"Skipped: {', '.join(names)}, since {note}")
    return lines


def tables(bench: Bench) -> list[Table]:
    case = _longest(bench)
    return list(filter(None, [_cases(bench), _kernels(case) if case else None]))


def _cases(bench: Bench) -> Table | None:
    """Columns that are empty throughout are left out."""
    timed = [(case, case.candidate) for case in bench.cases if case.candidate]
    header = ["Case", "Candidate", "Spread", "Baseline", "Reference", "Speedup", "95% interval", "p", "Verdict"]
    header += ["Floor", "Of roofline"]
    rows = [
        [
            case.name,
            units.duration(ours.median_ns),
            units.pct(ours.spread_pct),
            *(units.duration(side.median_ns if side else None) for side in (case.baseline, case.reference)),
            *_speedup_cells(case.speedup),
            units.duration(case.floor_ns if (case.floor_ns or 0) >= _LEAST_FLOOR_NS else None),
            units.pct(case.share_of_peak_pct),
        ]
        for case, ours in timed
    ]
    return without_empty_columns(header, rows) if rows else None


def _longest(bench: Bench) -> Case | None:
    return max(
        (case for case in bench.cases if case.candidate), key=lambda case: _time_ns(case.candidate), default=None
    )


def _kernels(case: Case) -> Table | None:
    """Lists the candidate's kernels beside those of the reference."""
    rows: list[list[Inline]] = [
        [
            Name(kernel.name),
            role,
            units.mean_count(kernel.launches),
            units.duration(kernel.time_ns),
            *(units.MISSING if value is None else f"{value:,}" for value in _resources(kernel)),
        ]
        for role in ("candidate", "baseline", "reference")
        if getattr(case, role)
        for kernel in getattr(case, role).kernels[:_MOST_KERNELS]
    ]
    header = [f"Kernel, for {case.name}", "Of", "Launches", "Time", "Registers", "Shared bytes", "Spill bytes"]
    return without_empty_columns(header, rows) if rows else None


def _method(bench: Bench) -> list[str]:
    case = _longest(bench)
    if case is None or case.candidate is None:
        return []
    trials, calls = len(case.candidate.trials_ns), case.calls_per_trial
    each = f" of {amount(calls, 'call')}" if calls else ""
    lines = [f"Medians of {_TIMERS[str(bench.timer)]}, over {amount(trials, 'trial')}{each}."]
    if bench.geomean_ns and len(bench.cases) > 1:
        lines.insert(0, f"The geometric mean of the candidate's times is {units.duration(bench.geomean_ns)}.")
    if bench.timer == "device" and case.reference:
        ours, theirs = (sum(kernel.launches for kernel in side.kernels) for side in (case.candidate, case.reference))
        walls = (units.duration(side.wall_ns) for side in (case.candidate, case.reference))
        lines.append(
            f"Launches in a call: {ours:g}, and {theirs:g} in the reference. With the host: {' and '.join(walls)}."
        )
    return lines


def _resources(kernel: Launched) -> list[int | None]:
    return [kernel.registers, kernel.shared_bytes, kernel.spill_bytes]


def _time_ns(timing: Timing | None) -> int:
    return timing.median_ns if timing else 0


def _speedup_cells(speedup: Speedup | None) -> list[str]:
    if speedup is None:
        return [units.MISSING] * 4
    shown, word = _readable(speedup)
    return [ratio(shown.ratio) + word, _interval(shown), _p(speedup).removeprefix("= "), speedup.verdict]


def _readable(speedup: Speedup) -> tuple[Speedup, str]:
    """A large slowdown is turned over, since 560x slower is easier to read than 0.00178x."""
    if not speedup.ratio or speedup.ratio >= _MUCH_SLOWER:
        return speedup, ""
    low, high = (bound and 1 / bound for bound in (speedup.high, speedup.low))
    return replace(speedup, ratio=1 / speedup.ratio, low=low, high=high), " slower"


def _interval(speedup: Speedup) -> str:
    return f"{ratio(speedup.low)[:-1]} to {ratio(speedup.high)[:-1]}" if speedup.low else units.MISSING


def _p(speedup: Speedup) -> str:
    value = speedup.p_value
    return units.MISSING if value is None else "< 0.001" if value < 0.001 else f"= {value:.3f}"
