"""A step's program: runs the user's, in a copy of the workspace, until chisel_probes/capture has seen a module's calls.

Its argument is the JSON that chisel/benchmark/from_module.py wrote.
"""

from __future__ import annotations

import json
import math
import os
import signal
import sys
import time
from typing import Any

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent import disk
from chisel_agent.steps import time_limit
from chisel_agent.steps.workspace_copy import WorkspaceCopy, workspace_above

_PATIENCE_S = 30.0  # for further passes after the first; a module may run only once


def run(spec: dict[str, Any]) -> int:
    copy = WorkspaceCopy(workspace_above(spec["cwd"]), os.path.join(spec["job"], "capture", "workspace"))
    order = {"module": spec["module"], "result": spec["result"], "done": os.path.join(spec["job"], "capture", "done")}
    env = {**copy.variables(spec["cwd"], spec["site"]), "CHISEL_CAPTURE": json.dumps(order)}
    env["TORCHDYNAMO_DISABLE"] = "1"  # a compiled module's calls could not be seen
    deadline = time.monotonic() + (spec["limit_s"] or math.inf)

    def is_over() -> bool:
        nonlocal deadline
        if os.path.exists(order["result"]):
            deadline = min(deadline, time.monotonic() + _PATIENCE_S)
        return os.path.exists(order["done"]) or time.monotonic() > deadline

    try:
        copy.prepare({})
        child = time_limit.start(spec["argv"], None, env, env["PWD"])
        try:
            code = time_limit.wait(child, is_over)
            return code if code and not os.path.exists(order["result"]) else 0  # what it does later does not matter
        finally:
            time_limit.stop(child, signal.SIGKILL)
    except OSError as error:
        sys.exit(f"The program could not be started in a copy of the workspace: {error}")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        disk.remove(os.path.dirname(copy.folder))


if __name__ == "__main__":
    sys.exit(run(json.loads(sys.argv[1])))
