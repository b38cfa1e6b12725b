"""Tries each fix whose symptom the program shows, on top of those kept so far, and then confirms them together.

The result is saved after every fix, so that a cancel or a cost limit loses nothing that is proven.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import statistics
import time
from typing import Any, Dict, NamedTuple

from chisel_agent import disk, t_test
from chisel_agent.steps.try_fixes import agreement
from chisel_agent.steps.try_fixes.trial import Trial, Trials
from chisel_agent.steps.workspace_copy import Edits

Json = Dict[str, Any]

_MARGINS = {"cuda": 0.01, "cpu": 0.05}  # the least gain that counts, as in bench
_LEAST_PAIRS, _MOST_PAIRS, _FINAL_PAIRS = 2, 4, 3
_CLEAR_GAIN = 1.25  # beyond this, the other side's earlier trials serve again, and noise gets twice the pairs
_COMPILING_S = 600.0
_SLACK = 1.1  # trials of one version differ in length
_MANY_COMPILATIONS = 5  # a first step, an epoch's last batch and an evaluation each cause one anyway
_MOST_WORKERS = 16
_FIRST_GENERATION = (
    "The program makes too few calls of generate, so its first one was timed. That can be ten times as slow as "
    "later ones, which would gain less."
)
_UNEVEN_STEPS = (
    "The program's steps differ in how often they call the model, so the two versions may have been timed over "
    "different work. Check the gain in a whole run."
)
_NOT_COMPILED = "with this edit, nothing was compiled; a plain Sequential needs torch.compile(model), by hand"
_FAILURES = {
    "out_of_memory": "it ran out of memory",
    "hung": "it did not get through its steps in time",
    "no_step": "the program then had no step",
}


class OutOfTime(Exception):
    pass


class Version(NamedTuple):
    """The program with some fixes, and its trials so far."""

    fixes: list[Json]  # each with only the changes that are made
    trials: list[Trial]
    overrides: Json

    @property
    def edits(self) -> Edits:
        found: Edits = {}
        for change in (change for fix in self.fixes for change in fix["changes"]):
            found.setdefault(change["file"], []).extend(change["edits"])
        return found

    @property
    def step_s(self) -> float:
        return statistics.median(trial.step_s for trial in self.trials)

    @property
    def peak_bytes(self) -> int | None:
        return self.trials[-1].report.get("peak_memory_bytes")


class Search:
    def __init__(self, spec: Json) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = str(max(2, min(_MOST_WORKERS, cores - 2)))
        self._fixes = [_with_workers(fix, workers) for fix in spec["fixes"]]
        self._spec, self._trials, self._deadline = spec, Trials(spec), time.monotonic() + spec["budget_s"]
        self._margin = _MARGINS[spec["device"]]
        self._original = self._best = Version([], [], {})
        self._tried: list[Json] = []
        self._final: tuple[t_test.Verdict, Version, Version] | None = None
        self._failed: Trial | None = None
        self._problem: str | None = None
        self._cause: str | None = None
        self._is_complete = False
        self._reserve_s = 0.0  # of the budget, for the confirmation
        self._original_steps_s: list[float] = []
        self._doubts: list[str] = []  # about the timing of every fix

    def run(self) -> None:
        _say("The program will start many times, in a copy of the workspace. Experiment trackers are turned off.")
        try:
            if (sites := self._begin()) is not None:
                with contextlib.suppress(OutOfTime):
                    for fix in self._fixes:
                        self._consider(fix, sites.get(fix["symptom"], []))
                    self._is_complete = True
                with contextlib.suppress(OutOfTime):
                    self._confirm()
        except OutOfTime:
            self._problem = "hung"
        except OSError as error:
            self._problem, self._cause = "no_copy", error.strerror
        finally:
            if self._problem == "no_copy":  # the disk may be full
                disk.remove(self._trials.copy.folder)
            self._save()
            disk.remove(self._trials.copy.folder)

    def _trial(self, version: Version, **order: Any) -> Trial:
        left_s = self._deadline - self._reserve_s - time.monotonic()
        usual_s = max((trial.wall_s for trial in self._original.trials), default=0.0)
        limit_s = 60 + 5 * usual_s + (_COMPILING_S if any(fix["compiles"] for fix in version.fixes) else 0)
        limit_s = self._spec["timeout_s"] or (limit_s if usual_s else math.inf)
        if left_s < usual_s:
            raise OutOfTime
        trial = self._trials.run(version.edits, min(limit_s, left_s), overrides=version.overrides, **order)
        if trial.problem == "hung" and left_s < limit_s:
            raise OutOfTime
        if trial.problem in ("crashed", "out_of_memory", "hung", "no_step"):
            with open(os.path.join(self._spec["job"], "stderr.pipe"), "wb") as log:
                log.write(trial.output)
        if not (trial.problem or version.fixes or order):
            self._original_steps_s.append(trial.step_s)
        return trial

    def _begin(self) -> Json | None:
        """Returns the sites of each symptom, or None if the original program cannot be timed."""
        _say("Looking at the program's first steps")
        survey = self._trial(self._original, is_survey=True)
        if self._is_unfit(survey):
            return None
        if self._spec["device"] == "cuda" and not survey.report["survey"]["uses_gpu"]:
            self._problem = "not_on_gpu"
            return None
        _say("Timing it as it is")
        facts = self._trials.facts
        facts.update(is_training=survey.report["is_training"], epochs=0 if survey.report["has_short_epochs"] else None)
        while len(self._original.trials) < _LEAST_PAIRS:
            trial = self._trial(self._original)
            if trial.problem == "too_short" and facts["epochs"] == 0:
                facts["epochs"] = None  # it has too few of them, or too much between them
            elif self._is_unfit(trial):
                return None
            else:
                self._original.trials.append(trial)
                facts.update(epochs=trial.report["epochs"] or None, steps=facts["steps"] or trial.report["steps"])
        self._reference = self._reference_from(self._original)
        self._files, self._rounding = (survey.report["survey"][key] for key in ("files", "rounding"))
        if self._original.trials[0].report["is_first_generation"]:
            self._doubts.append(_FIRST_GENERATION)
        if survey.report["survey"]["is_uneven"]:
            self._doubts.append(_UNEVEN_STEPS)
        self._save()
        sites: Json = survey.report["survey"]["sites"]
        return sites

    def _is_unfit(self, trial: Trial) -> bool:
        self._failed, self._problem = trial, "crashed" if trial.problem == "out_of_memory" else trial.problem
        self._cause = trial.report.get("outside")
        if trial.problem == "too_short" and trial.report["compilations"] >= _MANY_COMPILATIONS:
            self._problem = "recompiles"
        return trial.problem is not None

    def _reference_from(self, version: Version) -> agreement.Reference:
        first, again = (trial.report["results"] for trial in version.trials[:2])
        return agreement.Reference(first, again, lambda **how: self._trial(version, **how).report.get("results", {}))

    def _consider(self, fix: Json, sites: list[Json]) -> None:
        if not sites or any(kept["name"] in fix["unless"] for kept in self._best.fixes):
            return
        # A command may start several scripts. Only the one with the steps is measured, so only its files are edited.
        changes = _at([one for one in fix["changes"] if one["file"] in self._files], sites)
        overrides = {} if changes else fix["overrides"]
        file, line = (changes[0]["file"], changes[0]["line"]) if changes else (sites[0]["file"], sites[0]["line"])
        source = file and {"file": self._spec["paths"].get(file, file), "line": line}
        caution = next((site["obstacle"] for site in sites if site["obstacle"] and not changes), fix["caution"])
        entry: Json = {
            **{key: fix[key] for key in ("name", "title")},
            "verdict": "inconclusive",
            "is_kept": False,
            "changes_numerics": bool(fix["rounding"]),
            "source": source and {**source, "text": changes[0]["text"] if changes else None},
            "remark": "chisel found no safe way to write it here",
            "caution": " ".join(filter(None, (caution, *self._doubts))) or None,
        }
        if changes or overrides:
            _say(f"Trying {fix['title']}")
            others = [kept for kept in self._best.fixes if kept["name"] != fix["replaces"]]
            self._measure(Version([*others, {**fix, "changes": changes}], [], overrides), entry)
        elif any(site["library"] for site in sites):
            return  # the library has no argument for it
        self._tried.append(entry)
        self._save()

    def _measure(self, version: Version, entry: Json) -> None:
        """Fills in the entry, and makes the version the best one if it is kept."""
        best, rounding = self._best, self._rounding_of(version)
        earlier = best.trials[-_LEAST_PAIRS:]
        logs: list[float] = []
        checks: list[agreement.Agreement] = []
        while len(logs) < _MOST_PAIRS * (2 if logs and statistics.median(logs) > math.log(_CLEAR_GAIN) else 1):
            trial = self._trial(version)
            if trial.problem:
                entry.update(_failure(trial))
                return
            version.trials.append(trial)
            checks.append(self._reference.check(trial.report["results"], rounding))
            found = min(reversed(checks), key=lambda one: (False, None, True).index(one.is_right))
            if found.is_right is False:
                entry.update(verdict="incorrect", remark=found.remark)
                return
            is_clear = not 1 / _CLEAR_GAIN < best.step_s / trial.step_s < _CLEAR_GAIN
            partner = earlier.pop() if earlier and (is_clear or not logs) else self._trial(best)
            if partner.problem:
                entry.update(remark="the program without it failed, where it had not before")
                return
            logs.append(math.log(partner.step_s / trial.step_s))
            verdict = t_test.judge(logs, self._margin)
            if verdict.verdict != "inconclusive" or verdict.ratio < 1 + self._margin:
                break
        extra_s, saved_s = version.trials[0].startup_s - best.trials[-1].startup_s, best.step_s - version.step_s
        entry.update(verdict=verdict.verdict, speedup=verdict.ratio, step_ns=round(version.step_s * 1e9))
        entry.update(startup_s=round(max(0.0, extra_s), 1), peak_memory_bytes=version.peak_bytes)
        if verdict.verdict != "faster":
            entry["remark"] = "no gain" if verdict.ratio < 1 + self._margin else "its gain is within the noise"
            if version.fixes[-1]["compiles"] and not trial.report["compilations"]:
                entry.update(verdict="inconclusive", remark=_NOT_COMPILED)
            return
        entry["repaid_after_steps"] = math.ceil(extra_s / saved_s) if min(extra_s, saved_s) > 0 else None
        if version.overrides:
            entry["remark"] = ": ".join(filter(None, ("it helps, but has to be written by hand", entry["caution"])))
        elif found.is_right is None:
            entry["remark"] = found.remark
        else:
            reference = self._reference_from(version) if found.has_other_batches else self._reference
            for other in self._tried:
                if other["is_kept"] and other["name"] == version.fixes[-1]["replaces"]:
                    other.update(is_kept=False, remark=f"{entry['title']} takes its place")
            entry.update(is_kept=True, remark=found.remark)
            self._best, self._reference = version, reference
            pair_s = sum(one.trials[-1].wall_s for one in (self._original, version))
            self._reserve_s = _FINAL_PAIRS * pair_s * _SLACK

    def _rounding_of(self, version: Version) -> str | None:
        """In a model that computes in 16 bits, another order of operations moves results by as much as that type."""
        rounding = max((fix["rounding"] for fix in version.fixes), key=agreement.ROUNDINGS.index)
        rounding = "fp32" if (rounding, self._spec["device"]) == ("tf32", "cpu") else rounding
        return max(rounding, self._rounding, key=agreement.ROUNDINGS.index) if rounding else None

    def _confirm(self) -> None:
        """The search chose by these trials' luck too, so the final figure comes from fresh ones."""
        if not self._best.fixes:
            return
        _say("Measuring the patched program against the original")
        self._reserve_s = 0.0
        original, patched = self._original._replace(trials=[]), self._best._replace(trials=[])
        while len(patched.trials) < 2 * _FINAL_PAIRS:
            for version in (original, patched)[:: -1 if len(patched.trials) % 2 else 1]:
                if (trial := self._trial(version)).problem:
                    self._final = t_test.Verdict("inconclusive", 1.0), self._original, self._best
                    return
                version.trials.append(trial)
            logs = [math.log(one.step_s / other.step_s) for one, other in zip(original.trials, patched.trials)]
            if len(logs) >= _FINAL_PAIRS:
                copies = (one._replace(trials=list(one.trials)) for one in (original, patched))
                self._final = t_test.judge(logs, self._margin), next(copies), next(copies)
                if self._final[0].verdict != "inconclusive":
                    return

    def _save(self) -> None:
        found: Json = {"problem": self._problem, "cause": self._cause, "trials": None}
        found["exit_code"] = self._failed and self._failed.exit_code
        artifacts = os.path.join(self._spec["job"], "artifacts")
        if len(self._original.trials) >= _LEAST_PAIRS:
            found.update(self._summary(), problem=None if self._problem == "hung" else self._problem)
            if found["speedup"]:
                with open(os.path.join(artifacts, "fixes.patch"), "wb") as file:
                    file.write(self._trials.copy.patch(self._best.edits, self._spec["paths"]))
            else:
                disk.remove(os.path.join(artifacts, "fixes.patch"))
        disk.write_json(os.path.join(artifacts, "try.json"), found)

    def _summary(self) -> Json:
        verdict, original, patched = self._final or (None, self._original, self._best)
        trials = {
            "device": self._spec["device"],
            "count": self._trials.count,
            "step_ns": round(original.step_s * 1e9),
            "least_step_ns": round(min(self._original_steps_s) * 1e9),
            "most_step_ns": round(max(self._original_steps_s) * 1e9),
            "peak_memory_bytes": original.peak_bytes,
            "is_confirmed": verdict is not None,
            "is_complete": self._is_complete,
        }
        if not patched.fixes:
            return {"trials": trials, "fixes": self._tried, "verdict": None, "speedup": None}
        trials.update(patched_step_ns=round(patched.step_s * 1e9), patched_peak_memory_bytes=patched.peak_bytes)
        verdict = verdict or t_test.Verdict("faster", original.step_s / patched.step_s)
        trials.update(low=verdict.low, high=verdict.high)
        if verdict.verdict == "faster":
            return {"trials": trials, "fixes": self._tried, "verdict": "faster", "speedup": verdict.ratio}
        dropped = {"is_kept": False, "remark": "measured again, the gain was not clear of the noise"}
        fixes = [{**entry, **dropped} if entry["is_kept"] else entry for entry in self._tried]
        return {"trials": trials, "fixes": fixes, "verdict": verdict.verdict, "speedup": None}


def _at(changes: list[Json], sites: list[Json]) -> list[Json]:
    """Returns the changes for the sites of a symptom. A library's own argument is preferred to any other."""
    libraries = {site["library"] for site in sites} - {None}
    of_libraries = [one for one in changes if isinstance(one["site"], str) and one["site"] in libraries]
    found = of_libraries or [one for one in changes if one["site"] is None or any(_is_at(one, site) for site in sites)]
    gives_tensor = [site for site in sites if site["gives_tensor"]]
    for place, one in enumerate(found):
        if any(_is_at(one, site) for site in gives_tensor):
            found[place] = {**one, "edits": [*one["edits"], *one["for_a_tensor"]]}
    return list({json.dumps([one["file"], one["edits"]]): one for one in found}.values())


def _is_at(change: Json, site: Json) -> bool:
    call = change["site"]
    is_there = (
        isinstance(call, dict) and change["file"] == site["file"] and call["first"] <= site["line"] <= call["last"]
    )
    return is_there and (site["names"] is None or call["name"] in site["names"])


def _failure(trial: Trial) -> Json:
    if trial.problem == "too_short":
        more = (
            f", beyond the {count} batches that its workers prefetch" if (count := trial.report["prefetched"]) else ""
        )
        return {"remark": f"the program needs more steps to time it{more}"}
    return {"verdict": "invalid", "remark": _FAILURES.get(str(trial.problem), f"it crashed with {trial.error}")}


def _with_workers(fix: Json, workers: str) -> Json:
    for change in fix["changes"]:
        change["edits"] = [(start, end, text.replace("{workers}", workers)) for start, end, text in change["edits"]]
    return {**fix, "overrides": json.loads(json.dumps(fix["overrides"]).replace('"{workers}"', workers))}


def _say(text: str) -> None:
    print(text, flush=True)
