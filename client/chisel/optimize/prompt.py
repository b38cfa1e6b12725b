"""Builds the prompt that asks a model for a faster kernel."""

import re
from pathlib import Path

from chisel.model import counter_names, units
from chisel.model.kernel_names import short_name
from chisel.model.profile import Kernel
from chisel.model.run import Run
from chisel.model.search import Variant
from chisel.optimize.principles import Principle, applying
from chisel.optimize.search_dir import SearchDir
from chisel.report.blocks import as_lines
from chisel.report.sections import verdict

_TEXTS = Path(__file__).parents[1] / "data" / "optimize"
_PRIMERS = {"triton": r"\btriton\b", "cuda": r"__global__|cpp_extension|RawKernel", "cute": r"\bcutlass\b"}
_MOST_KERNELS, _MOST_EARLIER, _DIFF_LINES = 3, 20, 25


def instructions(source: str, device: str) -> str:
    """Includes the primers for the file's language. A plain PyTorch file gets those for Triton and CUDA."""
    used = [name for name, pattern in _PRIMERS.items() if re.search(pattern, source)] or ["triton", "cuda"]
    names = ["instructions", *(used if device != "cpu" else ())]
    return "\n".join((_TEXTS / f"{name}.md").read_text("utf-8") for name in names)


def of(parent: Variant, variants: list[Variant], folder: SearchDir, principles: list[Principle]) -> str:
    run, others = folder.measured(parent.id), [variant for variant in variants[1:] if variant.verdict][-_MOST_EARLIER:]
    assert run and run.bench
    speedups = {variant.id: variant.speedup or 1.0 for variant in variants}
    dead = [one for one in others if not one.speedup or one.speedup < 1.01 * speedups[str(one.parent)]]
    sections = {
        f"The file to improve ({parent.id})": _fenced(folder.source(parent.id), "python"),
        "The problem, which cannot change": folder.problem and _fenced(folder.problem, "python"),
        f"Measured on {run.bench.device}": "\n".join([*as_lines(verdict.tables(run.bench)), "", _headroom(run)]),
        "Diagnosis": "\n\n".join(map(_diagnosis, run.kernels[:_MOST_KERNELS])) or "There are no counters.",
        "Principles that apply": "\n\n".join(
            f"#{one.text}" for one in applying(principles, run.kernels[:_MOST_KERNELS])
        ),
        "What has helped": "\n\n".join(_earlier(one, folder) for one in others if one not in dead),
        "Dead ends: do not repeat these": "\n\n".join(_earlier(one, folder) for one in dead),
    }
    return "".join(f"## {title}\n\n{body}\n\n" for title, body in sections.items() if body) + "Propose the next change."


def _fenced(code: str, language: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", code)))
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def _headroom(run: Run) -> str:
    assert run.bench
    lines = []
    for case in run.bench.cases:
        room = ""
        if case.share_of_peak_pct and case.share_of_peak_pct < 100:
            room = f" Headroom: at most {100 / case.share_of_peak_pct:.2f}x, to the floor that {case.bound} sets."
        lines.append(f"Inputs: {case.inputs}.{room}")
    skipped = [stage.name for stage in run.bench.stages if stage.state == "skipped"]
    return "\n".join(lines + ([f"Not checked here: {', '.join(skipped)}."] if skipped else []))


def _diagnosis(kernel: Kernel) -> str:
    lines = [f"{short_name(kernel.name)}: grid {kernel.grid}, block {kernel.block}"]
    for finding in kernel.findings:
        place = f" at line {finding.source.line} (`{finding.source.text}`)" if finding.source else ""
        lines.append(f"- {finding.cause}{place}: {finding.evidence} {finding.advice}")
    shares = {name: value for name, value in kernel.counters.items() if name.endswith("_pct") and value >= 1}
    if known := [f"{counter_names.COUNTERS[name].title} {value:.0f}%" for name, value in shares.items()]:
        lines.append(f"- Counters: {'; '.join(known)}")
    return "\n".join(lines)


def _earlier(variant: Variant, folder: SearchDir) -> str:
    result = variant.problem or f"{variant.verdict}, {units.ratio(variant.speedup)} the original's speed."
    lines = folder.diff(variant.id).splitlines()[2:]
    change = (
        _fenced("\n".join(lines[:_DIFF_LINES] + (["..."] if len(lines) > _DIFF_LINES else [])), "diff") if lines else ""
    )
    return f"{variant.id}, from {variant.parent}: {variant.idea or 'no idea was stated'}. {result}\n{change}".rstrip()
