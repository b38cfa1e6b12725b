"""A comparison or a verdict as GitHub's Markdown, for a CI summary. Names and source never become markup."""

import re

from chisel.model import redact
from chisel.model.bench import Bench
from chisel.model.codec import Json
from chisel.model.kernel_names import short_name
from chisel.model.run import Run
from chisel.model.safe_text import plain
from chisel.report import bench, diff

# A comment on GitHub holds 65,536 characters.
_MOST_SOURCE = 30_000
_LONGEST_NAME = 200


def render(comparison: Json, top: int) -> str:
    sides = [
        f"{word.title()}: {_code(comparison[word]['run_id'])} on {_code(comparison[word]['gpu'] or 'an unknown GPU')}."
        for word in ("before", "after")
    ]
    blocks = [f"### Kernel time: {prose(diff.verdict(comparison))}"]
    if steady := comparison["steady_state"]:
        blocks.append(f"### {diff.STEADY_STATE}: {prose(diff.verdict(steady))}")
    blocks.append(" ".join(sides))
    blocks += [f"> **Warning:** {prose(warning)}" for warning in comparison["warnings"]]
    if gate := diff.gate_line(comparison):
        failed = [_verdict(diff.names(change), change) for change in comparison["regressions"]]
        blocks += [f"**{gate}**", _bullets(failed)]
    blocks += _table(comparison, top)
    for word in ("added", "removed"):
        if kernels := comparison[word]:
            items = [f"{_code(short_name(one['name']))}: {diff.launches(one)}" for one in kernels[:top]]
            blocks += [
                f"**{word.title()}**",
                _bullets(items + [f"and {len(kernels) - top} more"] * (len(kernels) > top)),
            ]
    for names, change in diff.explained(comparison, top):
        blocks += [_verdict(names, change), _bullets(list(map(prose, diff.facts(change))))]
    if timeline := diff.findings(comparison):
        blocks += ["**Timeline**", _bullets(list(map(prose, timeline)))]
    if comparison["source_diff"]:
        blocks += _source(comparison["source_diff"])
    return "\n\n".join(filter(None, blocks)) + "\n"


def of_verdict(run: Run) -> str:
    found = run.bench
    blocks = [f"### {prose(bench.headline(run, found) if found else f'No verdict: {run.status}')}"]
    blocks += [f"**{prose(redact.left_out(run.error.message))}**"] if run.error else []
    blocks += [f"> **Warning:** {prose(redact.left_out(warning))}" for warning in run.warnings]
    return "\n\n".join(filter(None, blocks + (_measurements(found) if found else []))) + "\n"


def _measurements(found: Bench) -> list[str]:
    blocks = [_bullets(list(map(prose, bench.gate(found))))]
    for header, rows in bench.tables(found):
        cells = [list(map(prose, row)) for row in (header, *rows)]
        blocks.append(_grid([cells[0], [":--", *["--:"] * (len(header) - 1)], *cells[1:]]))
    return [*blocks, *map(prose, bench.basis(found))]


def _grid(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _table(comparison: Json, top: int) -> list[str]:
    shown, left_out = diff.listed(comparison, top)
    if not shown:
        return []
    rows = [["Kernel", *diff.HEADER], [":--", "--:", "--:", "--:", "--:", ":--", "--:"]]
    rows += [[_names(diff.names(change)), *map(prose, diff.row(change))] for change in shown]
    return [_grid(rows), f"{left_out} more are not listed, none of them slower." * bool(left_out)]


def _source(source_diff: str) -> list[str]:
    shown = plain(source_diff[:_MOST_SOURCE]).removesuffix("\n")
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", shown)), default=0))
    cut = "The diff is cut short here; `chisel diff` prints all of it." * (len(source_diff) > _MOST_SOURCE)
    return ["<details><summary>Source</summary>", f"{fence}diff\n{shown}\n{fence}", cut, "</details>"]


def _verdict(names: list[str], change: Json) -> str:
    return f"{_names(names)}: {prose(diff.verdict(change))}"


def _names(names: list[str]) -> str:
    return " → ".join(map(_code, names))


def _bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _code(name: str) -> str:
    name = " ".join(plain(name).split()) or "?"
    name = name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "..."
    if re.search(r"[`|\\]", name):  # renderers disagree on these in a code span inside a table
        return f"<code>{_entities(name, '[^A-Za-z0-9 ]')}</code>"
    return f"`{name}`"


def prose(words: str) -> str:
    """Our sentences, which may quote a GPU's name or a status from a file."""
    words = " ".join(plain(words).split()).replace("->", "→")
    return _entities(words, r"[\\`*\[\]<>|&~#@!$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=/)|(?<=www)\.")


def _entities(words: str, pattern: str) -> str:
    return re.sub(pattern, lambda found: f"&#{ord(found[0])};", words)
