"""Describes a step that failed: the cause, the evidence and the next step."""

import re

from chisel.errors import ChiselError
from chisel.model import redact
from chisel.model.codec import Json
from chisel.model.host import Machine
from chisel.model.message import Message
from chisel.model.run import Run
from chisel.model.status import Failure
from chisel_agent.tools import VENDOR_TOOLS

# Linux's numbers: the laptop's own may differ.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
_PROGRAM_HINTS = (
    (
        r"No module named ",
        "Add --with PACKAGE for the missing module, list it in requirements.txt, or send your module with -f.",
    ),
    (r"\r: |\\r'|\^M", "A script has Windows line endings. Save it with LF."),
    (
        r"Exec format error|GLIBC\w*_[\d.]+' not found",
        "It was built for another machine. Send its source, or use --build.",
    ),
    (
        r"no kernel image is available|invalid device function",
        "It was built for another GPU. Send its source, or use --build.",
    ),
    (r"libcuda\.so.*cannot open", "The NVIDIA driver's library is missing there. In a container, pass --gpus all."),
    (r"cannot open shared object", "Send that library with -f, and name its folder with -e LD_LIBRARY_PATH=."),
    (r"command not found|No such file or directory", "Files land under their base name; `--dry-run` shows where."),
)
_BUILD_HINTS = (
    (r"undefined reference to `main'", "No source has a main function. Add the file that has it with another -f."),
    (
        r"undefined reference|Unresolved extern",
        "Name the missing source with -f, or its library with --cflags, as in -lcublas.",
    ),
    (
        r"fatal error: .*(No such file|not found)",
        "Send the folder that holds both it and the source with -f, or name the header's folder with -I in --cflags.",
    ),
    (r"multiple definition", "Two sources define it. Name only one of them with -f."),
    (r"Unsupported gpu architecture", "The target's CUDA toolkit is older than its GPU. Install a newer one."),
)
_OFFLINE = r"(?i)failed to (fetch|download|connect)|dns error|connection refused|network|no pip here|timed out"


def of_preparation(step: Json, log: str, machine: Machine) -> tuple[str, Failure]:
    if "not_started" in step:
        return not_started(step, machine)
    if step.get("stopped") == "timed_out":
        return "timed_out", timed_out(step)
    if step.get("stopped"):
        return "cancelled", Failure("The run was cancelled.", "`chisel rerun` starts again.")
    if step["kind"] == "environment":
        evidence = _evidence(step["tail"], "error|No solution", 3).removeprefix("error: ")
        message = Message("The Python packages could not be installed.", "install_failed", quote=evidence, joiner=": ")
        if re.search(_OFFLINE, step["tail"]):
            hint = "The target needs uv or pip, and a package index. Offline, --python PATH uses a Python as it is."
            if ".pytorch.org" in step["tail"]:
                hint += " With a mirror, -e UV_TORCH_BACKEND= looks for torch there."
            return "target_failed", Failure(message, hint)
        return "build_failed", Failure(message, "Correct the requirements; build.log has uv's whole answer.")
    if step["kind"] in ("setup", "init"):
        text = f"{step['name']} in chisel.yaml {_ended(step['exit_code'])}."
        message = Message(text, "script_failed", quote=_last_line(step["tail"]))
        return "build_failed", Failure(message, "Correct it there; build.log has its output.")
    hint = _match(_BUILD_HINTS, log) or "Correct that and run again; build.log has the whole output."
    evidence = _evidence(log, r"\berror\b ?(#\S+)?:|undefined reference|multiple definition|\bfatal\b|CMake Error", 1)
    text = "The build failed." if evidence else f"The build failed: it {_ended(step['exit_code'])}."
    return "build_failed", Failure(Message(text, "build_failed", quote=evidence, joiner=": "), hint)


def not_started(step: Json, machine: Machine) -> tuple[str, Failure]:
    if step["exit_code"] == 127 and step["not_started"].startswith("sudo:"):
        return "target_failed", _no_sudo(machine.target.name)
    if step["name"] in VENDOR_TOOLS and step["exit_code"] == 127:
        error = machine.missing(step["name"])
        return error.status, Failure(error.message, error.hint)
    return "target_failed", Failure(f"Cannot start {step['not_started']}.", "`chisel doctor` checks the target.")


def _no_sudo(host: str) -> Failure:
    hint = f"Leave out --sudo, and any `sudo = true` under [hosts.{host}]; root needs neither. Or install sudo there."
    return Failure(f"--sudo needs sudo, which was not found on {host}.", hint)


def timed_out(step: Json) -> Failure:
    limit = f"at its limit of {step['timeout_s']:g} s"
    if step.get("was_waiting"):
        hint = "Raise --timeout, or end that run: `chisel history` lists it, and `chisel cancel RUN` stops it."
        return Failure(f"The run was stopped {limit}, while it waited for another run's set-up.", hint)
    if step["kind"] in ("setup", "init"):
        hint = "Raise --timeout, or start a server with `&`, so that it is not waited for. build.log has its output."
        return Failure(f"{step['name']} in chisel.yaml was stopped {limit}.", hint)
    if step["kind"] == "pull":
        hint = "Raise --timeout, or give --pull a narrower pattern. What it had copied is kept."
        return Failure(f"--pull was stopped {limit}, which is on its search and on a stalled copy.", hint)
    if step["kind"] == "environment":
        hint = "Raise --timeout. What was downloaded is kept, and build.log has uv's output."
        return Failure(f"Installing the Python packages was stopped {limit}.", hint)
    if step["kind"] == "build":
        subject = "The build"
    elif step["kind"] == "export":
        subject = f"The export of {step['name']}'s report"
    else:
        subjects = {"program": "The program", "bench": "The harness"}
        subject = subjects.get(step["name"], f"The program under {step['name']}")
    hint = "Raise --timeout, or make it do less. What was recorded until then is kept."
    return Failure(f"{subject} was stopped {limit}.", hint)


def stopped_by_droplet(reason: str, name: str) -> Failure:
    kept = "What was recorded until then is kept."
    if reason == "cost":
        message = Message("The run was stopped to stay within --max-cost.", "max_cost")
        return Failure(message, f"Raise it, or make the run do less. {kept}")
    if reason == "credit":
        return Failure("The run was stopped just before your credit ran out.", f"Ask your operator for more. {kept}")
    hint = f"Give a droplet more time with `chisel up --hours N`. {kept}"
    return Failure(f"The run was stopped just before the deadline of {name}.", hint)


def of_program(step: Json, code: int, stderr: str) -> Failure:
    evidence = step.get("not_started") or _last_line(stderr)
    hint = _match(_PROGRAM_HINTS, step.get("not_started") or stderr[-2000:])
    if not hint and code == 128 + 9:
        hint = "The usual cause is that the target ran out of memory."
    message = Message(f"The program {_ended(code)}.", "program_failed", quote=evidence)
    return Failure(message, hint or "Its output is in stdout.log and stderr.log.")


def of_profiler(step: Json) -> Failure:
    if step.get("stopped") == "timed_out":
        return timed_out(step)
    evidence = _evidence(step.get("tail", ""), r"(?i)error|unrecognised|illegal|invalid|cannot|unknown|fault", 1)
    doing = " while exporting its report" if step["kind"] == "export" else ""
    hint = f"Check the flags given with --{step['name']}, and its output in profiler.log. `chisel doctor` may help."
    text = f"{step['name']} itself {_ended(step['exit_code'])}{doing}."
    return Failure(Message(text, "profiler_failed", quote=evidence), hint)


def blame(run: Run, error: ChiselError) -> None:
    """Fails a run for a fault that shows only in its artifacts. The run still has a cost to report."""
    run.status, run.error = error.status, Failure(error.message, error.hint)


def mask_values(run: Run, variables: dict[str, str]) -> None:
    run.warnings = [redact.masked(warning, variables) for warning in run.warnings]
    if run.error:
        run.error = Failure(redact.masked(run.error.message, variables), run.error.hint)


def _ended(code: int) -> str:
    return (
        f"was killed by {_SIGNALS[code - 128]} (exit code {code})"
        if code - 128 in _SIGNALS
        else f"exited with code {code}"
    )


def _match(hints: tuple[tuple[str, str], ...], text: str) -> str | None:
    return next((hint for pattern, hint in hints if re.search(pattern, text)), None)


def _evidence(text: str, pattern: str, count: int) -> str:
    """The first line that matches and those after it, or else the last line."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    first = next((index for index, line in enumerate(lines) if re.search(pattern, line)), len(lines) - 1)
    return redact.clipped(" ".join(lines[first : first + count]), 500)


def _last_line(text: str) -> str:
    return redact.clipped((text.strip().splitlines() or [""])[-1].strip(), 300)
