"""Fills in a run from the result of its job."""

import posixpath
from dataclasses import replace
from pathlib import Path

from chisel.model.codec import Json, epoch
from chisel.model.host import Machine
from chisel.model.job import JobHandle
from chisel.model.run import Gpu, Run, TargetFiles
from chisel.pipeline import workload
from chisel.pipeline.finished_job import FinishedJob
from chisel.store import runs


def conclude(run: Run, handle: JobHandle, machine: Machine, result: Json, artifacts: list[Path]) -> None:
    steps = result.get("steps", [])
    run.steps = [{key: step.get(key) for key in ("name", "kind", "exit_code", "wall_s", "reused")} for step in steps]
    run.standby = any(step.get("standby") for step in steps)
    run.artifacts = [path.relative_to(run.directory).as_posix() for path in artifacts]
    run.warnings += result.get("warnings", [])
    _note_files_on_target(run, result)
    run.allocations = [
        {key: one[key] for key in ("node", "job")} for one in result.get("allocations", ()) if one["node"]
    ]
    if result.get("gpu"):
        run.gpu = Gpu.from_json(result["gpu"])
    if run.droplet and "ended_at" in result:
        hours = max(0.0, result["ended_at"] - epoch(run.droplet.charged_from)) / 3600
        run.droplet = replace(run.droplet, run_cost_usd=round(hours * run.droplet.price_per_hour_usd, 4))
    # What --pull fetched is the program's own: never read it as a report, and never change it.
    pulled = set(result.get("pulled", ()))
    own = [
        path for path, artifact in zip(artifacts, result["artifacts"], strict=True) if artifact["name"] not in pulled
    ]
    workload.of_kind(run.kind).conclude(FinishedJob(run, handle, machine, result, own))
    if run.status in ("build_failed", "program_failed") and handle.left_out:
        output = runs.log_tail(run, "build") + runs.log_tail(run, "stderr")
        run.warnings.append(_left_out(handle, output))
    if handle.variables:
        from chisel.pipeline import mask_secrets

        mask_secrets.mask(run, result, artifacts)
    if run.kind == "profile" and run.status == "ok" and run.is_measured:
        from chisel.pipeline import baseline

        baseline.note_difference(run)


def _note_files_on_target(run: Run, result: Json) -> None:
    run.workspace = result.get("workspace")
    run.set_aside = TargetFiles.from_json(result.get("set_aside"))
    run.not_pulled = TargetFiles.from_json(result.get("not_pulled"))
    if run.set_aside or run.not_pulled:
        from chisel.pipeline import target_files

        run.warnings += target_files.warnings(run)


def _left_out(handle: JobHandle, output: str) -> str:
    """Lists what the sync left out. Paths that the error message mentions come first."""
    paths = sorted(handle.left_out, key=lambda path: posixpath.basename(path.rstrip("/")) not in output)[:5]
    more = f" and {handle.left_out_count - len(paths)} more" if handle.left_out_count > len(paths) else ""
    return f"Left out of the sync: {', '.join(paths)}{more}. Name a path with -f to send it."
