"""The workload of `verify` and `bench`, whose program is the benchmark harness."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from chisel import project
from chisel.benchmark import harness_spec, shards, suite
from chisel.benchmark.harness_spec import HarnessProgram
from chisel.model import redact
from chisel.model.codec import Json
from chisel.model.request import BenchRequest, Focus, Request
from chisel.model.status import Failure
from chisel.pipeline.prepare import PreparedRun
from chisel.pipeline.workload import Steps, Workload, profiler_steps
from chisel.profilers.launch import Launch
from chisel.remote.sync.selection import Selection
from chisel_agent.protocol import Step

if TYPE_CHECKING:
    from chisel.pipeline.finished_job import FinishedJob


class Benchmark(Workload):
    def program(self, request: Request, selection: Selection) -> HarnessProgram:
        assert request.bench_request
        if suite.is_suite(request.bench_request, Path(request.cwd)):
            return suite.program(request, request.bench_request, selection)
        return harness_spec.program(request, request.bench_request, selection)

    def steps(self, prepared: PreparedRun, launch: Launch) -> Steps:
        assert isinstance(prepared.program, HarnessProgram)
        spec = prepared.program.spec
        harness = harness_spec.step(spec, launch.machine, launch.job)
        if not prepared.request.profile:
            return Steps([harness], {}, _shard_steps(spec, prepared.request, launch))
        argv, limit_s = harness_spec.replay(spec, launch.machine)
        explain = profiler_steps(prepared, replace(launch, argv=argv, timeout_s=limit_s))
        return Steps([harness, *explain.steps], explain.profilers)

    def conclude(self, job: "FinishedJob") -> None:
        from chisel.benchmark import suite_verdicts, verdict

        run, result = job.run, job.result
        if any(path.name == suite_verdicts.LISTING for path in job.artifacts):
            suite_verdicts.apply(run, job.artifacts, job.failure(result))
            run.exit_code = None
            return
        found = verdict.read(job.artifacts, len(result.get("allocations", ())) or 1)
        if found is None:
            no_verdict = Failure("The harness left no verdict.", "Run it again.")
            run.status, run.error = job.failure(result) or ("lost", no_verdict)
            return
        explain_steps = [step for step in result["steps"] if step["name"] != harness_spec.STEP]
        if any(step["name"] in job.handle.profilers for step in explain_steps):
            job.read_and_judge({**result, "steps": explain_steps})
            verdict.keep_candidates_kernels(run)
            if run.error:  # the verdict holds without the profile
                run.warnings.append(f"--explain failed. {redact.left_out(run.error.message)} {run.error.hint}")
        run.exit_code = None
        verdict.apply(run, found)


def _shard_steps(spec: Json, request: Request, launch: Launch) -> tuple[Step, ...]:
    """Returns a step for each shard of a sweep, or none. Shards share a workspace, so none of them may build."""
    assert request.bench_request
    specs = shards.split(spec, launch.machine.target.spread)
    if len(specs) == 1 or request.build or request.pull or request.bench_request.variant_of:
        return ()
    return tuple(
        harness_spec.step(shard, launch.machine, f"{launch.job}/part{number}") for number, shard in enumerate(specs, 1)
    )


def with_candidate(request: Request, bench_request: BenchRequest) -> Request:
    """Returns the request that sends a candidate, and verifies or times it."""
    if project.existing(Path(request.cwd), bench_request.candidate, "the path of the candidate").is_dir():
        return as_benchmark(request, bench_request)  # each problem of a suite sends what it needs
    files = tuple(dict.fromkeys((bench_request.candidate, *request.files)))
    return as_benchmark(replace(request, files=files), bench_request)


def as_benchmark(request: Request, bench_request: BenchRequest) -> Request:
    """Does the same for a request whose files already include the candidate."""
    focus = Focus(range=harness_spec.RANGE if bench_request.explain else None, no_lines=True)
    return replace(request, bench_request=bench_request, profile=bench_request.explain, focus=focus)
