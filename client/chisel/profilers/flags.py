"""A user's raw flags for one profiler. Ours are added only where theirs say nothing."""

import shlex

from chisel.errors import UsageError


class Flags:
    def __init__(self, tool: str, text: str) -> None:
        try:
            self.words = shlex.split(text)
        except ValueError as error:
            raise UsageError(
                f"Cannot split --{tool}'s flags: {str(error).lower()}.", "Balance their quotes."
            ) from error
        if self.words[:1] == ["profile"]:
            del self.words[0]
        if self.words and not self.words[0].startswith("-"):
            hint = f"Write --{tool}='FLAGS' for its flags, and give the program as COMMAND."
            raise UsageError(f"{self.words[0]!r} is not a flag of {tool}.", hint)
        if self.words[-1:] == ["--"]:
            self.words.pop()

    def has(self, *names: str) -> bool:
        return self._find(names) is not None

    def value(self, *names: str) -> str | None:
        found = self._find(names)
        return found[2] if found else None

    def take(self, *names: str) -> str | None:
        """Remove a flag that has a value, and return the value."""
        value = None
        while found := self._find(names):
            start, end, value = found
            del self.words[start:end]
        return value

    def default(self, words: list[str], *also: str) -> None:
        """Add a flag unless it, or one of its other names or rivals, is there."""
        if not self.has(words[0].partition("=")[0], *also):
            self.words += words

    def take_list(self, *names: str) -> list[str] | None:
        """Remove the first use of a flag that takes every word up to the next flag."""
        found = self._find(names)
        if found is None:
            return None
        start, end = found[0], found[0] + 1
        while end < len(self.words) and not self.words[end].startswith("-"):
            end += 1
        values = [self.words[start].partition("=")[2], *self.words[start + 1 : end]]
        del self.words[start:end]
        return list(filter(None, values))

    def _find(self, names: tuple[str, ...]) -> tuple[int, int, str] | None:
        for index, word in enumerate(self.words):
            for name in names:
                if word == name:
                    return index, index + 2, "".join(self.words[index + 1 : index + 2])
                if word.startswith(name + "=") or (len(name) == 2 and word.startswith(name)):
                    return index, index + 1, word[len(name) :].removeprefix("=")
        return None
