"""What a proposer is asked, and what it answers."""

import ast
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from chisel.model.search import Variant

_FENCED = re.compile(r"^(`{3,})[ \t]*(?:python3?|py)?[^\n`]*\n(.*?)^\1[ \t]*$", re.M | re.S | re.I)
_CODING = re.compile(r"\A((?:.*\n)??)[ \t]*#.*coding[:=].*\n")  # a variant is saved as UTF-8
_LONGEST_IDEA = 200


@dataclass(frozen=True)
class Brief:
    id: str  # of the variant to be
    parent: Variant
    source: str  # the parent's
    variants: list[Variant]  # all so far
    instructions: str  # the same for a whole search
    prompt: Callable[[], str]


@dataclass(frozen=True)
class Proposal:
    source: str | None
    reply: str = ""
    idea: str = ""
    problem: str | None = None  # why there is no source
    constants: dict[str, str] = field(default_factory=dict)
    input_tokens: int | None = None
    output_tokens: int | None = None


class Proposer(Protocol):
    name: str
    writes_code: bool  # so it reads a prompt, and what it returns is not the user's own

    def propose(self, brief: Brief) -> Proposal | None:
        """None when it has nothing left to try. An error ends the search, which can be resumed."""


def from_reply(reply: str) -> Proposal:
    """A reply is the new file itself, or prose with that file as its longest block of Python."""
    reply = reply.replace("\r\n", "\n").removeprefix("\ufeff")
    said = re.search(r"(?im)^[#*\s]*idea\W+(.+)$", reply)
    idea = " ".join(said[1].split())[:_LONGEST_IDEA] if said else ""
    blocks = sorted((match[2] for match in _FENCED.finditer(reply)), key=len, reverse=True)
    faults = {text: _fault(text) for text in (reply, *blocks)}
    source = next((text for text, fault in faults.items() if not fault and text.strip()), None)
    if source is not None:
        return Proposal(_CODING.sub(r"\1", source), reply, idea)
    if blocks:
        return Proposal(None, reply, idea, f"The reply's code is not valid Python: {faults[blocks[0]]}.")
    return Proposal(None, reply, idea, "The reply holds no Python file." if reply.strip() else "The reply is empty.")


def _fault(text: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError) as error:
        return f"line {getattr(error, 'lineno', 1)}: {getattr(error, 'msg', error)}"
    return None
