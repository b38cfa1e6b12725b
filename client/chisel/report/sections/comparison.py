"""The difference between two runs, from the document that `diff --json` prints. Every printer uses these words."""

from collections.abc import Iterator

from chisel.errors import unexpected
from chisel.model import units
from chisel.model.codec import Json
from chisel.model.kernel_names import short_name
from chisel.model.run import Run
from chisel.report.blocks import Block, Code, Inline, Mood, Name, Points, Section, Table, Text, Verbatim

_HEADER = ["Kernel", "Before", "After", "Change", "Noise", "Verdict", "Launches"]
STEADY_STATE = "Steady state, with copies and idle time"
_BASES = {"total": ", summed", "mean": ", mean", "step": " in a step"}
_MOST_COUNTERS = 5
_KERNELS_SINCE_LAST = 3
_FACTS_SINCE_LAST = 3
_MOODS: dict[str, Mood] = {"faster": "good", "slower": "bad"}


def verdict(change: Json) -> str:
    """Such as `2.10x faster (1.20 ms -> 571 us)`."""
    if change["change_pct"] is None:
        return f"inconclusive: {change['reason']}"
    times = f"{units.duration(change['before_ns'])} -> {units.duration(change['after_ns'])}"
    scope = ""
    if change.get("for_equal_launches"):
        times, scope = f"{times} in all", " for equal launches"
    if change["verdict"] in ("faster", "slower"):
        return f"{short_verdict(change)}{scope} ({times})"
    noise = f"{change['change_pct']:+z,.1f}%{scope} is within the noise of {noise_words(change)}"
    return (
        f"same ({times}; {noise})"
        if change["verdict"] == "same"
        else f"inconclusive ({times}; {noise}: {change['reason']})"
    )


def short_verdict(change: Json) -> str:
    """A change that noise could explain is never given as a number."""
    if change["verdict"] not in _MOODS:
        return "same, within noise" if change["verdict"] == "same" else "inconclusive"
    factor = change["speedup"] if change["verdict"] == "faster" else 1 + change["change_pct"] / 100
    amount = f"{factor:,.2f}x" if factor >= 1.5 else f"{abs(change['change_pct']):.1f}%"
    return f"{amount} {change['verdict']}"


def noise_words(change: Json) -> str:
    if change["noise_pct"] is None:
        return units.MISSING
    return "over 100%" if change["noise_pct"] > 100 else f"{change['noise_pct']:.0f}%"


def launch_counts(change: Json) -> list[str]:
    """Returns the count before and the count after, or only one if they are equal."""
    return list(dict.fromkeys(f"{change[side]:,}" for side in ("before_launches", "after_launches")))


def _cells(change: Json) -> list[str]:
    return [
        units.duration(change["before_ns"]),
        units.duration(change["after_ns"]),
        units.MISSING if change["change_pct"] is None else f"{change['change_pct']:+z,.1f}%",
        noise_words(change),
        change["verdict"],
        " -> ".join(launch_counts(change)) + _BASES.get(change["basis"], ""),
    ]


def subject(comparison: Json, change: Json) -> list[str | Name]:
    """Names what a change is about: one kernel, a renamed one, or all the removed and all the added ones together."""
    if change == comparison["replacement"]:
        return [*_first_of(comparison["removed"]), " -> ", *_first_of(comparison["added"])]
    if short_name(change["before_name"]) == short_name(change["name"]):
        return [_name(change)]
    return [Name(change["before_name"]), " -> ", Name(change["name"])]


def _name(kernel: Json) -> str | Name:
    return kernel.get("operator") or Name(kernel["name"])


def _first_of(kernels: list[Json]) -> list[str | Name]:
    return [_name(kernels[0]), f" and {len(kernels) - 1} more" if len(kernels) > 1 else ""]


def facts(change: Json) -> list[str]:
    """What explains a change in time. They are made of chisel's own words and numbers."""
    counters = list(map(_moved, change["counters"][:_MOST_COUNTERS]))
    return [*findings(change), *counters[:1], *map(_moved, change["resources"]), *counters[1:]]


def findings(change: Json) -> list[str]:
    groups = (("new", change["findings_new"]), ("gone", change["findings_gone"]))
    return [f"{word}: {', '.join(causes).replace('_', ' ')}" for word, causes in groups if causes]


def _moved(moved: Json) -> str:
    before, after = (units.quantity(moved[side], moved["unit"]) for side in ("before", "after"))
    return f"{moved['title']} {before} -> {after}"


def _launches(kernel: Json) -> str:
    count = units.amount(kernel["launches"], "launch")
    return count if kernel["median_ns"] is None else f"{count} of {units.duration(kernel['median_ns'])}"


def _with_verdict(comparison: Json, change: Json) -> list[str | Name]:
    return [*subject(comparison, change), f": {verdict(change)}"]


def blocks(comparison: Json, top: int) -> Iterator[Block]:
    """All of a comparison. Its table lists the `top` largest kernels, and every slower one."""
    if step := shown_step(comparison):
        yield Text(f"Step: {verdict(step)}", "heading", _MOODS.get(step["verdict"]))
    yield Text(
        f"{_kernel_time(comparison).capitalize()}: {verdict(comparison)}", "heading", _MOODS.get(comparison["verdict"])
    )
    if (steady := comparison["steady_state"]) and not step:
        yield Text(f"{STEADY_STATE}: {verdict(steady)}", "heading", _MOODS.get(steady["verdict"]))
    for word in ("before", "after"):
        side = comparison[word]
        yield Text([f"{word.title():<7} ", Verbatim(side["run_id"]), f"  {side['gpu'] or 'unknown GPU'}"])
    yield from part_tables(comparison)
    kernels = comparison["kernels"]
    shown = [change for index, change in enumerate(kernels) if index < top or change["verdict"] == "slower"]
    if shown:
        yield Table(_HEADER, [[subject(comparison, change), *_cells(change)] for change in shown], words=(0, 5))
    if left_out := len(kernels) - len(shown):
        yield Text(f"and {left_out} more, none of them slower: --top {len(kernels)} lists them all")
    yield from _explanations(comparison, shown, top)
    if comparison["source_diff"]:
        yield Code("Source", comparison["source_diff"])
    if regressions := comparison["regressions"]:
        yield Points(regressed(comparison), [_with_verdict(comparison, change) for change in regressions], "bad")
    elif comparison["limit_pct"] is not None:
        why = f"nothing is measurably more than {comparison['limit_pct']:g}% slower"
        yield Points(f"Passed: {'the step is faster' if step and step['verdict'] == 'faster' else why}.", [], "good")


def part_tables(comparison: Json) -> Iterator[Table]:
    for key, title in (("phases", "Phase"), ("categories", "Category"), ("python_lines", "Line")):
        if parts := comparison.get(key):
            rows = [
                [part["name"], *(units.duration(part[side]) for side in ("before_ns", "after_ns"))] for part in parts
            ]
            yield Table([title, "Before", "After"], rows)


def shown_step(comparison: Json) -> Json | None:
    """The step of a loop over one or two kernels only repeats what their rows say, unless its verdict differs."""
    step: Json | None = comparison.get("step")
    has_news = step and step["verdict"] in _MOODS and step["verdict"] != comparison["verdict"]
    return step if comparison.get("is_by_step") or has_news else None


def _kernel_time(comparison: Json) -> str:
    return "kernel time in a step" if comparison.get("is_by_step") else "kernel time"


def regressed(comparison: Json) -> str:
    return f"Regressed, by more than the {comparison['limit_pct']:g}% allowed:"


def _explanations(comparison: Json, shown: list[Json], top: int) -> Iterator[Points]:
    for word in ("added", "removed"):
        if kernels := comparison[word]:
            lines: list[Inline] = [[_name(kernel), f": {_launches(kernel)}"] for kernel in kernels[:top]]
            if len(kernels) > top:
                lines.append(f"and {len(kernels) - top} more")
            yield Points(word.title(), lines)
    for change in shown:
        if facts(change) or (change["verdict"] == "inconclusive" and change["change_pct"] is not None):
            yield Points(_with_verdict(comparison, change), facts(change))
    if replacement := comparison["replacement"]:
        yield Points(_with_verdict(comparison, replacement), facts(replacement))
    if timeline := findings(comparison):
        yield Points("Timeline", timeline)


def sections(run: Run, top: int) -> Iterator[Section]:
    if not run.since_last:
        return
    try:
        points = Points(since_last_headline(run.since_last), _since_last_lines(run, run.since_last))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:  # it is stored as plain JSON
        raise unexpected(f"since_last in {run.directory / 'run.json'}", error) from error
    yield Section("change", "Since the last run", [points])


def since_last_headline(comparison: Json) -> str:
    step = shown_step(comparison)
    what = "step" if step else "kernel time"
    return f"Since run {comparison['before']['run_id']}, {what}: {verdict(step or comparison)}"


def _since_last_lines(run: Run, comparison: Json) -> list[Inline]:
    lines: list[Inline] = []
    if (steady := comparison.get("steady_state")) and steady["verdict"] != "same" and not shown_step(comparison):
        lines.append(f"{STEADY_STATE.lower()}: {verdict(steady)}")
    changes = [change for change in (comparison["replacement"], *comparison["kernels"]) if change]
    news = [change for change in changes if change["verdict"] in _MOODS or change["resources"] or findings(change)]
    news = [] if comparison.get("is_by_step") else news  # a model has too many, and `diff` lists them
    for change in news[:_KERNELS_SINCE_LAST]:
        lines.append(_with_verdict(comparison, change))
        lines += [f"  {fact}" for fact in facts(change)[:_FACTS_SINCE_LAST]]
    for word in ("added", "removed"):
        if comparison[word] and not comparison["replacement"]:
            lines.append([f"{word}: ", *_first_of(comparison[word])])
    lines += [f"timeline, {fact}" for fact in findings(comparison)]
    lines += map(str, comparison["warnings"])
    if lines:
        earlier = comparison["before"]["run_id"]
        earlier = earlier if run.reference == run.run_id else f'"{run.directory.parent / earlier}"'
        lines.append(f"`chisel diff {earlier} {run.reference}` shows the rest, with the source")
    return lines
