"""The results that the judge has so far, and the file in which they go back to the client."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, Dict, Iterator

Json = Dict[str, Any]
STAGES = ("standard", "unaligned", "extreme", "nan_inf", "precision", "timed")


class Rejected(Exception):
    """The candidate is `incorrect`, or its measurement is `invalid`. `problem` completes "The candidate ...".

    `code` names the rejections that get their own hint: no_answer, missing_module and constant_output.
    """

    def __init__(self, verdict: str, problem: str, said: str = "", code: str | None = None, **element: Any) -> None:
        self.verdict, self.problem, self.said, self.code, self.element = verdict, problem, said, code, element
        self.subject = "candidate"


class HarnessError(Exception):
    """No verdict can be reached, through no fault of the candidate."""

    def __init__(self, status: str, code: str, message: str, hint: str, quote: str = "") -> None:
        self.fault = {"status": status, "code": code, "message": message, "hint": hint, "quote": quote}


class Results:
    def __init__(self, spec: Json) -> None:
        self._path = spec["result"]
        self._stages: dict[str, Json] = {
            name: {"name": name, "state": "not_reached", "calls": 0, "note": None} for name in STAGES
        }
        self.data: Json = {
            "form": spec["form"],
            "source": spec["source"],
            "verdict": None,
            "cases": [],
            "warnings": [],
            "conditions": {},
        }
        self.before_inputs("while the harness started")
        self._done, self.total = 0, 0
        # Standard output is kept for progress. All else, the user's prints included, goes to the run's stderr.
        self._progress = os.fdopen(os.dup(1), "w", buffering=1)
        log = os.open(spec["log"], os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        os.close(log)
        for name in spec["skip"]:
            self.skip(name, "--skip names it")

    def forget(self) -> None:
        """Closes the progress stream in a worker, so that the user's code cannot write to it."""
        self._progress.close()

    def at(self, stage: str, described: str) -> None:
        self._position: Json = {"stage": stage, "input": described, "during": None}

    def before_inputs(self, during: str) -> None:
        """Records that the user's code runs with no input yet. `during` is a clause such as "while it was imported"."""
        self._position = {"stage": "standard", "input": f"none yet, {during}", "during": during}

    def passed(self) -> None:
        stage = self._stages[self._position["stage"]]
        stage.update(state="passed", calls=stage["calls"] + 1)

    def skip(self, name: str, note: str) -> None:
        """A stage that was also run on other inputs stays passed, with this note."""
        stage = self._stages[name]
        stage.update(state="passed" if stage["calls"] else "skipped", note=stage["note"] or note)

    def warn(self, text: str) -> None:
        if text not in self.data["warnings"]:
            self.data["warnings"].append(text)

    def advance(self, label: str, steps: int = 1) -> None:
        self._done += steps
        self._progress.write(f"[{self._done}/{self.total}] {label}\n")

    @contextlib.contextmanager
    def saved(self) -> Iterator[None]:
        try:
            yield
            self.data["verdict"] = "correct"
        except Rejected as rejected:
            self._reject(rejected)
        except HarnessError as unfit:
            self.data["fault"] = unfit.fault
        if self.data["verdict"] != "correct":
            for case in self.data["cases"]:
                case.pop("sides", None)  # a wrong kernel never gets a time
        with open(self._path, "w") as file:
            json.dump({**self.data, "stages": list(self._stages.values())}, file, allow_nan=False)

    def _reject(self, rejected: Rejected) -> None:
        self._stages[self._position["stage"]]["state"] = "failed"
        place = {**self._position, "code": rejected.code, "problem": f"The {rejected.subject} {rejected.problem}"}
        self.data.update(
            verdict=rejected.verdict if rejected.subject == "candidate" else "invalid",
            mismatch={**place, **rejected.element},
            said=rejected.said,
        )
