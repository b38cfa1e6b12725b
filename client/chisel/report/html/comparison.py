"""The difference between two runs, from a comparison's JSON."""

from chisel.analysis.causes import title
from chisel.model import units
from chisel.model.codec import Json
from chisel.model.run import Run
from chisel.report.blocks import Inline
from chisel.report.html import blocks, markup, names
from chisel.report.html.markup import Content, Markup, tag
from chisel.report.sections import comparison as wording

_MOODS = {"faster": "good", "slower": "bad"}
_BASES = {"total": "in all", "mean": "mean", "step": "in a step"}
_MOST_KERNELS = 100
_SINCE_LAST_KERNELS = 5
_MOST_COUNTERS = 4


def since_last(run: Run) -> Markup | None:
    if not (change := run.since_last):
        return None
    note: list[Content] = [wording.since_last_headline(change)]
    if (steady := change.get("steady_state")) and steady["verdict"] != "same":
        note.append(tag("div", f"{wording.STEADY_STATE}: {wording.verdict(steady)}"))
    return markup.section("Since the last run", table(change, _SINCE_LAST_KERNELS), anchor="change", note=note)


def verdict(change: Json) -> Markup:
    return tag(f"span.chip.{_MOODS.get(change['verdict'], '')}", wording.short_verdict(change), title=change["reason"])


def table(change: Json, most: int = _MOST_KERNELS) -> Markup | None:
    replacement = change["replacement"]
    pairs = [*([replacement] if replacement else []), *change["kernels"]]
    rows = [_row(wording.subject(change, pair), pair) for pair in pairs[:most]]
    for key in ("added", "removed"):
        is_told = replacement and len(change["added"]) == len(change["removed"]) == 1
        if not is_told:
            for kernel in change[key][:most]:
                times = [None, units.duration(kernel["median_ns"])][:: 1 if key == "added" else -1]
                rows.append(
                    [names.short(kernel["name"]), *times, f"{kernel['launches']:,}", None, tag("span.chip", key), None]
                )
    header = ["Kernel", "Before", "After", "Launches", "Noise", "Verdict", "What changed"]
    grid = markup.table(header, rows, words=(0, 5, 6))
    more = any(len(listed) > most for listed in (pairs, change["added"], change["removed"]))
    rest = tag("div.tools.note", tag("code", "chisel diff"), "lists the other kernels.") if more else None
    return tag("div.card.changes", grid, rest) if rows else None


def _row(subject: Inline, pair: Json) -> list[Content]:
    basis = tag("div.note", _BASES[pair["basis"]]) if pair["basis"] in _BASES else None
    moved = [*pair["counters"][:_MOST_COUNTERS], *pair["resources"]]
    return [
        blocks.inline(subject, {}),
        [units.duration(pair["before_ns"]), basis],
        [units.duration(pair["after_ns"]), basis],
        " \u2192 ".join(wording.launch_counts(pair)),
        markup.measured(wording.noise_words(pair)),
        verdict(pair),
        [causes(pair), map(_moved, moved)],
    ]


def causes(change: Json) -> Markup | None:
    chips = [
        tag(f"span.chip.{mood}", f"{word}: {title(cause).lower()}")
        for key, word, mood in (("findings_gone", "Gone", "good"), ("findings_new", "New", "bad"))
        for cause in change[key]
    ]
    return tag("div.chips", chips) if chips else None


def _moved(moved: Json) -> Markup:
    before, after = (units.quantity(moved[side], moved["unit"]) for side in ("before", "after"))
    mood = {True: "good", False: "bad", None: ""}[moved["improved"]]
    return tag("div.note", f"{moved['title']} ", tag(f"span.moved.{mood}", f"{before} \u2192 {after}"))
