"""A step's program. Its standard input is the spec that chisel/optimize/program/workload.py wrote."""

from __future__ import annotations

import json
import os
import signal
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.normpath(os.path.join(os.path.abspath(__file__), *[os.pardir] * 4)))
    from chisel_agent import processes
    from chisel_agent.steps.try_fixes.search import Search

    processes.adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        Search(json.load(sys.stdin)).run()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
