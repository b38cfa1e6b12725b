"""A search as sentences and rows, for the terminal and the page alike."""

from chisel.model import units
from chisel.model.run import Run
from chisel.model.search import Search, Variant
from chisel.report.bench import Table, ratio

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


def headline(run: Run, search: Search) -> str:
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


def tree_cells(variant: Variant, problem: str | None) -> list[str]:
    return [
        variant.verdict or "not measured",
        ratio(variant.speedup),
        " ".join(filter(None, [variant.idea, problem and f"[{problem}]"])),
    ]


def leaderboard(variants: list[Variant]) -> Table:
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
    return ["Fastest", "Verdict", "Speedup", "Time", "Of roofline", "Bottleneck"], rows


def basis(run: Run, search: Search) -> list[str]:
    used = [units.span(search.elapsed_s)]
    used += [f"{units.money(search.gpu_cost_usd)} of GPU time"] * (search.gpu_cost_usd is not None)
    used += [f"{search.input_tokens or 0:,} tokens in and {search.output_tokens or 0:,} out"] * (
        search.input_tokens is not None
    )
    stop = f" It stopped because {_STOPS.get(search.stopped_by, search.stopped_by)}." if search.stopped_by else ""
    return [f"{len(run.variants[1:])} proposals from {search.proposer}, in {', '.join(used)}.{stop}"]
