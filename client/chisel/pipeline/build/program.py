"""Works out what to run from the files and COMMAND, and adds the files that it needs to the selection."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from chisel.errors import UsageError
from chisel.model.request import GPU_SUFFIXES, RUNNABLE_SUFFIXES, Request
from chisel.pipeline.build import imports, sources
from chisel.remote.sync.selection import Selection

_PYTHON = re.compile(r"(?<![\w.-])(python[\d.]*|torchrun|pytest|accelerate|deepspeed)(?![\w.-])|\.py\b")
_FOREIGN = {b"\xcf\xfa\xed\xfe": "macOS", b"\xca\xfe\xba\xbe": "macOS", b"MZ": "Windows"}


@dataclass
class Program:
    command: str | tuple[str, ...]
    compiled: sources.Sources | None = None
    uses_python: bool = False
    script: Path | None = None  # the local Python file that the run starts with
    imported: set[str] = field(default_factory=set)  # top-level modules that are not the user's own

    def describe(self) -> str:
        return self.command if isinstance(self.command, str) else shlex.join(self.command)

    def argv(self, shell: str) -> list[str]:
        return [shell, "-c", self.command] if isinstance(self.command, str) else list(self.command)


def words_of(command: str | tuple[str, ...] | None) -> list[str]:
    """Only to see which files a command mentions. The target's shell does the real reading."""
    if not isinstance(command, str):
        return list(command or ())
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


def identify(request: Request, selection: Selection) -> Program:
    scripts = [remote for remote in selection.named if remote.endswith(".py")]
    found = {script: imports.follow(selection.local(script), Path(request.cwd)) for script in scripts}
    for script, result in found.items():
        imports.take_along(result, script, selection)
    entry, arguments = _named_by_command(request.command, selection)
    if not request.command:
        entry = _only_entry(request, selection, found)
    if entry and entry.endswith(GPU_SUFFIXES):
        gathered = sources.gather(entry, selection, request)
        return Program(_with_arguments([f"./{gathered.output}"], arguments), gathered)
    sources.take_headers_along(selection, request)
    if entry:
        path = selection.from_cwd(entry)
        start = ["python", path if path[0] != "-" else f"./{path}"] if entry.endswith(".py") else [f"./{path}"]
        program = Program(_with_arguments(start, arguments))
    else:
        program = Program(request.command or ())
    _inspect(program, request, selection, found.values())
    return program


def _named_by_command(
    command: str | tuple[str, ...] | None, selection: Selection
) -> tuple[str | None, str | list[str]]:
    """A COMMAND that starts with a -f path runs that file, with the rest as its arguments."""
    splits: list[tuple[str, str | list[str]]] = []
    if isinstance(command, str):
        first, _, rest = command.strip().partition(" ")
        splits = [(command, []), (first, rest or [])]
    elif command:
        splits = [(command[0], list(command[1:]))]
    typed = {os.path.normpath(path): remote for path, remote in selection.typed.items()}
    for first, arguments in splits:
        remote = typed.get(os.path.normpath(first), selection.landing(first))
        is_file = remote in selection.entries and selection.local(remote).is_file()
        if is_file and (
            remote.endswith(RUNNABLE_SUFFIXES) or (remote in selection.named and _is_program(selection.local(remote)))
        ):
            return remote, arguments
    return None, []


def _with_arguments(start: list[str], arguments: str | list[str]) -> str | tuple[str, ...]:
    return f"{shlex.join(start)} {arguments}" if isinstance(arguments, str) else (*start, *arguments)


def _only_entry(request: Request, selection: Selection, found: dict[str, imports.Imports]) -> str:
    imported = {path for script, result in found.items() for path in result.files.values() if path != result.script}
    scripts = [script for script, result in found.items() if result.script not in imported] or list(found)
    gpu_files = [] if request.build else [remote for remote in selection.named if remote.endswith(GPU_SUFFIXES)]
    programs = [remote for remote in selection.named if _is_program(selection.local(remote))]
    candidates = scripts or gpu_files[:1] or [remote for remote in programs if not re.search(r"\.so(\.|$)", remote)]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        names = [selection.from_cwd(remote) for remote in candidates]
        raise UsageError(f"Any of {', '.join(names)} could be the program.", f"Name it as COMMAND, as in {names[0]!r}.")
    if request.build:
        raise UsageError(
            "--build makes a program, but nothing says how to start it.", 'Add a COMMAND, such as "./app".'
        )
    hint = 'Name a .cu, .hip or .py file with -f, or add a COMMAND, such as "python train.py".'
    raise UsageError("There is nothing to run.", hint)


def _inspect(program: Program, request: Request, selection: Selection, followed: Iterable[imports.Imports]) -> None:
    words = words_of(program.command)
    modules = [word.replace(".", "/") + end for word in words if "-m" in words for end in (".py", "/__main__.py")]
    mentioned = [remote for remote in map(selection.landing, words + modules) if remote in selection.entries]
    files = [selection.local(remote) for remote in mentioned if selection.local(remote).is_file()]
    if words and "/" in words[0] and selection.landing(words[0]) in mentioned and not request.build:
        _refuse_foreign(selection.local(selection.landing(words[0])))
    heads = [_head(path, 1 << 16) for path in files if path.suffix == ".sh" or _head(path, 2) == b"#!"]
    texts = [program.describe(), *(head.decode(errors="replace") for head in heads)]
    program.uses_python = bool(request.packages) or any(map(_PYTHON.search, texts))
    named = [selection.local(remote) for remote in selection.named]
    program.script = next((path for path in files + named if path.suffix == ".py"), None)
    if program.script:
        known = next((result for result in followed if result.script == program.script.resolve()), None)
        program.imported = (known or imports.follow(program.script, Path(request.cwd))).foreign


def _refuse_foreign(path: Path) -> None:
    if system := next((name for magic, name in _FOREIGN.items() if _head(path, 4).startswith(magic)), None):
        hint = "Name the .cu or .hip source instead, or use --build: chisel compiles on the target."
        raise UsageError(f"{path.name} is a {system} program, and GPU machines run Linux.", hint)


def _is_program(path: Path) -> bool:
    return _head(path, 4).startswith((b"#!", b"\x7fELF", *_FOREIGN))


def _head(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""  # hashing it reports the reason
