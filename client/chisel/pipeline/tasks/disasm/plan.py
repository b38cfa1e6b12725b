"""Turns a file to disassemble into an ordinary run of chisel_disasm.sh."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from chisel import profilers, project
from chisel.cloud import gpu_types
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.request import GPU_SUFFIXES, Request
from chisel.pipeline import choose_target
from chisel.pipeline.build import sources
from chisel.pipeline.tasks.disasm import bundles
from chisel.pipeline.tasks.disasm.local_sources import LocalSources
from chisel.project import Project
from chisel.remote.sync.selection import select

OUTPUT = "disassembly.out"
Kind = Literal["source", "binary", "script"]

_DATA = Path(__file__).parents[3] / "data" / "disasm"
_SCRIPT = _DATA / "chisel_disasm.sh"
_DEFAULT_FLAGS = {"-O3": ("-O", "--optimize"), "-std=c++17": ("-std", "--std")}
_ELF_MACHINES = {190: "cubin", 224: "hsaco"}
_BINARY_MAGICS = (b"\x7fELF", b"!<arch>", b"\x50\xed\x55\xba", b"__CLANG_OFFLOAD", b"CCOB")  # the third is a fatbin's
_WHAT_IT_TAKES = "Name a .cu or .hip source, a Python script, or a program, library or cubin that was built on Linux."


@dataclass(frozen=True)
class Job:
    kind: Kind
    request: Request
    home: Project
    sources: LocalSources


def make(typed: Request, kernel: str | None, ptx: bool, scratch: Path) -> Job:
    if not typed.files:
        raise UsageError("There is nothing to disassemble.", _WHAT_IT_TAKES)
    cwd, name = Path(typed.cwd), typed.files[0]
    home = project.find(cwd)
    if typed.command and not name.endswith(".py"):
        raise UsageError(f"{name} is not run, so it takes no arguments.", "Name one file. Others go along with -f.")
    request = replace(
        typed,
        files=(*typed.files[1:], str(_SCRIPT)),
        output_dir=str(home.results_root(cwd, typed.output_dir)),
        pull=(OUTPUT,),
    )
    choice = ("ptx" if ptx else "sass", kernel or "")
    is_built = typed.build or (home.get("build") and not (cwd / name).exists())
    if is_built and not name.endswith((*GPU_SUFFIXES, ".py")):
        action = "objects" if name.endswith((".cubin", ".hsaco")) else "binary"
        request = replace(request, command=_call(action, *choice, _relative(cwd / name, cwd)))
        if action == "objects":
            request = _for_vendor("amd" if name.endswith(".hsaco") else "nvidia", name, request, home)
        elif _rented_vendor(request, home) == "amd":
            hint = "Name its .hip source, a .hsaco that the build makes, or a program that is built already."
            raise UsageError(f"On AMD, {name} cannot be listed where it is built.", hint)
        beside = [(cwd / other).parent for other in typed.files[1:]]
        return Job("binary", request, home, LocalSources([home.root, cwd, *beside], cwd))
    path = project.existing(cwd, name, "the file's name")
    if path.is_dir():
        raise UsageError(f"{name} is a folder.", _WHAT_IT_TAKES)
    if path.suffix in GPU_SUFFIXES:
        return _of_source(path, request, home, choice)
    if path.suffix == ".py":
        return _of_script(path, request, home, choice)
    return _of_binary(path, request, home, choice, scratch)


def _of_script(path: Path, request: Request, home: Project, choice: tuple[str, str]) -> Job:
    cwd = Path(request.cwd)
    start = _call("script", *choice, "python", "-m", "chisel_script", f"./{path.name}")
    files = (str(path), *request.files, str(_DATA / "chisel_script.py"))
    request = replace(request, files=files, command=(*start, *(request.command or ())))
    return Job("script", request, home, LocalSources([path.parent, home.root, cwd], cwd))


def _of_binary(path: Path, request: Request, home: Project, choice: tuple[str, str], scratch: Path) -> Job:
    cwd = Path(request.cwd)
    with path.open("rb") as file:
        head = file.read(20)
    if not head.startswith(_BINARY_MAGICS):
        raise UsageError(f"{path.name} is not a kind of file that holds GPU code.", _WHAT_IT_TAKES)
    form = _ELF_MACHINES.get(int.from_bytes(head[18:], "little")) if head.startswith(b"\x7fELF") else None
    objects = [path.read_bytes()] if form else bundles.code_objects(path)
    files = [scratch / f"chisel_{index}.{form or 'hsaco'}" for index in range(len(objects))]
    for copy, code in zip(files, objects, strict=True):
        copy.write_bytes(code)
    command = _call("objects" if files else "binary", *choice, *(f"./{file.name}" for file in files or [path]))
    folders = [cwd, path.parent, home.root, *((cwd / other).parent for other in request.files[:-1])]
    # It is sent as it is. A build of the project's would only cost time.
    request = replace(request, files=(*map(str, files or [path]), *request.files), command=command, build="", cflags="")
    request = _for_vendor("amd" if files and form != "cubin" else "nvidia", path.name, request, home)
    return Job("binary", request, _without_packages(home), LocalSources(folders, cwd, built_elsewhere=True))


def _of_source(path: Path, request: Request, home: Project, choice: tuple[str, str]) -> Job:
    """The source and its headers keep their local layout, so that every #include and relative flag still works."""
    if request.build:
        raise UsageError("With --build, the file to name is the one that it makes.", "Name that, or leave out --build.")
    cwd, completed = Path(request.cwd), home.complete(replace(request, command="true"))
    needed = select((str(path),), (), cwd, Project(cwd))
    sources.gather(needed.named[0], needed, completed)
    files = [needed.local(remote) for remote in needed.entries]
    flags = shlex.split(completed.cflags or "")
    folders = [Path(folder) for folder in sources.flag_values(flags, *sources.INCLUDE_FLAGS) if os.path.isabs(folder)]
    sent = [folder for folder in folders if any(file.is_relative_to(folder) for file in files)]
    wider = _widened(_without_packages(home), files, home.files(request))
    is_hip = path.suffix == ".hip"
    tool, target = "hipcc" if is_hip else "nvcc", choose_target.choose(completed.host, completed.gpu_type)
    compiler = tool if isinstance(target, choose_target.Cloud) else target.tools.get(tool, tool)
    defaults = [flag for flag, rivals in _DEFAULT_FLAGS.items() if not any(own.startswith(rivals) for own in flags)]
    words = [*defaults, *(f"-I{_relative(folder, cwd)}" for folder in sent), _relative(path, cwd), *flags]
    # As a build step, it gets line information, the GPU's architecture, and a compiler on a new droplet.
    build = shlex.join(_call("hip" if is_hip else "cuda", compiler, *words))
    request = replace(request, build=build, cflags="", command=_call("compiled", *choice))
    request = _for_vendor("amd" if is_hip else "nvidia", path.name, request, home)
    return Job("source", request, wider, LocalSources([wider.root, cwd], cwd))


def _widened(home: Project, files: list[Path], own_files: tuple[str, ...]) -> Project:
    """The project with these files too, and a root that holds them all."""
    try:
        root = Path(os.path.commonpath([home.root, *files]))
    except ValueError as error:
        hint = "Run chisel from the drive that the source is on."
        raise UsageError(f"{files[0]} and the working directory are on different drives.", hint) from error
    settings: Json = {
        **(home.settings or {}),
        "files": [*(str(home.root / own) for own in own_files), *map(str, files)],
    }
    if root != home.root:
        for key in ("setup", "init"):
            if script := home.script(key):
                settings[key] = f"cd {shlex.quote(_relative(home.root, root))} || exit\n{script}"
    return Project(root, settings)


def _without_packages(home: Project) -> Project:
    """Drops the packages, since no Python runs and no environment is needed."""
    return Project(home.root, home.settings and {**home.settings, "with": []})


def _for_vendor(vendor: str, name: str, request: Request, home: Project) -> Request:
    """A droplet has only its own vendor's tools. Someone's own machine may have both."""
    completed = home.complete(request)
    if vendor == "amd" and choose_target.choose(completed.host, completed.gpu_type) == choose_target.Cloud():
        return replace(request, gpu_type=gpu_types.DEFAULT_TYPES["amd"])
    if (rented := _rented_vendor(request, home)) and rented != vendor:
        own, other = profilers.VENDOR_NAMES[vendor], profilers.VENDOR_NAMES[rented]
        hint = f"Choose another --gpu-type, such as {gpu_types.DEFAULT_TYPES[vendor]}."
        raise UsageError(f"{name} is for {own} GPUs, and that droplet has an {other} GPU.", hint)
    return request


def _rented_vendor(request: Request, home: Project) -> str | None:
    completed = home.complete(request)
    target = choose_target.choose(completed.host, completed.gpu_type)
    if not isinstance(target, choose_target.Cloud):
        return None
    return gpu_types.vendor_of(target.gpu_type or (target.name or "").rpartition("-")[0])


def _call(*words: str) -> tuple[str, ...]:
    return ("sh", _SCRIPT.name, *words)


def _relative(path: Path, start: Path) -> str:
    return f"./{Path(os.path.relpath(path, start)).as_posix()}"
