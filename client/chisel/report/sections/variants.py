"""The result of `optimize`: the tree of variants, and the fastest of them."""

from collections.abc import Iterator

from chisel.model import units
from chisel.model.run import Run
from chisel.model.search import Search, Variant
from chisel.model.units import ratio
from chisel.report.blocks import Block, Inline, Section, Table, Text, Verbatim

_STOPS = {
    "proposals": "its proposals were used up",
    "time": "--max-minutes was reached",
    "cost": "--max-cost would not cover another variant",
    "tokens": "--max-tokens was reached",
    "no_gain": "several rounds gained nothing",
    "roofline": "the best is within 10% of the roofline floor",
    "exhausted": "every combination was tried",
}
_MOST_LEADERS = 10


def sections(run: Run, top: int) -> Iterator[Section]:
    if run.search is None:
        return
    rows = [_tree_row(branch, variant) for branch, variant in tree(run.variants)]
    tables = Table(["Variant", "Verdict", "Speedup", "Idea"], rows, (0, 1, 3), flexible=3), _fastest(run.variants)
    blocks: list[Block] = [Text(_headline(run, run.search), "heading"), *(table for table in tables if table.rows)]
    yield Section("variants", "Variants", [*blocks, Text(_spending(run, run.search), "note")])


def _headline(run: Run, search: Search) -> str:
    if run.best is None:
        return f"{search.candidate}: the search has no result"
    if run.best.low is None:
        return f"{search.candidate}: no variant is measurably faster than the original"
    interval = f"95% interval {ratio(run.best.low)[:-1]} to {ratio(run.best.high)[:-1]}, measured again"
    return f"{search.candidate}: {run.best.id} has {ratio(run.best.speedup)} the original's speed ({interval})"


def outcome(variant: Variant) -> str:
    timed = f", {ratio(variant.speedup)} at {units.duration(variant.time_ns)}" if variant.speedup else ""
    return f"{variant.id}: {variant.verdict}{timed}.{f' {variant.problem}' if variant.problem else ''}"


def tree(variants: list[Variant]) -> list[tuple[str, Variant]]:
    """Each variant under its parent, with the branch that leads to it."""
    children: dict[str | None, list[Variant]] = {}
    for variant in variants:
        children.setdefault(variant.parent, []).append(variant)
    lines, pending = [], [("", "", root) for root in children.get(None, [])]
    while pending:
        branch, below, variant = pending.pop()
        lines.append((branch + variant.id, variant))
        for index, child in enumerate(reversed(children.get(variant.id, []))):
            pending.append((below + ("|- " if index else "`- "), below + ("|  " if index else "   "), child))
    return lines


def _tree_row(branch: str, variant: Variant) -> list[Inline]:
    idea = [variant.idea, " [", variant.problem, "]"] if variant.problem else variant.idea
    return [Verbatim(branch), variant.verdict or "not measured", ratio(variant.speedup), idea]


def _fastest(variants: list[Variant]) -> Table:
    timed = sorted((variant for variant in variants if variant.speedup), key=lambda variant: -(variant.speedup or 0))
    rows = [
        [
            one.id,
            one.verdict or "",
            ratio(one.speedup),
            units.duration(one.time_ns),
            units.pct(one.share_of_peak_pct),
            one.bottleneck or units.MISSING,
        ]
        for one in timed[:_MOST_LEADERS]
    ]
    return Table(["Fastest", "Verdict", "Speedup", "Time", "Of roofline", "Bottleneck"], rows, (0, 1, 5))


def _spending(run: Run, search: Search) -> str:
    used = [units.span(search.elapsed_s)]
    if search.gpu_cost_usd is not None:
        used.append(f"{units.money(search.gpu_cost_usd)} of GPU time")
    if search.input_tokens is not None:
        used.append(f"{search.input_tokens:,} tokens in and {search.output_tokens or 0:,} out")
    stop = f" It stopped because {_STOPS.get(search.stopped_by, search.stopped_by)}." if search.stopped_by else ""
    return f"{units.amount(len(run.variants[1:]), 'proposal')} from {search.proposer}, in {', '.join(used)}.{stop}"
