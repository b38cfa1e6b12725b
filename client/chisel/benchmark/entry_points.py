"""Finds the entry points of the candidate, the reference and the baseline in their files."""

import ast
from dataclasses import dataclass
from pathlib import Path

from chisel import project
from chisel.benchmark import gpu_mode
from chisel.benchmark.inspect_source import Source, SourceError
from chisel.errors import UsageError
from chisel.model.request import BenchRequest

_SEE = "docs/bench.md shows the forms, and `chisel new` makes a start."
# For each form, the functions that make inputs, and whether the first of them is required.
MAKERS = {
    "run": (("make_inputs",), False),
    "model": (("get_inputs", "get_init_inputs"), True),
    "krnl": (("get_test_inputs",), True),
    "gpu_mode": (("generate_input", "check_implementation"), True),
}
_REFERENCES = {
    "run": "reference(inputs)",
    "model": "class Model",
    "krnl": "function named *_ref or *_torch",
    "gpu_mode": "ref_kernel(data)",
}


@dataclass(frozen=True)
class EntryPoint:
    source: Source
    entry: str | None  # None: a script


@dataclass(frozen=True)
class EntryPoints:
    form: str  # run, model, krnl, gpu_mode or script
    sides: dict[str, EntryPoint]  # by role; the reference is first
    makers: dict[str, str]  # a function's name, to the role whose file has it
    owner: str = "candidate"  # the role whose file may hold what the reference's lacks
    task: gpu_mode.Task | None = None

    @property
    def is_shared(self) -> bool:
        """Whether the reference's file also holds a kernel."""
        return self.sides["reference"].source.path.resolve() == self.sides[self.owner].source.path.resolve()


def find(bench_request: BenchRequest, cwd: Path) -> EntryPoints:
    def path_of(role: str) -> Path | None:
        typed = getattr(bench_request, role)
        return None if typed is None else project.existing(cwd, typed, f"the path of the {role}")

    def source_of(role: str) -> Source | None:
        return Source(path, getattr(bench_request, role)) if (path := path_of(role)) else None

    candidate, baseline, task = source_of("candidate"), source_of("baseline"), None
    assert candidate is not None
    form, entry = _entry(candidate)
    if form == "gpu_mode":
        task = gpu_mode.find(
            cwd / bench_request.variant_of if bench_request.variant_of else candidate.path, path_of("reference")
        )
    named = Source(task.files[gpu_mode.REFERENCE], gpu_mode.REFERENCE) if task else source_of("reference")
    if bench_request.variant_of and baseline and form != _entry(baseline)[0]:
        raise SourceError(candidate.typed, f"{candidate.typed} has lost its entry point.", _SEE)
    if form == "script":
        if named and baseline:
            raise UsageError("A script that times itself has no reference.", "Name just the one to compare it with.")
        other = baseline or named
        return EntryPoints(form, {"candidate": EntryPoint(candidate, None), **_baseline(form, other)}, {})
    reference = named or candidate
    sides = {"reference": EntryPoint(reference, _reference_entry(form, reference, entry, is_named=bool(named)))}
    sides |= {"candidate": EntryPoint(candidate, entry), **_baseline(form, baseline)}
    names, is_needed = MAKERS[form]
    owner = "baseline" if bench_request.variant_of and baseline else "candidate"
    makers = {name: role for name in names for role in (owner, "reference") if name in sides[role].source.names}
    if task:  # a submission may import them, but has no say in them
        makers = {name: "reference" for name in names if name in reference.names}
    missing = [name for name in (names if task else names[:1]) if name not in makers]
    if is_needed and missing:
        raise UsageError(f"{reference.typed} has no {missing[0]}().", f"Add it. {_SEE}")
    return EntryPoints(form, sides, makers, owner, task)


def _entry(source: Source) -> tuple[str, str | None]:
    if "ModelNew" in source.names:
        return "model", "ModelNew"
    if "custom_kernel" in source.names and "run" not in source.names and not source.ending_in("_launch", "_wrapper"):
        return "gpu_mode", "custom_kernel"
    texts = source.texts()
    is_script = "ms" in texts or any('"ms"' in text for text in texts) or "dict(ms=" in source.path.read_text("latin-1")
    if "run" in source.names and not (is_script and "reference" not in source.names and _takes_nothing(source)):
        return "run", "run"
    if launchers := source.ending_in("_launch", "_wrapper"):
        return "krnl", _only(launchers, source)
    if is_script or ("'__main__'" in repr(texts) and not source.names & {"Model", "reference"}):
        return "script", None
    message = (
        f"{source.typed} has no run(inputs), class ModelNew, custom_kernel, or function named *_launch or *_wrapper."
    )
    is_swapped = source.names & {"Model", "reference"}
    raise SourceError(
        source.typed, message, "It looks like a reference. Name the candidate first." if is_swapped else _SEE
    )


def _takes_nothing(source: Source) -> bool:
    functions = (node for node in source.tree.body if getattr(node, "name", None) == "run")
    return any(isinstance(one, ast.FunctionDef) and len(one.args.args) == len(one.args.defaults) for one in functions)


def _reference_entry(form: str, source: Source, candidates: str | None, *, is_named: bool) -> str:
    wanted = {"run": ["reference", *(["run"] if is_named else [])], "model": ["Model"], "gpu_mode": ["ref_kernel"]}.get(
        form
    )
    found = [name for name in wanted if name in source.names][:1] if wanted else source.ending_in("_ref", "_torch")
    if not found:
        hint = _SEE if is_named else f"Add it, or name the file that has it: chisel bench {source.typed} REFERENCE."
        raise UsageError(f"{source.typed} has no {_REFERENCES[form]}.", hint)
    stem = (candidates or "").rpartition("_")[0]
    return _only([name for name in found if name.rpartition("_")[0] == stem] or found, source)


def _baseline(form: str, source: Source | None) -> dict[str, EntryPoint]:
    if source is None:
        return {}
    theirs, entry = _entry(source)
    if theirs != form:
        raise UsageError(f"{source.typed} is not written in the same form as the candidate.", _SEE)
    return {"baseline": EntryPoint(source, entry)}


def _only(names: list[str], source: Source) -> str:
    if len(names) > 1:
        hint = "Start the names of the others with _."
        raise SourceError(source.typed, f"Any of {', '.join(names)} in {source.typed} could be meant.", hint)
    return names[0]
