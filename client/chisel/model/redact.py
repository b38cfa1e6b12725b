"""Errors and warnings quote logs, which may hold secrets. This tells chisel's own words from the quotation."""

import re

from chisel_agent.protocol import SHORTEST_SECRET

_ENDED = r"(?:exited with code -?\d+|was killed by \w+ \(exit code \d+\))"
_OWN_REASONS = "the driver refused|sudo refused|they are in use|ncu could not|no traced kernel|.* diagnosed without"
_OPENINGS = (
    rf"(?:The program|\w+ in chisel\.yaml|\w+ itself) {_ENDED}(?: while exporting its report)?\.",
    r"(?:The build failed|The Python packages could not be installed|\w+ refused to start):",
    r"Counters are missing for \d+ of the chosen kernels[^:]*:",
    r"The reference, or its inputs, [^:]*:",
    r".*?\. It said:",
    rf"Counters are missing:(?! (?:{_OWN_REASONS}))",
)
_OPENING = re.compile("|".join(_OPENINGS))
_CUT = " [...]"


def split(message: str) -> tuple[str, str]:
    """Our opening, and all that follows it where that starts with a quotation."""
    end = found.end() if (found := _OPENING.match(message)) else len(message)
    return message[:end], message[end:]


def left_out(message: str) -> str:
    opening, excerpt = split(message)
    return f"{opening.removesuffix(' It said:')[:-1]}." if excerpt else message


def masked(message: str, variables: dict[str, str]) -> str:
    """With $NAME for each value in the quotation."""
    # A quotation is made of stripped lines.
    names = {line.strip(): name for name, value in variables.items() for line in value.splitlines()}
    values = sorted((value for value in names if len(value) >= SHORTEST_SECRET), key=len, reverse=True)
    opening, excerpt = split(message)
    if not values or not excerpt:
        return message

    def mask(found: re.Match[str]) -> str:
        return "$" + names[next(value for value in values if value.startswith(found[0]))]

    excerpt = re.sub("|".join(map(re.escape, values)), mask, excerpt)
    # One that was cut short may end inside a value.
    starts = (value[:size] for value in values for size in range(SHORTEST_SECRET, min(len(value), len(excerpt))))
    cut = max((start for start in starts if f"{start}{_CUT}" in excerpt), key=len, default=None)
    return opening + (re.sub(f"{re.escape(cut)}(?={re.escape(_CUT)})", mask, excerpt) if cut else excerpt)


def clipped(quotation: str, most: int) -> str:
    return quotation if len(quotation) <= most else quotation[:most] + _CUT
