"""What a run would miss on a new droplet, which has only its image and the files that are sent."""

import re

from chisel import profilers
from chisel.errors import UsageError
from chisel.model.host import Machine
from chisel.model.request import RUNNABLE_SUFFIXES
from chisel.pipeline.build.program import words_of
from chisel.pipeline.prepare import PreparedRun

# What a fresh image is given for an import that nothing declares. Each GPU's torch brings its own triton.
_PACKAGES = {
    "torch": "torch",
    "triton": "torch",
    "torchvision": "torchvision",
    "torchaudio": "torchaudio",
    "numpy": "numpy",
    "ninja": "ninja",
}
_MANAGES_PYTHON = re.compile(r"\b(pip3?|uv|conda|(micro)?mamba|poetry|activate|module)\b")


def project_scripts(prepared: PreparedRun) -> str:
    return "\n".join(filter(None, map(prepared.project.script, ("setup", "init"))))


def check_program_is_sent(prepared: PreparedRun) -> None:
    """Only where the command is simple enough to be sure."""
    command, selection = prepared.request.command, prepared.selection
    if (
        prepared.request.build
        or prepared.project.get("setup")
        or prepared.project.get("init")
        or prepared.program.compiled
    ):
        return
    words = [] if isinstance(command, str) and re.search(r"[;&|<>$`*?(~\n]", command) else words_of(command)
    if words and re.fullmatch(r"python[\d.]*|bash|sh", words[0]):
        words = words[1:]
    path = next(iter(words), "")
    is_local = not path.startswith(("/", "-", "~")) and (
        path.startswith("./") or path.endswith((*RUNNABLE_SUFFIXES, ".sh"))
    )
    if is_local and path not in selection.typed and selection.landing(path) not in selection.entries:
        hint = "Check its spelling, and name it or its folder with -f. `--dry-run` lists the files."
        raise UsageError(f"{path} is not among the files that go to the droplet.", hint)


def undeclared_packages(prepared: PreparedRun, machine: Machine) -> list[str]:
    """Packages that the program imports, that no requirement names and that no Python there has."""
    if prepared.needs is None or prepared.request.python or _MANAGES_PYTHON.search(project_scripts(prepared)):
        return []
    wanted = {_PACKAGES[module] for module in prepared.program.imported if module in _PACKAGES}
    wanted |= {"numpy"} if "torch" in wanted else set()  # torch complains at every start without it
    for python in machine.facts["pythons"]:
        if wanted <= python["packages"].keys() and (
            "torch" not in wanted or python["torch_vendor"] == machine.gpu.vendor
        ):
            return []
    return sorted(wanted - {requirement.name.lower() for requirement in prepared.needs.requirements})


def lacking_tools(prepared: PreparedRun, machine: Machine) -> list[str]:
    """Returns the names that the agent's install step takes."""
    request, compiled, facts = prepared.request, prepared.program.compiled, machine.facts
    compiler = "hipcc" if machine.gpu.vendor == "amd" else "nvcc"
    tools = [compiler] if machine.gpu.vendor and (compiled or request.build or "memory" in request.profilers) else []
    if request.profile and machine.gpu.vendor:
        tools += profilers.tools_needed(request.profilers, machine)
    tools += re.findall(r"\b(cmake|ninja)\b", (request.build or "").lower())
    needs = [tool for tool in dict.fromkeys(tools) if not machine.path_of(tool)]
    if "hipcc" in tools and "hipcc" not in needs and not facts["has_hip_headers"]:
        needs.append("hip-headers")
    pythons, has_requirements = facts["pythons"], prepared.needs and prepared.needs.lines and not request.python
    uses_pip = re.search(r"\b(pip3?|venv)\b", project_scripts(prepared))
    if (uses_pip or (has_requirements and not machine.path_of("uv"))) and not any(
        "pip" in python["packages"] for python in pythons
    ):
        needs.append("pip")
    # Triton, also under torch.compile, builds a small C module at first use.
    lines = "\n".join(prepared.needs.lines) if prepared.needs and has_requirements else ""
    if re.search(r"(?im)^(torch|triton)", lines) and not any(python["has_headers"] for python in pythons):
        needs.append("python-headers")
    return needs
