"""Checks a target the way a run would use it, and names the fix for each fault."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from chisel import pipeline, project
from chisel.errors import ChiselError
from chisel.model import units
from chisel.model.codec import Json
from chisel.model.host import Machine
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.status import Check
from chisel.model.target import Target
from chisel.pipeline import choose_target
from chisel.remote.link.session import Remote
from chisel_agent.tools import VENDOR_TOOLS

_PROGRAMS = Path(__file__).parents[2] / "data" / "doctor"
_LITTLE_SPACE_BYTES = 2 << 30
_TRIAL_LIMIT_S = 120.0


def examine(
    host: str | None, gpu_type: str | None, sudo: bool, progress: Progress
) -> tuple[Machine | None, list[Check]]:
    request = project.find(Path.cwd()).complete(Request(cwd=".", host=host, gpu_type=gpu_type))
    chosen = choose_target.choose(request.host, request.gpu_type)
    checks: list[Check] = []
    target = _droplet(chosen, checks, progress) if isinstance(chosen, choose_target.Cloud) else chosen
    if target is None:
        return None, checks
    with Remote(target, progress, target.python) as remote:
        machine = Machine(target, pipeline.look(remote))
    checks += [*_hardware(machine), *_tools(machine), *_pythons(machine), *_trials(machine, sudo, progress)]
    return machine, checks


def _droplet(cloud: choose_target.Cloud, checks: list[Check], progress: Progress) -> Target | None:
    """Adds the account's checks. It uses a droplet that is there, and never rents one."""
    from chisel.cloud import ledger
    from chisel.cloud.account import for_droplet
    from chisel.cloud.acquire import Acquirer
    from chisel.cloud.cost_cap import InstanceRequest

    account = for_droplet(cloud.name)
    try:
        checks += account.checks(progress)
    except ChiselError as error:
        checks.append(Check("token", "fault", error.message, error.hint))
    if account.protection in ("off", "main_token"):
        held = "no token" if account.protection == "off" else "the main token, and only once SSH works"
        checks.append(Check("cleanup", "warning", f"droplets get {held}", "`chisel configure` explains the choice."))
    gpu_type = cloud.gpu_type or next((record.size for record in ledger.records() if record.api_url == account.url), "")
    session = Acquirer(account, InstanceRequest(gpu_type, cloud.name), progress).existing()
    if session is None:
        checks.append(Check("droplet", "warning", "none to check", "`chisel up` rents one; then run this again."))
        return None
    session.remote.disconnect(abort=False)
    fault = session.status.fault(session.record)
    checks.append(Check("watchdog", "fault" if fault else "ok", fault or f"token {session.status.token}"))
    if session.status.busy:
        checks.append(Check("droplet", "warning", "a run has its GPU", "Run this again once that is over."))
        return None
    return session.record.target()


def _hardware(machine: Machine) -> Iterator[Check]:
    facts, now = machine.facts, machine.facts["now"]
    yield Check("link", "ok", f"{machine.target.name}: {facts['system']} {facts['machine']}, agent in {facts['root']}")
    for gpu in facts["gpus"]:
        driver = gpu.get("driver") and f"driver {gpu['driver']}"
        yield Check("gpu", "ok", ", ".join(filter(None, [gpu["name"], gpu["architecture"], driver])))
    if not facts["gpus"]:
        fix = "Install the GPU's driver there (in a container, pass --gpus all), or choose another --host."
        yield Check("gpu", "fault", f"none: {facts['gpu_problem']}", fix)
    if now["tenants"]:
        yield Check("tenants", "warning", "; ".join(now["tenants"]), "Others use this GPU, so times will be noisy.")
    if now["free_bytes"] < _LITTLE_SPACE_BYTES:
        fix = "Free some space, or name a larger disk with CHISEL_REMOTE_DIR."
        yield Check("disk", "warning", f"{units.size(now['free_bytes'])} free", fix)


def _tools(machine: Machine) -> Iterator[Check]:
    needed = [name for name, tool in VENDOR_TOOLS.items() if tool.vendor == machine.gpu.vendor]
    for tool in (*VENDOR_TOOLS, "cmake", "uv"):
        if path := machine.path_of(tool):
            yield Check(tool, "ok", f"{machine.version_of(tool) or 'unknown version'} at {path}")
        elif tool in needed and machine.target.known_hosts:
            yield Check(tool, "warning", "not found", "chisel installs it when a run needs it.")
        elif tool in needed:
            yield Check(tool, "fault", "not found", machine.missing(tool).hint)


def _pythons(machine: Machine) -> Iterator[Check]:
    pythons: list[Json] = machine.facts["pythons"]
    with_torch = [python for python in pythons if "torch" in python["packages"]]
    for python in with_torch or pythons[:1]:
        packages = python["packages"]
        found = [f"{name} {packages[name]}" for name in ("torch", "triton", "jax", "tensorflow") if name in packages]
        detail = f"{python['version']} at {python['path']}, with {', '.join(found) or 'no torch'}"
        suits = with_torch and machine.gpu.vendor in (None, python["torch_vendor"])
        fix = None if suits else "It has no torch for this GPU. --with torch installs one, once."
        yield Check("python", "ok" if suits else "warning", detail, fix)
    if not pythons:
        yield Check("python", "fault", f"none at {machine.target.python}", "Correct `python` in the host's config.")


def _trials(machine: Machine, sudo: bool, progress: Progress) -> Iterator[Check]:
    """Trace a real kernel, and read a real counter."""
    if machine.gpu.vendor == "amd":
        program, trials = "one_kernel.hip", {"trace": ("rocprofv3", ""), "counters": ("rocprofv3", "--pmc SQ_WAVES")}
    else:
        counter = "--metrics gpu__time_duration.sum,sm__cycles_elapsed.max"
        program, trials = "one_kernel.py", {"trace": ("nsys", ""), "counters": ("ncu", counter)}
    for name, (tool, flags) in trials.items():
        if machine.gpu.vendor and machine.path_of(tool):
            progress.note(f"Trying {name} with {tool}")
            with tempfile.TemporaryDirectory() as results:
                request = Request(
                    cwd=str(_PROGRAMS),
                    files=(program,),
                    profile=True,
                    profilers={tool: flags},
                    host=machine.target.name,
                    output_dir=results,
                    timeout_s=_TRIAL_LIMIT_S,
                    python=machine.facts["agent_python"],
                    sudo=sudo,
                )
                yield _trial(name, tool, request, _OnlyTheQueue(progress))


class _OnlyTheQueue(Progress):
    """A test kernel may wait for hours behind another run, which would look like a hang."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown

    def note(self, text: str) -> None:
        if text.startswith("Queued"):
            self._shown.note(text)


def _trial(name: str, tool: str, request: Request, progress: Progress) -> Check:
    try:
        run = pipeline.execute(request, progress, home=project.Project(_PROGRAMS))
    except ChiselError as error:
        return Check(name, "fault", error.message, error.hint)
    if run.error:
        return Check(name, "fault", run.error.message, run.error.hint)
    kernel = run.kernels[0]
    if name == "trace":
        return Check(name, "ok", f"{tool} timed a test kernel at {units.duration(kernel.total_ns)}")
    for counter, value in kernel.metrics.items():
        return Check(name, "ok", f"{tool} read {counter} = {value:,.0f}")
    return Check(
        name, "fault", f"{tool} ran, but returned no counter value", "Name another version under [hosts.NAME.tools]."
    )
