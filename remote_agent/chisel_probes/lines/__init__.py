"""Logs which Python line each thread of an unedited program is on, to be joined with a trace of its GPU calls."""

from __future__ import annotations

import os
import sys


def install() -> None:
    """$CHISEL_LINES is the start of the log's path. $CHISEL_LINES_DELAY is how many seconds to wait first."""
    if (prefix := os.environ.get("CHISEL_LINES")) and sys.version_info >= (3, 9):
        from chisel_probes.lines import hooks, log, recorder

        hook = hooks.Monitoring if sys.version_info >= (3, 12) else hooks.Tracing
        recorder.Recorder(log.Log(prefix), hook).start(float(os.environ.get("CHISEL_LINES_DELAY") or 0))
