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
