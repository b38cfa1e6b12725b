"""The registry of a run's sections. The terminal, the page and the MCP server all show what is listed here."""

from collections.abc import Callable, Iterable

from chisel.model.run import Run
from chisel.report.blocks import Section
from chisel.report.sections import (
    analyses,
    comparison,
    findings,
    fixes,
    kernels,
    loop,
    python_lines,
    ranks,
    suite,
    trace_tables,
    variants,
    verdict,
)

# Each gets a run and the most rows to list in a table. It yields nothing for a run that lacks its subject.
_BUILDERS: tuple[Callable[[Run, int], Iterable[Section]], ...] = (
    verdict.sections,
    suite.sections,
    variants.sections,
    fixes.sections,
    loop.sections,
    findings.sections,
    python_lines.sections,
    ranks.sections,
    loop.category_sections,
    kernels.sections,
    trace_tables.sections,
    findings.basis_sections,
    analyses.sections,
    comparison.sections,
    fixes.hint_sections,
)


def of(run: Run, top: int) -> list[Section]:
    return [section for build in _BUILDERS for section in build(run, top) if section.blocks]
