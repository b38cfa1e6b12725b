"""Upgrades the messages in a run.json that has no `messages` key, as the first release wrote it.

That release stored only the text, so its quotations from logs can be found only by its wording. These patterns are
frozen: they describe old files, and must not follow changes to today's messages.
"""

import re

from chisel.model.codec import Json
from chisel.model.message import Message

_ENDED = r"(?:exited with code -?\d+|was killed by \w+ \(exit code \d+\))"
_OWN_REASONS = "the driver refused|sudo refused|they are in use|ncu could not|no traced kernel|.* diagnosed without"
_PATTERNS = (
    rf"((?:The program|\w+ in chisel\.yaml|\w+ itself) {_ENDED}(?: while exporting its report)?\.)( )",
    r"(The build failed|The Python packages could not be installed|\w+ refused to start)(: )",
    r"(Counters are missing for \d+ of the chosen kernels[^:]*)(: )",
    r"(The reference, or its inputs, [^:]*)(: )",
    r"(.*?\.)( It said: )",
    rf"(Counters are missing)(: )(?!{_OWN_REASONS})",
)


def upgrade(text: str) -> str:
    for pattern in _PATTERNS:
        if found := re.match(pattern, text):
            opening, joiner = found.groups()
            sentence = f"{opening}." if joiner == ": " else opening
            return Message(sentence, quote=text[found.end() :], joiner=joiner)
    return text


def upgrade_rejection(mismatch: Json, said: str) -> Json:
    """Returns the `code` and `during` that today's benchmark harness adds to a mismatch."""
    code = None
    if "No module named" in said:
        code = "missing_module"
    elif "gave no answer" in mismatch["problem"]:
        code = "no_answer"
    elif "proves nothing" in mismatch["problem"]:
        code = "constant_output"
    during = re.fullmatch(r"none yet(?:, (.*))?", mismatch["input"])
    return {"code": code, "during": during and (during[1] or "while the harness started")}
