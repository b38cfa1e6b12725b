"""Keeps secrets out of what warnings and failures quote from logs."""

import re

from chisel.model.message import Message
from chisel_agent.protocol import SHORTEST_SECRET

_CUT = " [...]"


def left_out(message: str) -> str:
    """The message without its quotation, for pages that get passed around."""
    return Message.of(message).replace_parts(quote="")


def masked(message: str, variables: dict[str, str]) -> str:
    """The message with $NAME in place of each variable's value in its quotation."""
    # A quotation is made of stripped lines.
    names = {line.strip(): name for name, value in variables.items() for line in value.splitlines()}
    values = sorted((value for value in names if len(value) >= SHORTEST_SECRET), key=len, reverse=True)
    message = Message.of(message)
    if not values or not message.quote:
        return message

    def mask(found: re.Match[str]) -> str:
        return "$" + names[next(value for value in values if value.startswith(found[0]))]

    quote = re.sub("|".join(map(re.escape, values)), mask, message.quote)
    # A quotation that was cut short may end inside a value.
    starts = (value[:size] for value in values for size in range(SHORTEST_SECRET, min(len(value), len(quote))))
    if cut := max((start for start in starts if f"{start}{_CUT}" in quote), key=len, default=None):
        quote = re.sub(f"{re.escape(cut)}(?={re.escape(_CUT)})", mask, quote)
    return message.replace_parts(quote=quote)


def clipped(quotation: str, most: int) -> str:
    return quotation if len(quotation) <= most else quotation[:most] + _CUT
