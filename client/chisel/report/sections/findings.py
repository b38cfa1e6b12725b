"""The leading findings, and the lines that say what the diagnosis rests on."""

from collections.abc import Iterator

from chisel.analysis import causes
from chisel.model import ranking, units
from chisel.model.profile import HEALTHY, Finding, Kernel
from chisel.model.run import Run
from chisel.report import summary
from chisel.report.blocks import Block, Inline, Name, Points, Section, Text, Verbatim
from chisel.report.sections.python_lines import within


def sections(run: Run, top: int) -> Iterator[Section]:
    if not (run.kernels or run.analyses):
        return
    leading = ranking.leading(run)
    blocks: list[Block] = [Text(summary.headline(run), "heading")]
    blocks += [_finding(run, number, *entry) for number, entry in enumerate(leading, 1)]
    if more := len(smaller(run)):
        blocks.append(
            Text(f"{units.amount(more, 'smaller finding')} {'are' if more > 1 else 'is'} in report.html.", "note")
        )
    yield Section("findings", "Findings", blocks)


def smaller(run: Run) -> list[tuple[Kernel | None, Finding]]:
    """Returns the faults that do not lead, the largest first."""
    shown = {id(finding) for _, finding in ranking.leading(run)}
    every: list[tuple[Kernel | None, Finding]] = [(None, finding) for finding in run.findings]
    every += [(kernel, finding) for kernel in run.kernels for finding in kernel.findings]
    rest = [entry for entry in every if id(entry[1]) not in shown and entry[1].cause not in HEALTHY]
    return sorted(rest, key=lambda entry: -(entry[1].saving_ns or 0))


def _finding(run: Run, number: int, kernel: Kernel | None, finding: Finding) -> Points:
    title: list[str | Name] = [f"{number}. {causes.title(finding.cause)}"]
    if kernel:
        title += [" in ", Name(kernel.name)]
    elif finding.rank is not None:
        title.append(f" on rank {finding.rank}")
    if saved := summary.saving(run, kernel, finding):
        # A program's fix may gain more than its cause costs, as channels_last also speeds up the normalisations.
        title.append(f": a fix saves at most {saved}" if kernel or not summary.step_ns(run) else f": costs {saved}")
    lines: list[Inline] = [finding.evidence, finding.advice]
    if source := finding.source:
        quoted = f"{source.file}:{source.line}  {(source.text or '')[:160]}".rstrip()
        lines.insert(0, Verbatim(f"{quoted}  (in {within(source)})" if within(source) else quoted))
    return Points(title, lines, "good" if finding.cause in HEALTHY else "warn", is_prose=True)


def basis_sections(run: Run, top: int) -> Iterator[Section]:
    lines = []
    if busy := summary.busy(run):
        lines.append(f"GPU busy {' '.join(busy)}")
    if run.steady:
        parts = [(run.steady.tuning_launches, "autotuning or cache flushes"), (run.steady.warm_up_launches, "warm-up")]
        left_out = [f"{units.amount(count, 'launch')} of {what}" for count, what in parts if count]
        if run.loop and run.loop.is_of_a_model:
            parts = [(run.loop.warm_up_steps, "of warm-up"), (run.loop.other_steps, "unlike the others")]
            left_out = [f"{units.amount(count, 'step')} {what}" for count, what in parts if count]
        if left_out:
            lines.append(f"The diagnosis leaves out {' and '.join(left_out)}")
    if run.counted_pct is not None:
        lines.append(f"Counters cover {units.pct(run.counted_pct)} of the steady kernel time")
    yield Section("basis", "Coverage", list(map(Text, lines)))
