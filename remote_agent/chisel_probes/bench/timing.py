"""Times one case: the sides take turns on the same fresh inputs, and every call is examined."""

from __future__ import annotations

import contextlib
import os
import random
import statistics
import tempfile

from chisel_probes.bench import activity
from chisel_probes.bench.driver import Monitor
from chisel_probes.bench.results import Json, Rejected, Results
from chisel_probes.bench.round import CaseRounds, Inapplicable, Round
from chisel_probes.bench.worker_pool import Raised, ask_all

_WARM_UP_CALLS = 2
_MOST_CALLS, _BYTES_A_TRIAL, _NS_A_TRIAL = 7, 500e6, 50e6
_CLOCK_DOUBT_NS = 1_000_000


class Timer:
    def __init__(self, spec: Json, results: Results, monitor: Monitor) -> None:
        self._spec, self._results, self._monitor = spec, results, monitor
        self._is_gpu = spec["device"] == "cuda"

    def time(self, case_rounds: CaseRounds, result: Json, surprises: list[str], precise: bool) -> None:
        """`surprises` are kinds of input from the verification. They catch code that cheats only when it is timed."""
        roles, trials, chance = list(case_rounds.workers), self._spec["trials"], random.Random(case_rounds.seed())
        if self._is_gpu:
            ask_all(list(case_rounds.workers.values()), "record")
        rounds = [case_rounds.run("timed", "standard", roles) for _ in range(_WARM_UP_CALLS)]
        calls = result["calls_per_trial"] = self._calls(rounds[-1], result)
        extra = {kind: chance.randrange(trials) for kind in [*surprises, *(["precision"] if precise else [])]}
        places: list[range] = []
        for trial in range(trials):
            places.append(range(len(rounds), len(rounds) + calls))
            for _ in range(calls):
                first = len(rounds) % len(roles)  # so that no side always follows the same work
                rounds.append(case_rounds.run("timed", "standard", roles[first:] + roles[:first]))
            self._monitor.sample(own_processes=len(roles) + 1)
            for kind in (kind for kind, place in extra.items() if place == trial):
                is_precision = kind == "precision"
                rounds.append(
                    case_rounds.run("timed", "standard" if is_precision else kind, roles, precise=is_precision)
                )
            self._results.advance(case_rounds.case["name"])
        self._results.at("timed", result["inputs"])
        result["sides"] = {role: self._side(case_rounds, role, rounds, places) for role in roles}
        self._check_clocks(result["sides"], rounds, places)
        with contextlib.suppress(Raised, Inapplicable):
            result["flops"] = (
                self._is_gpu and case_rounds.workers["reference"].ask("count_flops", draw=rounds[-1].draw)["flops"]
            )

    def _calls(self, warm: Round, result: Json) -> int:
        """By the reference and the data alone: a candidate has no say in how often it is measured."""
        by_bytes = _BYTES_A_TRIAL / max(1, result["input_bytes"] + result["output_bytes"])
        by_time = _NS_A_TRIAL / max(1, warm.reports["reference"]["wall_ns"])
        return max(1, min(_MOST_CALLS, int(by_time), max(3, int(by_bytes)) if by_bytes > 0.2 else 1))

    def _side(self, case_rounds: CaseRounds, role: str, rounds: list[Round], places: list[range]) -> Json:
        walls = _medians([one_round.reports[role]["wall_ns"] for one_round in rounds], places)
        if not self._is_gpu:
            return {"trials_ns": walls, "wall_trials_ns": walls, "kernels": []}
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "records.json")
            case_rounds.workers[role].ask("save_records", path=path)
            try:
                records = activity.calls(path, len(rounds), draws_inputs=role == "reference")
            except Rejected as rejected:
                rejected.subject = role
                raise
        spills = [] if role == "reference" else case_rounds.workers[role].ask("spills")["spills"]
        return {
            "trials_ns": _medians([activity.busy_ns(events) for events in records], places),
            "wall_trials_ns": walls,
            "kernels": activity.kernels([records[index] for place in places for index in place], spills),
        }

    def _check_clocks(self, sides: Json, rounds: list[Round], places: list[range]) -> None:
        """Checks the workers' finer clocks against the judge's, which cannot be tampered with and so prevails."""
        reports = {role: [one_round.reports[role] for one_round in rounds] for role in sides}
        gaps = {role: min(one["outer_ns"] - one["wall_ns"] for one in found) for role, found in reports.items()}
        if any(
            gap - gaps["reference"] > max(_CLOCK_DOUBT_NS, min(sides[role]["wall_trials_ns"]) / 2)
            for role, gap in gaps.items()
        ):
            self._results.warn("A side's own clock disagreed with the judge's, so the judge's wall times are given.")
            for role, found in reports.items():
                outer = _medians([one["outer_ns"] for one in found], places)
                sides[role].update(wall_trials_ns=outer, **({} if self._is_gpu else {"trials_ns": outer}))


def _medians(values: list[int], places: list[range]) -> list[int]:
    return [round(statistics.median(values[index] for index in place)) for place in places]
