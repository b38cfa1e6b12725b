"""One error family. Each error says what failed, and its hint names the next step.

ChiselError
    UsageError          flags, configuration or paths that cannot work
    InputError          a report or a stored run that cannot be read
    TargetError         the machine, or the way to it
        LinkDropped     a connection that may work if it is tried again
            Unreachable the same, and nothing got through
"""


class ChiselError(Exception):
    status = "error"

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}"


class UsageError(ChiselError):
    pass


class InputError(ChiselError):
    pass


class TargetError(ChiselError):
    status = "target_failed"


class LinkDropped(TargetError):
    was_connected = True


class Unreachable(LinkDropped):
    was_connected = False


def unexpected(what: str, error: Exception) -> InputError:
    """Reports an exception that no check of a file foresaw. That does not show that the file is at fault."""
    import traceback
    from pathlib import PurePath

    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{'/'.join(PurePath(frame.filename).parts[-2:])}:{frame.lineno}"
    message = f"chisel failed while reading {what}: {type(error).__name__} at {place}: {error!s:.200}."
    return InputError(message, "This may be a bug in chisel rather than damage. Please report it, with the file.")
