"""Fills in a run from what the search on the target has saved, which may be only a part."""

import json
import shutil
from dataclasses import replace
from typing import TYPE_CHECKING

from chisel.model import validate
from chisel.model.codec import Json
from chisel.model.fixes import PATCH, RESULT, Trials, TriedFix
from chisel.model.status import Failure
from chisel.pipeline import failures
from chisel.store import runs

if TYPE_CHECKING:
    from chisel.pipeline.finished_job import FinishedJob

_PROBLEMS = {
    "no_step": Failure(
        "The program has no step to time: it ended without repeating an optimizer's step or a call of a model.",
        "It must be a PyTorch program that loops. Give PYTHONPATH with -e, and start Python without -I, -E or -S.",
    ),
    "too_short": Failure(
        "The program ends before enough steps are timed.", "Give it arguments that make it run for more steps."
    ),
    "recompiles": Failure(
        "The program compiles again and again, and ends before enough steps are timed.",
        "`chisel profile` shows where it recompiles. Cure that first, or make it run for more steps.",
    ),
    "not_on_gpu": Failure("The program's model is not on the GPU.", "Move it there, or pass --device cpu."),
    "hung": Failure("The program did not get through its first steps in time.", "Raise --budget or --timeout."),
}


def apply(job: "FinishedJob") -> None:
    run = job.run
    run.status, run.error = job.failure(job.result) or ("ok", None)
    run.exit_code, files = None, {path.name: path for path in job.artifacts}
    if RESULT not in files:
        if run.status == "ok":
            run.status, run.error = "lost", Failure("The search left no result.", "Run it again.")
        return
    found: Json = json.loads(files[RESULT].read_bytes())
    if (problem := found["problem"]) == "crashed":
        stderr = job.handle.local_paths(of_build=False).rewrite(runs.log_tail(run, "stderr"))
        run.status, run.exit_code = "program_failed", found["exit_code"]
        run.error = failures.of_program({"name": "program"}, found["exit_code"], stderr)
    elif problem == "no_copy":
        hint = "Trials run in a copy of the workspace. Free some space there, or keep large data outside it."
        run.status, run.error = "target_failed", Failure(f"A trial could not be prepared: {found['cause']}.", hint)
    elif problem == "outside":
        message = f"The command starts {found['cause']} where it is, and not in the copy that gets the fixes."
        run.status, run.error = "program_failed", Failure(message, "Use relative paths in it, also after `cd`.")
    elif problem:
        run.status, run.error = "timed_out" if problem == "hung" else "program_failed", _PROBLEMS[problem]
    if not found["trials"]:
        return
    run.fixes = [validate.record(one, TriedFix) for one in found["fixes"]]
    run.trials = validate.record(found["trials"], Trials)
    run.verdict, run.speedup = found["verdict"], found["speedup"]
    if PATCH in files and any(fix.is_kept for fix in run.fixes):
        run.patch = str(shutil.copyfile(files[PATCH], run.directory / PATCH).resolve())
    elif any(fix.is_kept for fix in run.fixes):  # it was stopped between saving the two
        run.fixes, run.speedup = [replace(fix, is_kept=False) for fix in run.fixes], None
