"""Picks the target's Python for a run, and plans an environment if none has what the program needs."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from chisel import disk
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.host import Machine
from chisel.pipeline.build.requirements import Requirements, canonical
from chisel_agent.protocol import Manifest, Step

if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from chisel.pipeline.build.frozen_requirements import Frozen


@dataclass(frozen=True)
class Environment:
    python: str | None
    step: Step | None = None


def plan(needs: Requirements, imported: set[str], manifest: Manifest, machine: Machine) -> Environment:
    usable = machine.facts["pythons"]
    if needs.python:
        usable = [python for python in usable if needs.python.contains(python["version"].rstrip("+"), True)]
    base = max(usable, key=lambda python: _merit(python, needs, imported, machine), default=None)
    if base and not needs.unchecked and not _unmet(base, needs, machine):
        return Environment(base["path"])
    if not needs.lines and not needs.python:
        return Environment(None)
    borrowed = base if base and _torch_suits(base, machine) else {"active_sites": [], "packages": {}}
    lines, label = needs.lines, f"Making a Python environment for {' and '.join(needs.origins) or 'the program'} (once)"
    if lacking := _lacking_frozen(base if borrowed is base else None, needs, machine):
        from chisel.pipeline.build import frozen_requirements

        # A path that is not conda's may hold a private package, which a stranger's of that name must not replace.
        as_written = {str(one.requirement): one.line for one in lacking if not one.is_from_conda}
        lines, label = [as_written.get(line, line) for line in lines], f"{label}. {frozen_requirements.remark(lacking)}"
    request: Json = {
        "python": base["path"] if base else str(needs.python or "3"),
        "sites": borrowed["active_sites"],
        "requirements": lines,
        "constraints": list(map(str, needs.constraints)),
    }
    archives = [manifest[path] for path in needs.archives]
    if machine.gpu.vendor == "amd":
        request["amd_architecture"] = machine.gpu.architecture
    directory = machine.folder("environments", disk.key_of(request, borrowed["packages"], archives, machine.gpu.driver))
    places = {"directory": directory, "root": machine.folder(), "uv": machine.path_of("uv")}
    installers = [python["path"] for python in machine.facts["pythons"] if "pip" in python["packages"]][:2]
    step: Step = {
        "name": "uv",
        "kind": "environment",
        "label": label,
        "argv": [
            machine.facts["agent_python"],
            "-I",
            "-S",
            f"{machine.facts['agent']}/chisel_agent/steps/environments.py",
        ],
        "stdin": json.dumps({**request, **places, "installers": installers}),
        "stream": "build",
        "at_root": True,
        "once": f"{directory}/ready",
    }
    return Environment(f"{directory}/bin/python", step)


def _lacking_frozen(python: Json | None, needs: Requirements, machine: Machine) -> list[Frozen]:
    if python is None or not needs.frozen:
        return needs.frozen
    unmet = _unmet(python, needs, machine)
    return [one for one in needs.frozen if canonical(one.requirement.name) in unmet]


def _merit(python: Json, needs: Requirements, imported: set[str], machine: Machine) -> tuple[int, ...]:
    """Ranks a Python. Ties go to the first, which is the one on PATH."""
    unmet = _unmet(python, needs, machine)
    # cupy-cuda13x provides cupy.
    provided = {name.partition("-")[0] for name in python["packages"]} | set(python["packages"])
    if not _torch_suits(python, machine):
        provided.discard("torch")
    has_imports = sum(canonical(module) in provided for module in imported)
    return not unmet, "torch" not in unmet, has_imports, "torch" in provided, -len(unmet)


def _torch_suits(python: Json, machine: Machine) -> bool:
    return machine.gpu.vendor is None or python["torch_vendor"] in (None, machine.gpu.vendor)


def _unmet(python: Json, needs: Requirements, machine: Machine) -> set[str]:
    installed = [item for item in needs.constraints if canonical(item.name) in python["packages"]]
    applying = [item for item in needs.requirements + installed if _applies(item, python, machine)]
    return {canonical(item.name) for item in applying if not _is_met(item, python, machine)}


def _applies(requirement: Requirement, python: Json, machine: Machine) -> bool:
    target = {
        "os_name": "posix",
        "sys_platform": machine.facts["system"].lower(),
        "platform_system": machine.facts["system"],
        "platform_machine": machine.facts["machine"],
        "python_version": ".".join(python["version"].split(".")[:2]),
        "python_full_version": python["version"],
        "extra": "",
    }
    try:
        return requirement.marker is None or requirement.marker.evaluate(target)
    except (ValueError, KeyError) as error:
        raise UsageError(f"The condition in {str(requirement)!r} cannot be decided: {error}", "Correct it.") from error


def _is_met(requirement: Requirement, python: Json, machine: Machine) -> bool:
    name = canonical(requirement.name)
    version = python["packages"].get(name)
    if version is None or (name == "torch" and not _torch_suits(python, machine)):
        return False
    if any(f"{name}[{canonical(extra)}]" not in python["extras"] for extra in requirement.extras):
        return False
    try:
        return not requirement.specifier or requirement.specifier.contains(version, prereleases=True)
    except ValueError:  # not a valid version
        return False
