"""Limits on the work that a supervisor does itself, and the notes that show a user what a job is waiting for."""

from __future__ import annotations

import contextlib
import threading
import time
from typing import Callable, TypeVar

_Value = TypeVar("_Value")

STALL_S = 600.0  # how long work on files may go without progress, unless --timeout says otherwise
_POLL_S = 0.05
_FIRST_NOTE_S, _LONGEST_PAUSE_S = 3.0, 120.0


class Stopped(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason  # as in a step's outcome: cancelled or timed_out


class Limit:
    """Ends `limit_s` after its start or the latest progress, or `grace_s` after it finds the job cancelled."""

    def __init__(self, is_cancelled: Callable[[], bool], limit_s: float | None, grace_s: float = 0.0) -> None:
        self._is_cancelled, self._limit_s, self._grace_s = is_cancelled, limit_s, grace_s
        self._counts_from = time.monotonic()
        self._cancelled_at: float | None = None

    def note_progress(self) -> None:
        self._counts_from = time.monotonic()

    def reason(self) -> str | None:
        """Why the work has to stop, if it has to."""
        now = time.monotonic()
        if self._cancelled_at is None and self._is_cancelled():
            self._cancelled_at = now
        if self._cancelled_at is not None and now >= self._cancelled_at + self._grace_s:
            return "cancelled"
        if self._limit_s is not None and now >= self._counts_from + self._limit_s:
            return "timed_out"
        return None

    def check(self) -> None:
        if reason := self.reason():
            raise Stopped(reason)


class Reminder:
    """Says that a stage is still going whenever it has been silent for a while, and less often as time passes."""

    def __init__(self, say: Callable[[str], None], text: str) -> None:
        self._say, self._text = say, text
        self._began = self._quiet_since = time.monotonic()
        self._pause_s = _FIRST_NOTE_S

    def note_output(self) -> None:
        self._quiet_since = time.monotonic()

    def say_if_due(self) -> None:
        now = time.monotonic()
        if now - self._quiet_since >= self._pause_s:
            self._quiet_since, self._pause_s = now, min(4 * self._pause_s, _LONGEST_PAUSE_S)
            with contextlib.suppress(OSError):  # a full disk is no reason to give up the stage
                self._say(f"{self._text} ({now - self._began:.0f} s so far)")


def call_within(limit: Limit, work: Callable[[], _Value], reminder: Reminder | None = None) -> _Value:
    """Return what `work` returns, or raise Stopped at the limit.

    A call into a file system or a driver may never return, so the work has a thread, which is then left behind.
    """
    values: list[_Value] = []
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            values.append(work())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_POLL_S)
    while thread.is_alive():
        limit.check()
        if reminder:
            reminder.say_if_due()
        thread.join(_POLL_S)
    if errors:
        raise errors[0]
    return values[0]
