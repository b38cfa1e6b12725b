"""How stages tell the caller what is happening. This one is silent; the command line prints."""


class Progress:
    def note(self, text: str) -> None:
        """A step of chisel's own."""

    def warn(self, text: str) -> None:
        """Something that the user should hear now rather than at the end."""

    def confirm(self, question: str, *, unasked: bool) -> bool:
        """`unasked` is the answer where nobody can be asked."""
        return unasked

    def output(self, stream: str, data: bytes) -> None:
        """Bytes from the target: the program's stdout or stderr, or lines of a build or a profiler."""

    def advance(self, label: str, done: int, total: int) -> None:
        """A step of a benchmark is done."""

    def transfer(self, label: str, done_bytes: int, total_bytes: int) -> None:
        """An upload or a download moved on."""

    def expect_profile(self) -> None:
        """Lets the caller load what it needs to show a profile. It is called from another thread."""
