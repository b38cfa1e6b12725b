"""Checks a workspace for changes while the run's request is still on its way."""

from __future__ import annotations

import contextlib
import os
import signal
import time

from chisel_agent import disk, tool_paths
from chisel_agent.files.workspace import Slot

_PATIENCE_S = 3  # the request may never come
_TURN = "claim.lock"


class Precheck:
    """Holds the slot from the check until the job starts, so that nothing changes it. Other runs wait for it."""

    def __init__(self, workspace: str | None) -> None:
        self._held: dict[str, tuple[Slot, int]] = {}
        if workspace and os.path.isdir(workspace):
            with contextlib.suppress(OSError):  # the request will meet the same fault, and report it
                self._hold(workspace)

    def _hold(self, workspace: str) -> None:
        with contextlib.ExitStack() as undo:
            if (turn := disk.try_lock(f"{workspace}/{_TURN}")) is None:
                return
            undo.callback(os.close, turn)
            if (slot := Slot.try_to_claim(workspace, 0)) is None:
                return
            undo.callback(slot.release)
            slot.drifted()
            _warm_up()
            undo.pop_all()
        self._held[workspace] = slot, turn
        signal.signal(signal.SIGALRM, self._give_up)
        signal.alarm(_PATIENCE_S)

    def claim(self, workspace: str) -> Slot:
        signal.alarm(0)
        slot, turn = self._held.pop(workspace, (None, None))
        self._give_up()
        deadline = time.monotonic() + _PATIENCE_S + 1  # a suspended agent never gives up
        while turn is None and time.monotonic() < deadline:
            if (turn := disk.try_lock(f"{workspace}/{_TURN}")) is None:
                time.sleep(0.005)
        try:
            return slot or Slot.claim(workspace)
        finally:
            if turn is not None:
                os.close(turn)

    def _give_up(self, *_: object) -> None:
        while self._held:
            slot, turn = self._held.popitem()[1]
            slot.release()
            os.close(turn)


def _warm_up() -> None:
    """Compiles and imports what a job's start would otherwise have to."""
    tool_paths.tool_folders()
    tool_paths.pythons()
    with contextlib.suppress(ImportError):
        __import__("ctypes")
