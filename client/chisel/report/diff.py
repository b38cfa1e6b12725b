"""A comparison in words and in a terminal, from the document that --json prints."""

import click

from chisel.errors import InputError
from chisel.model import units
from chisel.model.codec import Json
from chisel.model.kernel_names import short_name
from chisel.model.run import Run
from chisel.model.safe_text import plain

HEADER = ["Before", "After", "Change", "Noise", "Verdict", "Launches"]
STEADY_STATE = "Steady state, with copies and idle time"
_BASES = {"total": ", summed", "mean": ", mean"}
_MOST_COUNTERS = 5
_KERNELS_SINCE_LAST = 3
_FACTS_SINCE_LAST = 3
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_VERDICT_COLOURS = {"faster": "green", "slower": "red"}


def verdict(change: Json) -> str:
    """Such as `2.10x faster (1.20 ms -> 571 us)`."""
    if change["change_pct"] is None:
        return f"inconclusive: {change['reason']}"
    times = f"{units.duration(change['before_ns'])} -> {units.duration(change['after_ns'])}"
    scope = ""
    if change.get("for_equal_launches"):
        times, scope = f"{times} in all", " for equal launches"
    if change["verdict"] in ("faster", "slower"):
        return f"{_amount(change)} {change['verdict']}{scope} ({times})"
    noise = f"{change['change_pct']:+z,.1f}%{scope} is within the noise of {noise_words(change)}"
    return (
        f"same ({times}; {noise})"
        if change["verdict"] == "same"
        else f"inconclusive ({times}; {noise}: {change['reason']})"
    )


def _amount(change: Json) -> str:
    factor = change["speedup"] if change["verdict"] == "faster" else 1 + change["change_pct"] / 100
    return f"{factor:,.2f}x" if factor >= 1.5 else f"{abs(change['change_pct']):.1f}%"


def noise_words(change: Json) -> str:
    if change["noise_pct"] is None:
        return units.MISSING
    return "over 100%" if change["noise_pct"] > 100 else f"{change['noise_pct']:.0f}%"


def row(change: Json) -> list[str]:
    """The cells under HEADER."""
    counts = dict.fromkeys(f"{change[side]:,}" for side in ("before_launches", "after_launches"))
    return [
        units.duration(change["before_ns"]),
        units.duration(change["after_ns"]),
        units.MISSING if change["change_pct"] is None else f"{change['change_pct']:+z,.1f}%",
        noise_words(change),
        change["verdict"],
        " -> ".join(counts) + _BASES.get(change["basis"], ""),
    ]


def names(change: Json) -> list[str]:
    """One name, or the earlier and the later one."""
    return list(dict.fromkeys(short_name(change[key]) for key in ("before_name", "name")))


def listed(comparison: Json, top: int) -> tuple[list[Json], int]:
    """The largest kernels and every slower one, and how many are left out."""
    kernels = comparison["kernels"]
    shown = [change for index, change in enumerate(kernels) if index < top or change["verdict"] == "slower"]
    return shown, len(kernels) - len(shown)


def facts(change: Json) -> list[str]:
    """What explains a change in time. They are made of chisel's own words and numbers."""
    counters = list(map(_moved, change["counters"][:_MOST_COUNTERS]))
    return [*findings(change), *counters[:1], *map(_moved, change["resources"]), *counters[1:]]


def findings(change: Json) -> list[str]:
    groups = (("new", change["findings_new"]), ("gone", change["findings_gone"]))
    return [f"{word}: {', '.join(causes).replace('_', ' ')}" for word, causes in groups if causes]


def _moved(moved: Json) -> str:
    return f"{moved['title']} {_value(moved['before'], moved['unit'])} -> {_value(moved['after'], moved['unit'])}"


def _value(value: float | list[int] | tuple[int, ...], unit: str) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(str, value)).removesuffix("x1").removesuffix("x1")
    if unit == "%":
        return units.pct(value)
    if unit == "B":
        return units.size(round(value))
    return f"{value:,.0f}" if value >= 100 or value == round(value) else f"{value:.2f}"


def launches(kernel: Json) -> str:
    """Of a kernel that only one run has."""
    count = f"{kernel['launches']:,} launch{'es' * (kernel['launches'] != 1)}"
    return count if kernel["median_ns"] is None else f"{count} of {units.duration(kernel['median_ns'])}"


def replacement_names(comparison: Json) -> list[str]:
    return [
        short_name(side[0]["name"]) + f" and {len(side) - 1} more" * (len(side) > 1)
        for side in (comparison["removed"], comparison["added"])
    ]


def explained(comparison: Json, top: int) -> list[tuple[list[str], Json]]:
    """The changes that there is more to say of than a row, with their names."""
    changes = [(names(change), change) for change in listed(comparison, top)[0]]
    worth = [(both, change) for both, change in changes if facts(change) or _is_undecided(change)]
    return worth + ([(replacement_names(comparison), comparison["replacement"])] if comparison["replacement"] else [])


def _is_undecided(change: Json) -> bool:
    return change["verdict"] == "inconclusive" and change["change_pct"] is not None


def gate_line(comparison: Json) -> str | None:
    if (limit := comparison["limit_pct"]) is None:
        return None
    if comparison["regressions"]:
        return f"Regressed, by more than the {limit:g}% allowed:"
    return f"Passed: nothing is measurably more than {limit:g}% slower."


def since_last_lines(run: Run) -> list[str]:
    try:
        return _since_last_lines(run, run.since_last) if run.since_last else []
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:  # it is stored as plain JSON
        message = f"{run.directory / 'run.json'} is damaged: since_last: {error}."
        raise InputError(message, "`chisel diff` compares the runs again.") from error


def _since_last_lines(run: Run, comparison: Json) -> list[str]:
    changes = [(names(change), change) for change in comparison["kernels"]]
    if comparison["replacement"]:
        changes.insert(0, (replacement_names(comparison), comparison["replacement"]))
    lines = [f"Since run {comparison['before']['run_id']}, kernel time: {verdict(comparison)}"]
    if (steady := comparison.get("steady_state")) and steady["verdict"] != "same":
        lines.append(f"  {STEADY_STATE.lower()}: {verdict(steady)}")
    news = [entry for entry in changes if entry[1]["verdict"] in ("faster", "slower") or _is_rebuilt(entry[1])]
    for both, change in news[:_KERNELS_SINCE_LAST]:
        lines.append(f"  {_clipped(' -> '.join(both))}: {verdict(change)}")
        lines += [f"    {fact}" for fact in facts(change)[:_FACTS_SINCE_LAST]]
    for word in () if comparison["replacement"] else ("added", "removed"):
        if kernels := comparison[word]:
            more = " and others" * (len(kernels) > 1)
            lines.append(f"  {word}: {_clipped(short_name(kernels[0]['name']))}{more}")
    lines += [f"  timeline, {fact}" for fact in findings(comparison)]
    lines += [f"  {warning}" for warning in comparison["warnings"]]
    if len(lines) > 1:
        earlier = comparison["before"]["run_id"]
        earlier = earlier if run.reference == run.run_id else f'"{run.directory.parent / earlier}"'
        lines.append(f"  `chisel diff {earlier} {run.reference}` shows the rest, with the source")
    return list(map(_line, lines))


def _is_rebuilt(change: Json) -> bool:
    return bool(change["resources"] or findings(change))


def _clipped(name: str) -> str:
    return name if len(name) <= 80 else f"{name[:52]}...{name[-25:]}"


def _line(line: str) -> str:
    """A name with a line break must not pass for a line of ours."""
    return plain(line).replace("\n", " ")


def print_comparison(comparison: Json, top: int) -> None:
    from chisel.report.terminal import print_table

    for word in ("before", "after"):
        side = comparison[word]
        click.echo(_line(f"{word.title():<7} {side['run_id']}  {side['gpu'] or 'unknown GPU'}"))
    whole = _line(f"Kernel time: {verdict(comparison)}")
    click.secho(whole, bold=True, fg=_VERDICT_COLOURS.get(comparison["verdict"]))
    if steady := comparison["steady_state"]:
        click.secho(f"{STEADY_STATE}: {verdict(steady)}", bold=True, fg=_VERDICT_COLOURS.get(steady["verdict"]))
    shown, left_out = listed(comparison, top)
    if shown:
        rows = [[" -> ".join(names(change)), *row(change)] for change in shown]
        print_table(["Kernel", *HEADER], rows, numbers={1, 2, 3, 4, 6})
    if left_out:
        click.echo(f"and {left_out} more, none of them slower: --top {len(comparison['kernels'])} lists them all")
    for block in _blocks(comparison, top):
        click.echo("\n" + "\n".join(map(_line, block)))
    if source := comparison["source_diff"]:
        click.echo()
        for line in plain(source).removesuffix("\n").split("\n"):
            click.secho(line, fg=_DIFF_COLOURS.get(line[:1]))
    if gate := gate_line(comparison):
        click.secho(f"\n{gate}", bold=True, fg="red" if comparison["regressions"] else "green")
        for change in comparison["regressions"]:
            click.echo(_line(f"  {_clipped(' -> '.join(names(change)))}: {verdict(change)}"))


def _blocks(comparison: Json, top: int) -> list[list[str]]:
    blocks = []
    for word in ("added", "removed"):
        if kernels := comparison[word]:
            lines = [f"  {_clipped(short_name(kernel['name']))}: {launches(kernel)}" for kernel in kernels[:top]]
            blocks.append([word.title(), *lines, *[f"  and {len(kernels) - top} more"] * (len(kernels) > top)])
    for both, change in explained(comparison, top):
        blocks.append([f"{_clipped(' -> '.join(both))}: {verdict(change)}", *(f"  {fact}" for fact in facts(change))])
    if timeline := findings(comparison):
        blocks.append(["Timeline", *(f"  {fact}" for fact in timeline)])
    return blocks
