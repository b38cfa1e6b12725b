"""Workloads: what a run executes, and how its result is read. Each kind of run has one."""

import pkgutil
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from chisel import profilers
from chisel.model.request import Request
from chisel.pipeline.build.program import Program, identify
from chisel.profilers.flags import Flags
from chisel.profilers.launch import Launch
from chisel.remote.sync.selection import Selection
from chisel_agent.protocol import Step

if TYPE_CHECKING:
    from chisel.pipeline.finished_job import FinishedJob
    from chisel.pipeline.prepare import PreparedRun

# By the run's kind. They are named and not imported, so that a workload can live in a layer above the pipeline.
_WORKLOADS = {
    "run": "chisel.pipeline.workload:Workload",
    "profile": "chisel.pipeline.workload:Profiling",
    "verify": "chisel.benchmark.workload:Benchmark",
    "bench": "chisel.benchmark.workload:Benchmark",
    "try": "chisel.optimize.program.workload:TryFixes",
    "new": "chisel.benchmark.from_module:CaptureModule",
}


class Steps(NamedTuple):
    """The steps that follow a job's setup and build."""

    steps: list[Step]
    profilers: dict[str, str]  # those that the steps run, with their flags
    shards: tuple[Step, ...] = ()  # may run side by side in place of `steps`, each on a GPU of its own


class Workload:
    """Runs the user's program as it is. Other workloads override what they do differently."""

    def program(self, request: Request, selection: Selection) -> Program:
        """Returns what to run, and adds the files that it needs to `selection`."""
        return identify(request, selection)

    def steps(self, prepared: "PreparedRun", launch: Launch) -> Steps:
        return _with_standby(Steps([launch.plain_step()], {}), prepared, launch)

    def conclude(self, job: "FinishedJob") -> None:
        """Sets the run's status and results."""
        job.read_and_judge(job.result)


class Profiling(Workload):
    def steps(self, prepared: "PreparedRun", launch: Launch) -> Steps:
        planned = profiler_steps(prepared, launch)
        if prepared.program.compiled:
            from chisel.pipeline.warm import head_start

            head_start.offer(planned.steps, prepared, launch, planned.profilers)
        return _with_standby(planned, prepared, launch)


def of_kind(kind: str) -> Workload:
    workload: Workload = pkgutil.resolve_name(_WORKLOADS[kind])()
    return workload


def profiler_steps(prepared: "PreparedRun", launch: Launch) -> Steps:
    request, compiled = prepared.request, prepared.program.compiled
    chosen = profilers.choose(request.profilers, compiled.vendor if compiled else None, launch.machine)
    steps: list[Step] = []
    for name in profilers.in_order(chosen):
        steps += profilers.find(name).steps(Flags(name, chosen[name]), launch)
    if request.spans_nodes and not request.profilers:
        launch.warnings.append("A job on several nodes is only traced. For counters, profile it on one node.")
    elif not request.profilers:
        steps += profilers.counter_steps(chosen, launch)
    elif unused := _unused_options(request):
        launch.warnings.append(f"{' and '.join(unused)}: no effect beside a profiler's own flag.")
    if list(chosen) == ["rocprofv3"] and prepared.program.uses_python and not request.bench_request:
        # PyTorch's own profiler takes over if rocprofv3 clashes with the ROCm in PyTorch's wheel.
        fallback = profilers.find("torch").steps(Flags("torch", ""), replace(launch, warnings=[]))
        for step in (*steps, *fallback):
            step["after_clash"] = step["name"] != "rocprofv3"
        steps += fallback
    return Steps(steps, chosen)


def _unused_options(request: Request) -> list[str]:
    """Returns the given options that only the automatic profile follows. The memory tracer follows two of them too."""
    focus = request.focus
    given: dict[str, object] = {"--top": focus.top, "--budget": focus.budget_s}
    if "memory" not in request.profilers:
        given |= {"--kernel": focus.kernel, "--range": focus.range}
    return [option for option, value in given.items() if value is not None]


def _with_standby(planned: Steps, prepared: "PreparedRun", launch: Launch) -> Steps:
    if prepared.program.uses_python:
        from chisel.pipeline.warm import standby

        standby.offer(planned.steps, prepared, launch, planned.profilers)
    return planned
