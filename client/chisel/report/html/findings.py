"""Findings as cards: the cause, its evidence, the line, and what to do."""

from chisel.analysis import causes
from chisel.model import ranking, units
from chisel.model.profile import HEALTHY, Finding, Kernel
from chisel.model.run import Run
from chisel.model.units import amount
from chisel.report import summary
from chisel.report.html import names, python_source
from chisel.report.html.markup import Content, Markup, prose, section, tag
from chisel.report.html.source import Files, anchor
from chisel.report.sections.findings import smaller
from chisel.report.sections.python_lines import within

_BOUND = "saves up to "
_MOST_SMALLER = 50


def chip(finding: Finding) -> Markup:
    return tag(f"span.chip.{_mood(finding)}", causes.title(finding.cause))


def leading(run: Run, files: Files) -> Markup | None:
    ranks = {id(kernel): rank for rank, kernel in enumerate(run.kernels)}

    def with_subject(kernel: Kernel | None, finding: Finding) -> Markup:
        rank = ranks.get(id(kernel), 0)
        if kernel:
            return card(finding, files, kernel, rank, names.link(kernel.name, rank))
        subject = tag("span.note", "across the timeline" if finding.rank is None else f"on rank {finding.rank}")
        verb = "costs " if summary.step_ns(run) else _BOUND
        return card(finding, files, None, rank, subject, (verb, summary.saving(run, None, finding)))

    first, rest = ranking.leading(run), smaller(run)
    cards = [with_subject(*entry) for entry in rest[:_MOST_SMALLER]]
    label = amount(len(rest), "smaller finding")
    if len(rest) > len(cards):
        label += f", of which these are the largest {len(cards)}"
    folded = tag("details.smaller", tag("summary.note", label), cards) if rest else None
    content = [with_subject(*entry) for entry in first]
    return section("Findings", content, folded, anchor="findings") if first or rest else None


def card(
    finding: Finding,
    files: Files,
    kernel: Kernel | None,
    rank: int,
    subject: Content = None,
    saved: tuple[str, str | None] = (_BOUND, None),
) -> Markup:
    saving = tag("span.saving", saved[0], tag("b", saved[1] or units.duration(finding.saving_ns)))
    return tag(
        f"article.card.finding.{_mood(finding)}",
        tag("div.title", tag("h3", causes.title(finding.cause)), subject, saving if finding.saving_ns else None),
        tag("p", prose(finding.evidence)),
        _quotation(finding, files, kernel, rank),
        tag("p.advice", prose(finding.advice)) if finding.advice else None,
    )


def _quotation(finding: Finding, files: Files, kernel: Kernel | None, rank: int) -> Markup | None:
    if (source := finding.source) is None:
        return None
    heated = [line for line in (kernel.lines if kernel else []) if line.file == source.file]
    quoted = (source.text or files.lines_of(source.file, heated).get(source.line, "")).strip()
    is_listed = any(line.line == source.line for line in heated)
    address = f"#{anchor(rank, source.file, source.line)}" if is_listed else None
    if not kernel and (source.file, source.line) in files.listed:
        address = f"#{python_source.anchor(source.file, source.line)}"
    place = tag("a", f"{names.clip(source.file, 60)}:{source.line}", href=address, title=source.file)
    inside = tag("span.note", f"in {within(source)}") if within(source) else None
    return tag("p.quote", place, tag("code", names.clip(quoted, 300)), inside)


def _mood(finding: Finding) -> str:
    return "good" if finding.cause in HEALTHY else "warn"
