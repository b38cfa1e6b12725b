"""A Markdown file of techniques, and which of them apply to a diagnosed kernel."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from chisel import config
from chisel.analysis.causes import KERNEL_CAUSES
from chisel.analysis.kernel import nvidia_counters
from chisel.errors import UsageError
from chisel.model import counter_names
from chisel.model.profile import Kernel

OURS = Path(__file__).parents[1] / "data" / "optimize" / "PRINCIPLES.md"
_FIELD = re.compile(r"^[ \t]*(?:[-*+][ \t]+)?(?:\*\*|__)([^*_\n]+?):?(?:\*\*|__):?[ \t]*", re.M)
_TEST = re.compile(
    r"(?P<metric>[A-Za-z_][\w.]*)\s*(?P<sign>[<>]=?|==?|!=)\s*(?P<limit>-?\d*\.?\d+(?:e-?\d+)?)\s*%?", re.I
)
_SIGNS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}
_OF_A_KERNEL = ("registers", "shared_bytes")
# Other names for our counters: ncu's own, and the short ones that files for other tools use.
_SYNONYMS = (
    (r"long_scoreboard", "stall_memory_pct"),
    (r"short_scoreboard", "stall_shared_pct"),
    (r"stall.*barrier|barrier.*stall", "stall_barrier_pct"),
    (r"registers", "registers"),
    (r"dram.*throughput", "dram_pct"),
    (r"^sm.*throughput", "compute_pct"),
    (r"l1.*hit", "l1_hit_pct"),
    (r"l2.*hit", "l2_hit_pct"),
    (r"theoretical.*occupancy", "occupancy_limit_pct"),
    (r"occupancy|warps_active", "occupancy_pct"),
    (r"sectors.*request.*(st|store)\b|(_st|store).*sectors.*request", "store_sectors"),
    (r"sectors.*request", "load_sectors"),
)
_SECTORS_WHEN_COALESCED = 4  # a warp's load of 32 floats


@dataclass(frozen=True)
class Principle:
    title: str
    text: str  # its whole section
    causes: frozenset[str]
    tests: tuple[tuple[str, str, float], ...]  # one of our counters, a sign and a limit

    def fires(self, kernel: Kernel) -> bool:
        known = _measured(kernel)
        passes = (name in known and _SIGNS[sign](known[name], limit) for name, sign, limit in self.tests)
        return any(finding.cause in self.causes for finding in kernel.findings) or any(passes)


def load(path: Path) -> tuple[list[Principle], list[str]]:
    """With warnings about triggers that can never fire."""
    found, unknown = [], []
    text = config.read_text(path).replace("\r", "\n").replace("\u00a0", " ")  # as pasted from a web page
    outside = re.sub(r"(?ms)^(```|~~~).*?^\1", lambda block: " " * len(block[0]), text)  # ## in code is a comment
    starts = [match.start() for match in re.finditer(r"(?m)^##[ \t]+\S", outside)]
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        section = text[start:end].strip()
        _, *parts = _FIELD.split(section)
        fields = {name.strip().lower(): value for name, value in zip(parts[::2], parts[1::2], strict=True)}
        if "action" in fields:
            causes, tests, strange = _triggers(fields.get("triggers", fields.get("trigger", "")))
            found.append(Principle(section.partition("\n")[0].strip("# \t"), section, causes, tests))
            unknown += strange
    if not found:
        hint = f"Give each a `## Title`, and bold fields Triggers and Action, as in {OURS}."
        raise UsageError(f"{path} holds no principle.", hint)
    named = ", ".join(dict.fromkeys(unknown))
    return found, [
        f"These triggers in {path.name} are not a cause or test that chisel knows: {named}."
    ] if unknown else []


def _triggers(text: str) -> tuple[frozenset[str], tuple[tuple[str, str, float], ...], list[str]]:
    causes, tests, strange = set(), [], []
    for trigger in filter(None, (part.strip(" \t`-*.") for part in re.split(r"[;,\n]", text.replace("`", "")))):
        test = _TEST.fullmatch(trigger)
        if trigger in KERNEL_CAUSES:
            causes.add(trigger)
        elif test and (name := _counter(test["metric"])):
            limit = float(test["limit"])
            is_share = name.startswith("occupancy") and name != test["metric"] and 0 < limit < 1
            tests.append((name, test["sign"], 100 * limit if is_share else limit))
        else:
            strange.append(trigger)
    return frozenset(causes), tuple(tests), strange


def _counter(metric: str) -> str | None:
    if metric in counter_names.COUNTERS or metric in _OF_A_KERNEL:
        return metric
    direct = nvidia_counters.neutral_name(metric)
    by_words = (name for pattern, name in _SYNONYMS if re.search(pattern, metric.lower()))
    return direct if direct in counter_names.COUNTERS else next(by_words, None)


def _measured(kernel: Kernel) -> dict[str, float]:
    known = {name: value for name in _OF_A_KERNEL if (value := getattr(kernel, name)) is not None}
    for way in ("load", "store"):
        if efficiency_pct := kernel.counters.get(f"{way}_efficiency_pct"):
            known[f"{way}_sectors"] = _SECTORS_WHEN_COALESCED * 100 / efficiency_pct
    return known | kernel.counters


def applying(principles: list[Principle], kernels: list[Kernel]) -> list[Principle]:
    """Returns the principles that a trigger selects, else those that share a word with a cause, else all."""
    causes = {
        word for kernel in kernels for finding in kernel.findings for word in finding.cause.split("_") if len(word) > 4
    }
    fired = [principle for principle in principles if any(map(principle.fires, kernels))]
    return fired or [one for one in principles if any(word in one.text.lower() for word in causes)] or principles
