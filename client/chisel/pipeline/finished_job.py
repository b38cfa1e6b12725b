"""Reads a finished job's reports, and decides whether a failure was the program's, the profiler's or the target's."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from chisel import profilers
from chisel.errors import InputError, UsageError
from chisel.model.codec import Json
from chisel.model.host import Machine
from chisel.model.job import JobHandle
from chisel.model.run import Run
from chisel.model.status import Failure, as_warning
from chisel.pipeline import failures, launcher_errors
from chisel.pipeline.build import compiler_output
from chisel.profilers import automatic
from chisel.profilers.base import Profiler
from chisel.profilers.flags import Flags
from chisel.profilers.lines import steps as line_steps
from chisel.profilers.rocprofv3.steps import CLASH_FAILURE
from chisel.store import runs

Verdict = tuple[str, Failure]
_KILLED = (128 + 2, 128 + 9, 128 + 15)


class FinishedJob:
    def __init__(self, run: Run, handle: JobHandle, machine: Machine, result: Json, artifacts: list[Path]) -> None:
        self.run, self.handle, self.machine, self.result, self.artifacts = run, handle, machine, result, artifacts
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

    def read_and_judge(self, result: Json) -> None:
        steps = result.get("steps", [])
        if any(step.get("stopped") == "clash" for step in steps) and steps[-1]["name"] == "torch":
            self.handle = replace(self.handle, profilers={"torch": ""})
            result = {**result, "steps": [step for step in steps if step.get("stopped") != "clash"]}
            self.run.warnings.append(
                f"{CLASH_FAILURE.message} So the program ran again under PyTorch's profiler, which reads no counters."
            )
        if self.handle.profilers:
            counter_steps = [step for step in result.get("steps", []) if step["kind"] == "counters"]
            self._read_reports(result.get("secret_names", []), counter_steps)
        self.run.status, self.run.error = self.failure(result) or ("ok", None)

    def _nvcc_flags(self) -> str:
        """Returns --cflags, and the nvcc commands that --build names or that its output shows, as make's does."""
        request = self.run.request or {}
        said = f"{request.get('build') or ''}\n{runs.log_tail(self.run, 'build', 1 << 20)}"
        return " ".join([request.get("cflags") or "", *compiler_output.NVCC_COMMAND.findall(said)])

    def _read_reports(self, secret_names: list[str], counter_steps: list[Json]) -> None:
        from chisel.analysis.causes import build
        from chisel.pipeline import diagnose, nodes, run_analyses
        from chisel.profilers import read as readers
        from chisel.store import scrub_env

        self.run.warnings += scrub_env.protect(self.artifacts, sorted({*self.handle.variables, *secret_names}))
        readings = []
        tools = dict.fromkeys([*self.handle.profilers, *(step["name"] for step in counter_steps)])
        for name in tools:
            for path in (*self._profilers[name].reports(self.artifacts), *line_steps.logs(self.artifacts, name)):
                try:
                    found = readers.read(path)
                except InputError as error:
                    self._unreadable[name] = error
                else:
                    if ((self.run.request or {}).get("nodes") or 1) > 1:
                        nodes.name_hosts(found, path, self.run.directory / "artifacts", self.result["allocations"])
                    readings += found
                    self._with_kernels.update(name for reading in found if reading.kernels or reading.recording)
        self.run.adopt(readers.assemble(readings, is_one_run=True))
        tools = {name: None for name in tools if name in self.handle.profilers or name in self._with_kernels}
        self.run.tools = {name: self.machine.version_of(name) or self.run.tools.get(name) for name in tools}
        for name in self._with_kernels.intersection(self.handle.profilers):
            self.run.warnings += self._profilers[name].remarks(self._flags(name), self.run)
        for name in self._unreadable.keys() - self.handle.profilers.keys():
            self.run.warnings.append(automatic.counters_missing(self._unreadable[name].message))
        if self.run.kernels and not self._unreadable:
            for step in counter_steps:
                self.run.warnings += automatic.remarks(step, self.artifacts, self._focus, self.machine, self.run)
        nvcc_flags = self._nvcc_flags() if self.run.kernels else ""
        self.run.warnings += compiler_output.debug_warnings(nvcc_flags)
        diagnose.of_job(self.run, self.handle.local_paths(), self.artifacts)
        if finding := build.wrong_architecture(nvcc_flags, self.run.gpu.architecture):
            self.run.findings.append(finding)
        for name in self.handle.profilers:
            if analyse := self._profilers[name].analyse:
                run_analyses.keep(self.run, name, partial(analyse, self.artifacts))
                self._with_kernels.add(name)  # it answers for itself

    @property
    def _focus(self) -> Json:
        focus: Json = (self.run.request or {}).get("focus", {})
        return focus

    def failure(self, result: Json) -> Verdict | None:
        """Returns the run's status and error if the job failed. Further failures become warnings."""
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
        if step.get("stopped") == "clash":
            return "profiler_failed", CLASH_FAILURE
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
