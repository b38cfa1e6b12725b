"""The automatic profile's second stage: a lean set of counters, for the kernels that its trace shows to matter.

They are chosen on the target, within the same job. So a detached run needs nobody, and no file can change in between.
"""

import json
import re
from pathlib import Path

from chisel.model.codec import Json
from chisel.model.host import Machine
from chisel.model.message import Message
from chisel.model.run import Profile
from chisel.model.status import as_warning
from chisel.model.units import amount
from chisel.profilers.launch import Launch
from chisel.profilers.ncu import steps as ncu
from chisel_agent.pick_kernels import DEFAULT_BUDGET_S

SUMMARY = "counters.json"
TUNING = "autotune.jsonl"  # what Triton's autotuner measured in the traced run
_SKIPPED = {
    "libraries": "nearly all of its kernel time is in libraries, whose code you cannot change",
    "idle": "the GPU is mostly idle, and your own kernels take little of the time",
}


def counter_request(launch: Launch) -> Json:
    """Returns the part of a counter step's argument that is the same for both vendors."""
    focus = launch.focus
    return {
        "summary": f"{launch.artifacts}/{SUMMARY}",
        "site": python_site(launch.machine),
        "budget_s": focus.budget_s or DEFAULT_BUDGET_S,
        **{name: getattr(focus, name) for name in ("kernel", "top", "range", "delay_s")},
    }


def python_site(machine: Machine) -> str:
    """Returns the folder of the hook that records and replays Triton's autotuning in the user's Python."""
    return f"{machine.facts['agent']}/chisel_probes/python_site"


def remarks(step: Json, artifacts: list[Path], focus: Json, machine: Machine, profile: Profile) -> list[str]:
    """Why counters are missing or cut short, if they are. None of it fails the run."""
    summary, counted = _summary(artifacts), {kernel.name for kernel in profile.kernels if kernel.counted_launches}
    found = _failures(step, summary, artifacts, focus, machine, counted)
    if summary.get("timed") == "too_large":
        found.append(
            "The step was timed only while traced, which lengthens it. A start with no profiler needs a copy of the "
            "workspace, and this one has over 2 GB or 20,000 files. Keep the data outside it."
        )
    if any(re.search("(?i)[nr]ccl", kernel.name) for kernel in profile.kernels):
        found.append("Collectives have no counters: a profiler hangs when it replays one, so they are left out.")
    return found


def counters_missing(quote: str) -> Message:
    return Message("Counters are missing.", "counters_missing", quote=quote, joiner=": ")


def _summary(artifacts: list[Path]) -> Json:
    path = next((path for path in artifacts if path.name == SUMMARY), None)
    try:
        summary: Json = json.loads(path.read_bytes()) if path else {}
    except ValueError:
        return {}
    return summary


def _failures(
    step: Json, summary: Json, artifacts: list[Path], focus: Json, machine: Machine, counted: set[str]
) -> list[str]:
    output = str(summary.get("output", step.get("tail", "")))
    if known := ncu.explain(output, artifacts, machine):
        return [as_warning(known)]
    if step.get("stopped") == "cancelled":
        return []
    if not summary or "problem" in summary:
        return [counters_missing(f"{summary.get('problem') or step.get('stopped') or output.strip()[-300:]}.")]
    if reason := _SKIPPED.get(str(summary.get("skipped"))):
        once = "" if summary.get("timed") == "ran" or summary.get("guessed") else ", and the program ran only once"
        return [f"No counters were read{once}: {reason}. --kernel or --top reads them anyway."]
    if not summary["chosen"]:
        steering = [f"--{name} {focus[name]!r}" for name in ("kernel", "range") if focus.get(name) is not None]
        return [f"Counters are missing: no traced kernel fits {' and '.join(steering)}."] if steering else []
    if summary["stopped"] == "budget":
        return [
            (
                f"The counters' time ran out after {amount(summary['results'], 'launch')}. "
                "--budget raises it; --top lowers the need."
            )
        ]
    if missing := set(summary["chosen"]) - counted:
        said = next(iter(re.findall(r"==ERROR== *(.*)", output)), "It did not launch them.")
        text = f"Counters are missing for {len(missing)} of the chosen kernels, from the program's second run."
        return [Message(text, "counters_missing", quote=said, joiner=": ")]
    return []
