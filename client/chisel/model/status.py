"""The ways in which a run can end."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from chisel.model.message import Message

if TYPE_CHECKING:
    from chisel.model.run import Run

EXIT_CODES = {
    "ok": 0,
    "running": 0,
    "build_failed": 1,
    "program_failed": 1,
    "timed_out": 1,
    "error": 2,
    "target_failed": 3,
    "profiler_failed": 3,
    "lost": 3,
    "rejected": 4,
    "regressed": 5,
    "cancelled": 130,
}


@dataclass(frozen=True)
class Failure:
    message: str
    hint: str


def as_warning(failure: Failure) -> Message:
    return Message.of(failure.message).replace_parts(advice=failure.hint)


class Interrupted(KeyboardInterrupt):
    """Raised after Ctrl-C, once the job has been told to stop and its results are downloaded."""

    def __init__(self, run: "Run") -> None:
        super().__init__()
        self.run = run


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "warning", "fault"]
    detail: str
    fix: str | None = None
