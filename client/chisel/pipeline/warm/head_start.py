"""Decides whether nsys and ncu may start while nvcc runs. Each takes half a second before it starts its program."""

from chisel import disk
from chisel.pipeline.prepare import PreparedRun
from chisel.profilers.flags import Flags
from chisel.profilers.launch import Launch
from chisel.profilers.nsys import steps as nsys
from chisel_agent.protocol import Step


def offer(steps: list[Step], prepared: PreparedRun, launch: Launch, profilers: dict[str, str]) -> None:
    request, machine = prepared.request, launch.machine
    if request.cold or machine.target.is_launched or "nsys" not in profilers:
        return
    if not nsys.can_wait(Flags("nsys", profilers["nsys"]), launch):
        return
    for step in steps:
        if (step["name"], step["kind"]) == ("nsys", "program"):
            step["starts_with"] = "nvcc"
        # --pull takes its files between the two runs, and a time limit may rule out the second. There it has to wait.
        elif step["kind"] == "counters" and not (launch.sudo or request.pull or launch.timeout_s):
            step["starts_with"] = "nvcc"
            name = f"counted-{disk.key_of([*launch.argv, repr(launch.focus)])}"
            step["env"]["CHISEL_LAST_COUNTED"] = machine.folder("workspaces", prepared.project.workspace, name)
