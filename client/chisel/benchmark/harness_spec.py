"""Selects a benchmark's files, and writes the spec that tells the harness on the target what to do."""

import hashlib
import json
import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from chisel import disk
from chisel.benchmark import cases, entry_points, gpu_mode
from chisel.benchmark.inspect_source import Source
from chisel.errors import UsageError
from chisel.model.codec import RESULTS_NAME, Json
from chisel.model.host import Machine
from chisel.model.request import BenchRequest, Request
from chisel.pipeline.build import imports
from chisel.pipeline.build.program import Program
from chisel.remote.sync.selection import Selection
from chisel_agent.protocol import Step

STEP, RESULT, RANGE = "bench", "bench.json", "chisel-candidate"
REPLAYS = 20
DEFAULT_TIMEOUT_S = 180.0
_COMPILED = (".cu", ".cuh", ".hip", ".cpp", ".cc", ".c", ".h", ".hpp", ".ptx")


@dataclass
class HarnessProgram(Program):
    spec: Json = field(default_factory=dict)
    digest: str = ""  # of its files; only a suite needs it


def program(
    request: Request, bench_request: BenchRequest, selection: Selection, *, is_one_of_many: bool = False
) -> HarnessProgram:
    cwd = Path(request.cwd)
    cases.check(bench_request)
    found = entry_points.find(bench_request, cwd)
    script = (
        cwd / Path(bench_request.variant_of).expanduser()
        if bench_request.variant_of
        else found.sides["candidate"].source.path
    )
    made = HarnessProgram(described(bench_request), uses_python=True, script=script)
    paths: dict[str, str] = {}
    protected: list[str] = []
    known: set[str] = set()
    compiling: list[str] = []  # the roles that build an extension
    for role in sorted(found.sides, key=lambda role: role != "candidate"):  # it keeps the place that -f gave it
        source = found.sides[role].source
        bundle = _with_task(source, found.task, cwd) if found.task else bundle_of(source, cwd)
        texts = [path.read_bytes() for path in bundle.files.values()]
        if is_one_of_many:
            made.digest = disk.key_of(made.digest, [hashlib.sha256(text).hexdigest() for text in texts])
        if any(b"cpp_extension" in text for text in texts):
            compiling.append(role)
        paths[role] = _send(bundle, role, selection)
        folder = paths[role].removesuffix(bundle.main)
        protected += [selection.from_cwd(folder + name) for name in bundle.files if role != "candidate"]
        made.imported |= bundle.packages
        modules = (path for path in bundle.files.values() if path.suffix == ".py" and bench_request.constants)
        known |= source.assigned.union(*map(_assigned, modules))
    made.imported |= set() if found.form == "script" else {"torch"}
    runs_here = {role: selection.from_cwd(remote) for role, remote in paths.items()}
    made.spec = {
        "form": found.form,
        "sides": {
            role: {
                "path": runs_here[role],
                "entry": side.entry,
                "shared": role == "reference" and found.is_shared,
            }
            for role, side in found.sides.items()
        },
        "makers": {name: runs_here[role] for name, role in found.makers.items()},
        "is_pruned": found.form != "script" and (found.is_shared or found.owner in found.makers.values()),
        "protected": protected,
        "cases": cases.of(bench_request, found),
        "constants": cases.constants(bench_request, known, are_optional=is_one_of_many),
        "tests": found.task.tests if found.task else [],
        "compiling": compiling,
        "trials": bench_request.trials if bench_request.timed else 0,
        "timeout_s": request.timeout_s or DEFAULT_TIMEOUT_S,
        "source": paths["candidate"],
        **{name: getattr(bench_request, name) for name in ("device", "atol", "rtol", "skip", "seed")},
    }
    return made


@dataclass(frozen=True)
class FileBundle:
    """A file and those that it needs. Paths are relative to its folder, or to the parent of its package."""

    main: str
    files: dict[str, Path]
    packages: set[str]


def bundle_of(source: Source, cwd: Path) -> FileBundle:
    followed, root = imports.follow(source.path, cwd), source.path.parent
    beside = {**followed.files, **_named_by(source), source.path.name: source.path}
    packages = followed.foreign | ({"ninja"} if b"cpp_extension" in source.path.read_bytes() else set())
    top = None
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        top, root = root, root.parent
    own_name = top and re.search(rf"(?m)^\s*(from\s+\.|(from|import)\s+{top.name}\b)", source.path.read_text("latin-1"))
    if not (top and own_name):
        return FileBundle(source.path.name, beside, packages)
    inside = {*top.rglob("*.py"), *(path for path in beside.values() if path.is_relative_to(top))}
    files = {
        path.relative_to(root).as_posix(): path for path in inside if RESULTS_NAME not in path.relative_to(root).parts
    }
    return FileBundle(source.path.relative_to(root).as_posix(), files, packages - {top.name})


def _with_task(source: Source, task: gpu_mode.Task, cwd: Path) -> FileBundle:
    """As on the leaderboard, the task's files lie beside the submission, and win over any of its own."""
    own = (
        FileBundle(gpu_mode.REFERENCE, {}, set())
        if source.path == task.files[gpu_mode.REFERENCE]
        else bundle_of(source, cwd)
    )
    if own.main in task.files and own.files:
        raise UsageError(f"The task has a {own.main} of its own.", f"Give {source.typed} another name.")
    followed = (imports.follow(path, cwd).foreign for path in task.files.values() if path.suffix == ".py")
    packages = own.packages.union(*followed) - {name.removesuffix(".py") for name in task.files}
    return FileBundle(own.main, {**own.files, **task.files}, packages)


def described(bench_request: BenchRequest) -> str:
    words = [
        "bench" if bench_request.timed else "verify",
        bench_request.candidate,
        *filter(None, [bench_request.reference]),
    ]
    return shlex.join(["chisel", *words, *(["--baseline", bench_request.baseline] if bench_request.baseline else [])])


def _named_by(source: Source) -> dict[str, Path]:
    """Sources for an extension, which a file names in a string."""
    names = {text.lstrip("/") for text in source.texts() if text.endswith(_COMPILED) and len(text) < 200}
    plain = (name for name in names if not set(name) & set("\0\n") and ".." not in name.split("/"))
    found = {posixpath.normpath(name): path for name in plain if (path := source.path.parent / name).is_file()}
    for name, path in list(found.items()):
        headers = (other for other in path.parent.iterdir() if other.suffix in (".cuh", ".h", ".hpp"))
        found |= {posixpath.join(posixpath.dirname(name), other.name): other for other in headers if other.is_file()}
    return found


def _send(bundle: FileBundle, role: str, selection: Selection) -> str:
    """Adds a bundle to the working directory, or to a folder of its own if one of its names is taken there."""
    folder, files = selection.cwd, bundle.files
    if not all(selection.is_free_for(posixpath.join(folder, name), files[name]) for name in files):
        folder = f".chisel/{role}-{disk.key_of(str(files[bundle.main].parent))[:8]}"
        for remote, (local, info) in list(selection.entries.items()):  # it may look beside itself for what -f sent
            name = selection.from_cwd(remote)
            is_named = any(f"{remote}/".startswith(f"{root}/") for root in selection.typed.values())
            if is_named and name not in files and not name.startswith(("..", ".chisel/")):
                selection.add(posixpath.join(folder, name), local, info)
    for name, path in files.items():
        selection.add_file(posixpath.join(folder, name), path)
    return posixpath.join(folder, bundle.main)


def _assigned(path: Path) -> set[str]:
    try:
        return Source(path, path.name).assigned
    except UsageError:
        return set()  # the import may be one that never runs


def step(spec: Json, machine: Machine, job: str) -> Step:
    """Returns the harness's step. It has no time limit, since the harness limits each call."""
    places = {"result": f"{job}/artifacts/{RESULT}", "log": f"{job}/stderr.pipe"}
    text = json.dumps({**spec, **places})
    return {"name": STEP, "kind": "program", "argv": _harness(machine), "stdin": text, "stream": "progress"}


def replay(spec: Json, machine: Machine) -> tuple[list[str], float]:
    """The command for --explain, and its limit. --timeout is for one call, and this also starts a profiler."""
    text = json.dumps({**spec, "cases": spec["cases"][:1], "protected": [], "range": RANGE, "replays": REPLAYS})
    return [*_harness(machine), text], spec["timeout_s"] + DEFAULT_TIMEOUT_S


def _harness(machine: Machine) -> list[str]:
    return ["python3", f"{machine.facts['agent']}/chisel_probes/bench/start.py"]
