"""Compiles .cu and .hip files on the target, for its GPU and with line information."""

import posixpath
import re

from chisel import disk
from chisel.model.host import Machine
from chisel.model.request import Request
from chisel.pipeline.build.sources import INCLUDE_FLAGS, MIRROR, Sources, flag_values
from chisel_agent.protocol import Manifest, Step

# Edits to these cannot change the binary, unless a source or a flag mentions them.
_DATA_SUFFIXES = (".py", ".md", ".txt", ".json", ".yaml", ".toml", ".csv", ".npy", ".npz", ".pt", ".bin", ".log")
# Their wgmma, tcgen05 and bulk-copy instructions exist only under the "a" targets.
_WITH_OWN_INSTRUCTIONS = ("sm_90", "sm_100", "sm_103", "sm_120")


def compile_step(sources: Sources, manifest: Manifest, machine: Machine, request: Request) -> Step:
    tool = "hipcc" if sources.vendor == "amd" else "nvcc"
    defaults = _hipcc_defaults(machine) if sources.vendor == "amd" else _nvcc_defaults(machine)
    if sources.vendor != "amd":
        defaults[r"-g$|--debug"] = _host_lines(request)
    if sources.shares_device_code:
        defaults[r"-rdc|--relocatable|-fgpu-rdc"] = ["-fgpu-rdc" if sources.vendor == "amd" else "-rdc=true"]
    ours = [flag for overrule, flags in defaults.items() if not _has(sources.flags, overrule) for flag in flags]
    # The user's flags go last, where the linker wants libraries.
    argv = [machine.require(tool), *ours, *sources.paths, "-o", sources.output, *sources.flags]
    inputs = {
        path: entry
        for path, entry in manifest.items()
        if not path.endswith(_DATA_SUFFIXES) or posixpath.basename(path) in sources.mentioned
    }
    # Synced folders are in the key already. The others, and files that the flags name, may be the target's own.
    folders = flag_values(sources.flags, *INCLUDE_FLAGS, "-L", "--library-path")
    watch = [folder for folder in folders if not _is_synced(folder, manifest)]
    watch += [word for word in sources.flags if not word.startswith("-") and posixpath.splitext(word)[1]]
    names = ", ".join(map(posixpath.basename, sources.paths))
    return {
        "name": tool,
        "kind": "build",
        "label": f"Compiling {names} for {machine.gpu.architecture or 'the default architecture'}",
        "argv": argv,
        "stream": "build",
        "cache": {"key": disk.key_of(argv, inputs, machine.version_of(tool)), "output": sources.output, "watch": watch},
    }


def build_step(request: Request, machine: Machine, at_root: bool) -> Step:
    """The compilers read these variables themselves, so any build system gets line information."""
    assert request.build
    extra = request.cflags or ""
    additions = {
        "NVCC_APPEND_FLAGS": " ".join(["-lineinfo", *_host_lines(request), extra]),
        "HIPCC_COMPILE_FLAGS_APPEND": f"-gline-tables-only {extra}",
        "HIPFLAGS": "-gline-tables-only",  # CMake calls clang directly
    }
    env = {name: f"{request.env.get(name, '')} {flags}".strip() for name, flags in additions.items()}
    if (target := _nvcc_target(machine)) and "CUDAARCHS" not in request.env:
        env["CUDAARCHS"] = target  # CMake's default; a project that chooses its own keeps it
    return {
        "name": "build",
        "kind": "build",
        "label": "Building",
        "argv": [machine.shell, "-ec", request.build],
        "at_root": at_root,
        "env": env,
        "stream": "build",
        "timeout_s": request.timeout_s,
    }


def _host_lines(request: Request) -> list[str]:
    """The memory tracer names an allocation by the line that made it. -g changes no code."""
    return ["-g"] if "memory" in request.profilers else []


def _nvcc_defaults(machine: Machine) -> dict[str, list[str]]:
    """Our flags, each under a pattern for the user's flags that overrule it."""
    target = _nvcc_target(machine)
    architecture = ["-gencode", f"arch=compute_{target},code=sm_{target}"] if target else []
    return {
        r"-O|--optimize": ["-O3"],
        r"--?std\b": ["-std=c++17"],
        r"-G$|--device-debug|-lineinfo|--generate-line-info": ["-lineinfo"],
        r"-arch|-gencode|--gpu-architecture|--generate-code": architecture,
    }


def _hipcc_defaults(machine: Machine) -> dict[str, list[str]]:
    target = machine.gpu.architecture
    return {
        r"-O": ["-O3"],
        r"--?std\b": ["-std=c++17"],
        r"-g(\d|$|line)": ["-gline-tables-only"],
        r"--offload-arch|--amdgpu-target": [f"--offload-arch={target}"] if target else [],
    }


def _nvcc_target(machine: Machine) -> str | None:
    architecture = machine.gpu.architecture or ""
    if not architecture.startswith("sm_"):
        return None
    too_old = (machine.version_of("nvcc") or "").startswith("11.")
    return architecture[3:] + ("a" if architecture in _WITH_OWN_INSTRUCTIONS and not too_old else "")


def _has(flags: list[str], pattern: str) -> bool:
    # What follows -Xptxas or -Xcompiler is another program's flag.
    return any(
        re.match(pattern, flag) and not before.startswith("-X")
        for before, flag in zip(["", *flags], flags, strict=False)
    )


def _is_synced(folder: str, manifest: Manifest) -> bool:
    folder = posixpath.normpath(folder)
    inside = not folder.startswith("/") and any(f"/{folder}/" in f"/{path}" for path in manifest)
    return inside or folder == "." or folder.startswith(MIRROR)
