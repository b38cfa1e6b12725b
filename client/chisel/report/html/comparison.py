"""The difference between two runs, from a comparison's JSON."""

from chisel.model import units
from chisel.model.codec import Json
from chisel.model.run import Run
from chisel.report import diff
from chisel.report.html import kernels, markup, names
from chisel.report.html.markup import Content, Markup, tag

_MOODS = {"faster": "good", "slower": "bad"}
_BASES = {"total": "in all", "mean": "mean"}
_MOST_KERNELS = 100
_SINCE_LAST_KERNELS = 5
_MOST_COUNTERS = 4
_MOST_PATCH_LINES = 5000


def since_last(run: Run) -> Markup | None:
    if not (change := run.since_last):
        return None
    note = [f"Against run {change['before']['run_id']}: ", summary(change)]
    if (steady := change.get("steady_state")) and steady["verdict"] != "same":
        note.append(tag("div", f"{diff.STEADY_STATE}: {diff.verdict(steady)}"))
    return markup.section("Since the last run", table(change, _SINCE_LAST_KERNELS), anchor="change", note=note)


def summary(change: Json) -> Content:
    times = (
        f"steady kernel time went from {units.duration(change['before_ns'])} to {units.duration(change['after_ns'])} "
    )
    scope = " for equal launches" if change.get("for_equal_launches") else None
    return [times if change["before_ns"] else f"{change['reason']} ", verdict(change), scope]


def verdict(change: Json) -> Markup:
    return tag(f"span.chip.{_MOODS.get(change['verdict'], '')}", verdict_words(change), title=change["reason"])


def verdict_words(change: Json) -> str:
    """A change that noise could explain is never given as a ratio."""
    if change["verdict"] not in _MOODS:
        return "same, within noise" if change["verdict"] == "same" else "inconclusive"
    ratio = change["speedup"] if change["verdict"] == "faster" else 1 + change["change_pct"] / 100
    return f"{ratio:.2f}\u00d7 {change['verdict']}"


def table(change: Json, most: int = _MOST_KERNELS) -> Markup | None:
    replacement = change["replacement"]
    pairs = [*([replacement] if replacement else []), *change["kernels"]]
    rows = [_row(pair) for pair in pairs[:most]]
    for key in ("added", "removed"):
        is_told = replacement and len(change["added"]) == len(change["removed"]) == 1
        for kernel in [] if is_told else change[key][:most]:
            times = [None, units.duration(kernel["median_ns"])][:: 1 if key == "added" else -1]
            rows.append([names.short(kernel["name"]), *times, None, tag("span.chip", key), None])
    grid = markup.table(["Kernel", "Before", "After", "Noise", "Verdict", "What changed"], rows, words=(0, 4, 5))
    more = any(len(listed) > most for listed in (pairs, change["added"], change["removed"]))
    rest = tag("div.tools.note", tag("code", "chisel diff"), "lists the other kernels.") if more else None
    return tag("div.card.changes", grid, rest) if rows else None


def _row(pair: Json) -> list[Content]:
    was = tag("div.note", "was ", names.short(pair["before_name"])) if pair["before_name"] != pair["name"] else None
    basis = tag("div.note", _BASES[pair["basis"]]) if pair["basis"] in _BASES else None
    moved = [*pair["counters"][:_MOST_COUNTERS], *pair["resources"]]
    return [
        [names.short(pair["name"]), was],
        [units.duration(pair["before_ns"]), basis],
        [units.duration(pair["after_ns"]), basis],
        markup.measured(diff.noise_words(pair)),
        verdict(pair),
        [causes(pair), map(_moved, moved)],
    ]


def causes(change: Json) -> Markup | None:
    chips = [
        tag(f"span.chip.{mood}", f"{word}: {names.cause(cause).lower()}")
        for key, word, mood in (("findings_gone", "Gone", "good"), ("findings_new", "New", "bad"))
        for cause in change[key]
    ]
    return tag("div.chips", chips) if chips else None


def _moved(moved: Json) -> Markup:
    before, after = (
        kernels.dimensions(value) if isinstance(value, list | tuple) else kernels.quantity(value, moved["unit"])
        for value in (moved["before"], moved["after"])
    )
    mood = {True: "good", False: "bad", None: ""}[moved["improved"]]
    return tag("div.note", f"{moved['title']} ", tag(f"span.moved.{mood}", f"{before} \u2192 {after}"))


def patch(unified: str) -> Markup:
    lines = unified.removesuffix("\n").split("\n")
    shown = [tag(f"div.{_kind(line)}", names.clip(line, 400)) for line in lines[:_MOST_PATCH_LINES]]
    rest = tag("div.note", f"and {len(lines) - len(shown):,} more lines") if len(lines) > len(shown) else None
    return tag("div.card.code.patch", shown, rest)


def _kind(line: str) -> str:
    if line.startswith(("--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null", "@@")):
        return "note"
    return {"+": "good", "-": "bad"}.get(line[:1], "")
