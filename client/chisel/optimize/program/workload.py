"""The workload of `chisel try`. The laptop proposes every edit beforehand, so that one job can do the whole search."""

import itertools
import json
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from chisel import project
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.request import Request, TryRequest
from chisel.optimize import fixes
from chisel.optimize.fixes.base import Change, Fix
from chisel.pipeline.build import imports
from chisel.pipeline.build.program import Program, identify, words_of
from chisel.pipeline.prepare import PreparedRun
from chisel.pipeline.workload import Steps, Workload
from chisel.profilers.launch import Launch
from chisel.remote.sync.selection import Selection
from chisel_agent.protocol import Step

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile
    from chisel.pipeline.finished_job import FinishedJob

_MOST_SOURCE_BYTES = 500_000  # parsing takes a second for every 50 kB
_OF_INTEREST = re.compile(rb"torch|transformers|lightning|\btrl\b")


@dataclass
class _TriedProgram(Program):
    fixes: list[Json] = field(default_factory=list)
    paths: dict[str, str] = field(default_factory=dict)  # from the workspace's root, to from the project's
    source: str = ""  # of all the files that are read
    script_names: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


class TryFixes(Workload):
    def program(self, request: Request, selection: Selection) -> Program:
        assert request.try_request
        wanted, plain = _wanted(request.try_request), identify(request, selection)
        if not (scripts := _scripts(plain, selection)):
            problem = "`chisel try` edits a PyTorch program, and the command names no Python file of yours."
            raise UsageError(problem, "Send the script with -f and name it, as in `chisel try -f train.py`.")
        if request.spans_nodes or request.pull:
            raise UsageError("--nodes and --pull do not work with `chisel try`.", "Leave them out.")
        if outside := [word for word in words_of(plain.command) if re.fullmatch(r"[/~].*\.py", word)]:
            hint = "Send the script with -f, and name it by a relative path."
            raise UsageError(f"{outside[0]} would run where it is, and not in the copy that gets the fixes.", hint)
        made = _TriedProgram(**vars(plain), script_names=[script.name for script in scripts])
        files = _read(made, scripts, Path(request.cwd), selection)
        made.source = "\n".join(file.text for file in files)
        made.fixes = [_described(fix, files, request.try_request.device) for fix in wanted]
        return made

    def steps(self, prepared: PreparedRun, launch: Launch) -> Steps:
        program, request = prepared.program, prepared.request.try_request
        assert isinstance(program, _TriedProgram) and request
        if program.unread:
            launch.warnings.append(f"No fixes are tried in {', '.join(program.unread[:5])}: too large, or not Python.")
        spec = {
            "argv": launch.argv,
            "cwd": prepared.selection.cwd,
            "device": request.device,
            "budget_s": request.budget_s,
            "timeout_s": launch.timeout_s,
            "fixes": program.fixes,
            "paths": program.paths,
            "script_names": program.script_names,
            "may_train": bool(re.search(r"\.backward\(|Trainer\(", program.source)),
            "may_compile": "compile" in program.source,
            "job": launch.job,
        }
        argv = launch.machine.script_argv("chisel_agent/steps/try_fixes/start.py")
        step: Step = {"name": "try", "kind": "program", "argv": argv, "stdin": json.dumps(spec), "stream": "progress"}
        return Steps([step], {})

    def conclude(self, job: "FinishedJob") -> None:
        from chisel.optimize.program import conclude

        conclude.apply(job)


def _wanted(request: TryRequest) -> list[Fix]:
    found = [
        fix
        for fix in fixes.chosen(tuple(name.strip() for names in request.only for name in names.split(",")))
        if not (request.exact and fix.rounding) and not (fix.needs_gpu and request.device == "cpu")
    ]
    if not found:
        raise UsageError("--exact or --device cpu rules out every fix that --only names.", "Leave one of them out.")
    return found


def _scripts(program: Program, selection: Selection) -> list[Path]:
    """Returns the Python files that the command may start, also after a `cd` or from a shell script."""

    def sent(words: list[str], suffix: str) -> list[str]:
        # Of "$ROOT/train.py", only the end is known.
        names = [re.sub(r"^(.*\$[^/]*)?/", "", word) for word in words if word.endswith(suffix)]
        paths = (posixpath.join(folder, name) for name in names for folder in folders)
        return [path for path in paths if selection.landing(path) in selection.entries]

    words = words_of(program.command)
    folders = ["", *_entered(words)]
    for path in sent(words, ".sh"):
        text = re.sub(r"(?m)(^|\s)#.*", "", selection.local(selection.landing(path)).read_text(errors="replace"))
        inner = re.split(r"""[\s;&|()'"]+""", text)
        words, folders = words + inner, [*folders, posixpath.dirname(path), *_entered(inner)]
    modules = [f"{name.replace('.', '/')}.py" for word, name in itertools.pairwise(words) if word == "-m"]
    found = [program.script, *(selection.local(selection.landing(path)) for path in sent(words + modules, ".py"))]
    return list(dict.fromkeys(path.resolve() for path in found if path))


def _entered(words: list[str]) -> list[str]:
    return [folder.rstrip(";") for word, folder in itertools.pairwise(words) if word == "cd"]


def _read(program: _TriedProgram, scripts: list[Path], cwd: Path, selection: Selection) -> list["PythonFile"]:
    """Parses the scripts and the user's modules that they import. Only a file in the project can be in its patch."""
    from chisel.optimize.program.python_file import PythonFile

    root = project.find(cwd).root.resolve()
    sent = {selection.local(remote).resolve(): remote for remote in selection.entries if remote.endswith(".py")}
    if not any(script.is_relative_to(root) for script in scripts):
        problem = f"{scripts[0]} lies outside the project, so no patch can name it."
        raise UsageError(problem, "Run chisel in its folder.")
    imported = (path.resolve() for script in scripts for path in imports.follow(script, cwd).files.values())
    files, left_bytes = [], _MOST_SOURCE_BYTES
    for path in dict.fromkeys((*scripts, *imported)):
        if path in sent and path.is_relative_to(root) and _OF_INTEREST.search(content := path.read_bytes()):
            remote, left_bytes = posixpath.normpath(sent[path]), left_bytes - len(content)
            program.paths[remote] = path.relative_to(root).as_posix()
            try:
                if left_bytes < 0:
                    raise ValueError
                files.append(PythonFile(remote, content, is_script=path in scripts))
            except ValueError:
                program.unread.append(program.paths[remote])
    return files


def _described(fix: Fix, files: list["PythonFile"], device: str) -> Json:
    changes = [_change(file, one) for file in files for one in fix.propose(file, device) if one.edits]
    if fix.not_beside and any(re.search(fix.not_beside, file.text) for file in files):
        changes = []
    names = "name", "title", "symptom", "rounding", "compiles", "unless", "caution"
    facts = {name: getattr(fix, name) for name in names}
    return {**facts, "replaces": fix.replaces, "overrides": dict(fix.overrides), "changes": changes}


def _change(file: "PythonFile", change: Change) -> Json:
    assert change.edits
    site = change.site
    line, text = file.line_of(next((edit for edit in change.edits if "import torch" not in edit.text), change.edits[0]))
    where = site if isinstance(site, str | None) else {"first": site.first, "last": site.last, "name": site.typed}
    edits = {"edits": change.edits, "for_a_tensor": change.for_a_tensor}
    return {"file": file.path, "line": line, "text": text[:400], "site": where, **edits}
