"""A report gets passed around, so what looks like a variable in its command loses its value."""

import re
from collections.abc import Iterator

# NAME=, also after a flag's own =, or joined to a short flag as in -eNAME= and -DNAME=.
_VARIABLE = re.compile(r"(?<![\w./-])(?:[A-Za-z_]\w*|-e\w+|-\w*[A-Z]\w+)=")
_PIECE = re.compile(r"""\$?[({']|.""", re.S)
_CLOSERS = {"'": "'", "$'": "'", '"': '"', "`": "`", "$(": ")", "(": ")", "${": "}"}


def command(line: str) -> str:
    return "".join(map(_without_value, _words(line)))


def _without_value(word: str) -> str:
    """Drops the whole rest of the word, since in 'A=b c' nothing says where the value ends."""
    if not (found := _VARIABLE.search(word)):
        return word
    return f"{word[: found.end()]}...{word[0] if word[0] in _CLOSERS and word[-1] == word[0] else ''}"


def _words(line: str) -> Iterator[str]:
    """As a shell divides the line, with each separator as a word of its own."""
    opened: list[str] = []
    start, is_escaped = 0, False
    for found in _PIECE.finditer(line):
        piece, inside = found[0], opened[-1] if opened else ""
        if is_escaped:
            is_escaped = False
        elif piece == "\\" and inside != "'":
            is_escaped = True
        elif inside and piece[-1] == _CLOSERS[inside]:
            opened.pop()
        elif inside in ("'", "$'") or (inside == '"' and piece not in ("`", "$(", "${")):
            continue
        elif piece in _CLOSERS:
            opened.append(piece)
        elif not inside and piece in " \t\n;&|":
            yield from (line[start : found.start()], piece)
            start = found.end()
    yield line[start:]
