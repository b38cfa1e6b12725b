"""Turns the results of a suite's problems into its verdicts and KernelBench's fast_p."""

import json
from dataclasses import replace
from pathlib import Path

from chisel.benchmark import harness_spec, verdict
from chisel.model import redact
from chisel.model.bench import REJECTED, Problem, Suite
from chisel.model.codec import build
from chisel.model.run import Run
from chisel.model.status import Failure
from chisel.model.units import amount

LISTING = "suite.json"
_THRESHOLDS = (0, 1, 2)
_NO_VERDICT = "The harness left no verdict. stderr.log may say why."


def apply(run: Run, artifacts: list[Path], failure: tuple[str, Failure] | None) -> None:
    """`failure` is that of the job, as when it was cancelled. The verdicts that it had reached are kept."""
    try:
        listing = json.loads(next(path for path in artifacts if path.name == LISTING).read_bytes())
    except ValueError:  # it was stopped while it wrote
        run.status, run.error = failure or ("lost", Failure(_NO_VERDICT, "Run it again."))
        return
    results = {path.parent.name: path for path in artifacts if path.name == harness_spec.RESULT}
    problems = [build(Problem, one) for one in listing["problems"]]
    for number, problem in enumerate(problems):
        if not (problem.verdict or problem.message):
            judged = _judged(run, problem, results.get(str(number)))
            problems[number] = judged or (problem if failure else replace(problem, message=_NO_VERDICT))
    run.suite = Suite(problems, _fast_p(problems, run.kind == "bench"), listing["unpaired"])
    if len(devices := sorted({one.device for one in problems if one.device})) > 1:
        run.warnings.append(f"These verdicts are from different devices: {', '.join(devices)}.")
    run.status, run.error = _outcome(problems, failure)


def _judged(run: Run, problem: Problem, path: Path | None) -> Problem | None:
    if (found := verdict.read([path]) if path else None) is None:
        return None
    own = replace(run, warnings=[], error=None)
    verdict.apply(own, found)
    return replace(
        problem,
        verdict=own.verdict,
        speedup=own.speedup,
        time_ns=own.bench.geomean_ns if own.bench else None,
        device=own.bench.device if own.bench else None,
        is_regression=own.status == "regressed",
        message=redact.left_out(own.error.message) if own.error else None,
        warnings=[redact.left_out(warning) for warning in own.warnings],
    )


def _fast_p(problems: list[Problem], is_timed: bool) -> dict[str, float]:
    """The share of the decided problems that are right and over p times as fast. For 1 and up, noise does not count."""
    decided = [one for one in problems if one.verdict]

    def count(threshold: int) -> int:
        if threshold == 0:
            return sum(one.verdict not in REJECTED for one in decided)
        return sum(one.verdict == "faster" and (one.speedup or 0) > threshold for one in decided)

    thresholds = _THRESHOLDS if is_timed else _THRESHOLDS[:1]
    return {str(threshold): count(threshold) / len(decided) for threshold in thresholds} if decided else {}


def _outcome(problems: list[Problem], failure: tuple[str, Failure] | None) -> tuple[str, Failure | None]:
    if failure:
        return failure[0], Failure(failure[1].message, "The same command goes on with the problems that are left.")
    for status, what, names in (
        ("rejected", "rejected", [one.name for one in problems if one.verdict in REJECTED]),
        ("program_failed", "left without a verdict", [one.name for one in problems if not one.verdict]),
        ("regressed", "slower than the limit", [one.name for one in problems if one.is_regression]),
    ):
        if names:
            message = (
                f"Of {amount(len(problems), 'problem')}, {len(names)} {'is' if len(names) == 1 else 'are'} {what}."
            )
            return status, Failure(message, f"Give `chisel bench` one pair, such as {names[0]}, for all its details.")
    return "ok", None
