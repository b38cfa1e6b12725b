"""Removes control characters from text that came from a file or a target."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Names come from files and targets, and must not be able to drive a terminal."""
    return _CONTROL.sub("?", text)


def one_line(text: str) -> str:
    """The same for a line that holds a name or a path, whose line break must not start what looks like our own line."""
    return plain(text).replace("\n", "?").replace("\t", "?")
