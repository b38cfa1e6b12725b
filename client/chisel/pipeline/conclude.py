"""Judges a finished job: reads its reports, and says whose fault a failure was."""

import posixpath
from dataclasses import replace
from functools import partial
from pathlib import Path

from chisel import profilers
from chisel.errors import InputError, UsageError
from chisel.model import redact
from chisel.model.codec import Json, epoch
from chisel.model.host import Machine
from chisel.model.run import Gpu, Run, TargetFiles
from chisel.model.status import Failure, as_warning
from chisel.pipeline import failures, launcher_errors
from chisel.pipeline.job_handle import JobHandle
from chisel.profilers import automatic
from chisel.profilers.base import Profiler
from chisel.profilers.flags import Flags
from chisel.store import runs

Verdict = tuple[str, Failure]
_KILLED = (128 + 2, 128 + 9, 128 + 15)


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
    judge = _Judge(run, handle, machine, own)
    if (run.request or {}).get("contest"):
        _conclude_benchmark(run, judge, result)
    else:
        judge.conclude(result)
    if run.status in ("build_failed", "program_failed") and handle.left_out:
        output = runs.log_tail(run, "build") + runs.log_tail(run, "stderr")
        run.warnings.append(_left_out(handle, output))
    if handle.variables:
        from chisel.pipeline import mask_secrets

        mask_secrets.mask(run, result, artifacts)


def _note_files_on_target(run: Run, result: Json) -> None:
    run.workspace = result.get("workspace")
    run.set_aside = TargetFiles.from_json(result.get("set_aside"))
    run.not_pulled = TargetFiles.from_json(result.get("not_pulled"))
    if run.set_aside or run.not_pulled:
        from chisel.report import target_files

        run.warnings += target_files.warnings(run)


def _conclude_benchmark(run: Run, judge: "_Judge", result: Json) -> None:
    from chisel.benchmark import harness_spec, verdict

    found = verdict.read(judge.artifacts, len(result.get("allocations", ())) or 1)
    if found is None:
        run.status, run.error = judge.verdict(result) or (
            "lost",
            Failure("The harness left no verdict.", "Run it again."),
        )
        return
    later = [step for step in result["steps"] if step["name"] != harness_spec.STEP]
    if any(step["name"] in judge.handle.profilers for step in later):
        judge.conclude({**result, "steps": later})
        verdict.keep_candidates_kernels(run)
        if run.error:  # the verdict stands without it
            run.warnings.append(f"--explain failed. {redact.left_out(run.error.message)} {run.error.hint}")
    run.exit_code = None
    verdict.apply(run, found)


def _left_out(handle: JobHandle, output: str) -> str:
    """Those that the error message mentions come first."""
    paths = sorted(handle.left_out, key=lambda path: posixpath.basename(path.rstrip("/")) not in output)[:5]
    more = f" and {handle.left_out_count - len(paths)} more" if handle.left_out_count > len(paths) else ""
    return f"Left out of the sync: {', '.join(paths)}{more}. Name a path with -f to send it."


class _Judge:
    def __init__(self, run: Run, handle: JobHandle, machine: Machine, artifacts: list[Path]) -> None:
        self.run, self.handle, self.machine, self.artifacts = run, handle, machine, artifacts
        self._unreadable: dict[str, InputError] = {}
        self._with_kernels: set[str] = set()
        self._profilers = {**profilers.BUILT_IN, **{name: self._find(name) for name in handle.profilers}}

    def _find(self, name: str) -> Profiler:
        """A plug-in may have been removed since a detached run began."""
        try:
            return profilers.find(name)
        except UsageError as error:
            self.run.warnings.append(f"{error.message} What it recorded is in artifacts/, unread.")
            self._with_kernels.add(name)
            return Profiler(lambda flags, launch: [])

    def conclude(self, result: Json) -> None:
        if self.handle.profilers:
            counter_steps = [step for step in result.get("steps", []) if step["kind"] == "counters"]
            self._read_reports(result.get("secret_names", []), counter_steps)
        self.run.status, self.run.error = self.verdict(result) or ("ok", None)

    def _read_reports(self, secret_names: list[str], counter_steps: list[Json]) -> None:
        from chisel.pipeline import diagnose, run_analyses
        from chisel.profilers import read as readers
        from chisel.store import scrub_env

        self.run.warnings += scrub_env.protect(self.artifacts, sorted({*self.handle.variables, *secret_names}))
        readings = []
        tools = dict.fromkeys([*self.handle.profilers, *(step["name"] for step in counter_steps)])
        for name in tools:
            for path in self._profilers[name].reports(self.artifacts):
                try:
                    found = readers.read(path)
                except InputError as error:
                    self._unreadable[name] = error
                else:
                    readings += found
                    self._with_kernels.update(name for reading in found if reading.kernels or reading.recording)
        self.run.adopt(readers.assemble(readings))
        tools = {name: None for name in tools if name in self.handle.profilers or name in self._with_kernels}
        self.run.tools = {name: self.machine.version_of(name) or self.run.tools.get(name) for name in tools}
        for name in self._with_kernels.intersection(self.handle.profilers):
            self.run.warnings += self._profilers[name].remarks(self._flags(name), self.run)
        for name in self._unreadable.keys() - self.handle.profilers.keys():
            self.run.warnings.append(automatic.counters_missing(self._unreadable[name].message))
        for step in counter_steps if self.run.kernels and not self._unreadable else ():
            self.run.warnings += automatic.remarks(step, self.artifacts, self._focus, self.machine, self.run)
        diagnose.of_job(self.run, self.handle.local_paths(), self.artifacts)
        for name in self.handle.profilers:
            if analyse := self._profilers[name].analyse:
                run_analyses.keep(self.run, name, partial(analyse, self.artifacts))
                self._with_kernels.add(name)  # it answers for itself

    @property
    def _focus(self) -> Json:
        focus: Json = (self.run.request or {}).get("focus", {})
        return focus

    def verdict(self, result: Json) -> Verdict | None:
        host = self.handle.host
        if "lost" in result:
            return "lost", Failure(
                f"The run was lost on {host}. {result['lost']}", "Start it again with `chisel rerun`."
            )
        if outside := launcher_errors.verdict(result, self.handle):
            return outside
        steps = result.get("steps", [])
        judged = {step["name"]: verdict for step in steps if (verdict := self._judge_step(step))}
        verdicts = list(judged.values())
        if result.get("cancelled") and result.get("stopped_by"):
            return "timed_out", failures.stopped_by_droplet(result["stopped_by"], host)
        if result.get("cancelled"):
            return "cancelled", Failure(
                "The run was cancelled.", "What it had recorded is kept; `chisel rerun` starts again."
            )
        if "failure" in result:
            hint = f"Check the free space and permissions of {self.handle.remote_dir} there."
            return "target_failed", Failure(f"The job failed on {host}: {result['failure']}.", hint)
        if not any(status != "profiler_failed" for status, _ in verdicts):
            verdicts += [
                v for name in self.handle.profilers if name not in judged and (v := self._judge_reports(name, steps))
            ]
        # The user's own failure leads, since a profiler's is usually its consequence.
        verdicts.sort(key=lambda verdict: verdict[0] == "profiler_failed")
        self.run.warnings += [as_warning(failure) for _, failure in verdicts[1:]]
        return verdicts[0] if verdicts else None

    def _judge_step(self, step: Json) -> Verdict | None:
        if step["kind"] in ("export", "counters"):
            return None  # its failure shows as a report that cannot be read, or as a warning
        if step["kind"] == "program":
            return self._judge_program(step)
        if step["exit_code"] or step.get("stopped"):
            return failures.of_preparation(step, self.handle.local_paths().rewrite(self._build_log()), self.machine)
        return None

    def _build_log(self) -> str:
        return runs.log_tail(self.run, "build", 1 << 20)

    def _judge_program(self, step: Json) -> Verdict | None:
        name, stderr = step["name"], runs.log_tail(self.run, "stderr")
        profiler = self._profilers.get(name)
        shimmed = step.get("shimmed")
        code = step.get("program_exit_code") if shimmed else step["exit_code"]
        if profiler and "not_started" in step:
            return failures.not_started(step, self.machine)
        if step.get("stopped"):
            return ("timed_out", failures.timed_out(step)) if step["stopped"] == "timed_out" else None
        suspect = step["exit_code"] or name not in self._with_kernels or shimmed
        output = step.get("tail", "") if shimmed else stderr
        if profiler and suspect and (known := profiler.explain(output, self.artifacts, self.machine)):
            self.run.exit_code = code if shimmed and code is not None else self.run.exit_code
            return "profiler_failed", known
        if profiler and step["exit_code"] in (0, *_KILLED) and profiler.ended_program(self._flags(name), code, output):
            return None
        if (
            profiler
            and self._focus.get("duration_s")
            and step["exit_code"] in (0, *_KILLED)
            and code in (None, *_KILLED[::2])
        ):
            return None
        if code is not None:
            self.run.exit_code = code
        if code:
            return "program_failed", failures.of_program(
                step, code, self.handle.local_paths(of_build=False).rewrite(stderr)
            )
        return ("profiler_failed", failures.of_profiler(step)) if step["exit_code"] else None

    def _judge_reports(self, name: str, steps: list[Json]) -> Verdict | None:
        if name in self._unreadable:
            export = next((step for step in steps if step["name"] == name and step["kind"] == "export"), {})
            if export.get("exit_code"):
                return "profiler_failed", failures.of_profiler(export)
            message = f"{name}'s report cannot be read: {self._unreadable[name].message}"
            return "profiler_failed", Failure(message, "profiler.log has its words; `chisel doctor` checks the target.")
        if name in self._with_kernels:
            return None
        if not self.machine.facts["gpus"]:
            message = (
                f"{name} recorded no kernels, and {self.handle.host} shows no GPU: {self.machine.facts['gpu_problem']}."
            )
            return "profiler_failed", Failure(message, "Choose another --host, or run `chisel doctor`.")
        return "profiler_failed", Failure(f"{name} recorded no kernels.", self._profilers[name].no_kernels_hint)

    def _flags(self, name: str) -> Flags:
        return Flags(name, self.handle.profilers[name])
