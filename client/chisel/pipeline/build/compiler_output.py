"""Reads what a build printed: its warnings, which are only counted, and flags that would spoil a profile."""

import re

_WARNING = re.compile(r"\S(?:(?!: ).)*(?:\(\d+\)|:\d+): warning\b")
# What belongs to a warning: the quoted source, notes, and nvcc's and clang's closing remarks.
_SEQUEL = re.compile(r"\s*$|\S+: note: |Remark: |\d+ warnings? generated")
_QUOTED = re.compile(r"\s+(?!.*\berror:)")
_PREFACE = re.compile(r"\S.*: In (?:\w+ )+.*:$|In file included from ")
NVCC_COMMAND = re.compile(r"(?<![^\s/])nvcc (?!warning|fatal|error)[^;&|\n]*")
_DEBUG = re.compile(r"(?<!\S)(-G|--device-debug)(?!\S)")


class WarningFolder:
    """Takes a build's output in whole lines, and leaves out the compilers' warnings."""

    def __init__(self) -> None:
        self.count = 0
        self._is_in_warning = self._may_quote = False
        self._preface = ""  # gcc names the function first, for a warning or an error alike

    def fold(self, text: str) -> str:
        shown = []
        for line in text.splitlines(keepends=True):
            if _WARNING.match(line):
                self.count, self._preface = self.count + 1, ""
                self._is_in_warning = self._may_quote = True
            elif _PREFACE.match(line.rstrip()):
                self._preface += line
            elif self._is_in_warning and _SEQUEL.match(line):
                self._may_quote = bool(line.strip())  # an empty line ends nvcc's quotation
            elif not (self._is_in_warning and self._may_quote and _QUOTED.match(line)):
                shown += [self._preface, line]
                self._is_in_warning, self._preface = False, ""
        return "".join(shown)


def debug_warnings(nvcc_flags: str) -> list[str]:
    """`nvcc_flags` is all that is known of a build's nvcc commands."""
    return [
        f"The kernels were built with {flag}, which turns optimisation off, so their times and findings are "
        "not those of a release build. Leave it out; chisel adds -lineinfo by itself."
        for flag in _DEBUG.findall(nvcc_flags)[:1]
    ]
